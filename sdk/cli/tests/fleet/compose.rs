//! The services of `docker/compose.yaml`, run as plain processes with the file's own commands.
//!
//! Volumes become folders, and the two stock images become the tests' own servers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use permitslip::testing::watched::{Watched, free_port};
use permitslip::testing::{DevServer, install};
use permitslip_tests::{Postgres, until};
use serde_json::{Value, json};

use crate::runner::Folder;
use crate::{docker, get, program};

struct Stack {
    services: Value,
    volumes: Folder,
    /// What the compose file says, and what stands in its place here.
    places: BTreeMap<String, String>,
}

impl Stack {
    /// A service's process, with its own command unless `words` are given.
    fn command(&self, name: &str, words: &[&str], watched: bool) -> Command {
        let service = &self.services[name];
        let mut places = self.places.clone();
        for volume in service["volumes"].as_array().unwrap() {
            let source = self.volumes.path().join(volume["source"].as_str().unwrap());
            if volume["type"] == "volume" {
                fs::create_dir_all(&source).unwrap();
            }
            places.insert(volume["target"].as_str().unwrap().into(), source.display().to_string());
        }
        let here = |text: &Value| {
            let text = text.as_str().unwrap();
            places.get(text).map_or(text, String::as_str).to_owned()
        };
        let words = if words.is_empty() { service["command"].clone() } else { json!(words) };
        let words: Vec<_> = words.as_array().unwrap().iter().map(here).collect();
        let mut command = match watched {
            true => Watched::command(Path::new(&words[0]), "TERM", None),
            false => Command::new(&words[0]),
        };
        let path = format!("{}:/usr/bin:/bin", programs().display());
        let environment = service["environment"].as_object().unwrap();
        command.args(&words[1..]).env_clear().env("PATH", path).env("HOME", self.volumes.path());
        command.envs(environment.iter().map(|(name, value)| (name, here(value))));
        command.current_dir(places.get("/data").map_or(self.volumes.path(), Path::new));
        command
    }

    fn operate(&self, words: &[&str]) -> String {
        let output = self.command("operator", words, false).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn keys(&self, volume: &str) -> Vec<String> {
        let files = fs::read_dir(self.volumes.path().join(volume)).unwrap();
        let mut names: Vec<_> =
            files.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn programs() -> &'static Path {
    let folder = Path::new(env!("CARGO_BIN_EXE_permitslip")).parent().unwrap();
    assert!(folder.join("worker-example").exists(), "build it first: cargo build --workspace");
    folder
}

#[tokio::test(flavor = "multi_thread")]
async fn the_compose_files_commands_approve_a_refund_with_split_keys() {
    let mut compose = Command::new(program("docker-compose"));
    compose.arg("--file").arg(docker("compose.yaml")).args(["config", "--format", "json"]);
    let config = compose.env("POSTGRES_PASSWORD", "unused").output().unwrap();
    assert!(config.status.success(), "{config:?}");
    let services = serde_json::from_slice::<Value>(&config.stdout).unwrap()["services"].take();
    let (temporal, port) = (DevServer::start().await.unwrap(), free_port().unwrap());
    let places = [
        (
            "postgres://permitslip@postgres:5432/permitslip?sslmode=disable",
            Postgres::database().await,
        ),
        ("temporal:7233", temporal.address()),
        ("0.0.0.0:8787", format!("127.0.0.1:{port}")),
    ];
    for (place, _) in &places {
        assert!(services.to_string().contains(place), "{place} has changed in the compose file");
    }
    let places = places.map(|(there, here)| (there.to_owned(), here)).into();
    let stack = Stack { services, volumes: Folder::new(), places };

    // `docker compose up` runs it each time.
    for _ in 0..2 {
        stack.operate(&[]);
    }
    assert_eq!(stack.keys("worker-keys"), ["gate.key", "token.key", "trusted.pub"]);
    assert_eq!(stack.keys("inbox-keys"), ["record.key", "trusted.pub"]);
    let _inbox =
        Watched::start(stack.command("inbox", &[], true), "The inbox is at").await.unwrap();
    let _worker = Watched::start(stack.command("worker", &[], true), "Working on").await.unwrap();
    assert_eq!(get(port, "/readyz").await.unwrap().0, 200);

    let workflow = |words: &[&str]| {
        let mut command = Command::new(temporal.cli());
        command.arg("workflow").args(words).args(["--workflow-id", "ticket-1"]);
        install::run(command.args(["--address", &temporal.address()])).unwrap();
    };
    let ticket = r#"{"customer": "customer-9", "text": "Please refund $120 on A-1003"}"#;
    workflow(&["start", "--type", "Support", "--task-queue", "support", "--input", ticket]);
    let first = || {
        let pending = stack.operate(&["permitslip", "pending", "--json"]);
        serde_json::from_str::<Value>(&pending).unwrap()["requests"][0]["id"]
            .as_str()
            .map(String::from)
    };
    until("the refund waits", async || first().is_some()).await;
    let id = first().unwrap();
    stack.operate(&["permitslip", "approve", &id, "--yes"]);
    workflow(&["result"]);
    assert!(stack.operate(&["permitslip", "show", &id]).contains("Outcome: done"));
    stack.operate(&["permitslip", "ledger", "verify"]);
    stack.operate(&["permitslip", "doctor"]);
}
