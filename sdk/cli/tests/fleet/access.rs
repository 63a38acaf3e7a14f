//! Reaching a PostgreSQL store: over TLS, and with the right to read only.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use permitslip::Outcome;
use permitslip::testing::install;
use permitslip_tests::{POLICY, Postgres, Rig, Step, temporal, until};
use sqlx::{Connection, PgConnection};

use crate::execute;
use crate::runner::Folder;

/// Makes `NAME.crt`, a certificate authority, or else a certificate for `localhost` from `issuer`.
fn certificate(folder: &Path, name: &str, issuer: Option<&str>) {
    let mut words = format!(
        "req -x509 -days 1 -nodes -newkey rsa:2048 -subj /CN={name} -keyout {name}.key -out {name}.crt"
    );
    if let Some(issuer) = issuer {
        words += &format!(" -CA {issuer}.crt -CAkey {issuer}.key");
        words += " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    }
    install::run(Command::new("openssl").current_dir(folder).args(words.split(' '))).unwrap();
}

#[tokio::test]
async fn tls_reaches_only_a_server_that_proves_its_name() {
    let server = Postgres::start().await.unwrap();
    let url = server.create_database().await.unwrap();
    let mut admin = PgConnection::connect(&url).await.unwrap();
    let data: String =
        sqlx::query_scalar("SHOW data_directory").fetch_one(&mut admin).await.unwrap();
    let data = PathBuf::from(data);
    certificate(&data, "ours", None);
    certificate(&data, "theirs", None);
    certificate(&data, "server", Some("ours"));
    chown(data.join("server.key"), Some(data.metadata().unwrap().uid()), None).unwrap();
    let init = |url: &str, options: &str| {
        let folder = Folder::new().with("PERMITSLIP_STORE", format!("{url}?{options}"));
        (folder.run(&["init"]), folder)
    };
    assert!(init(&url, "sslmode=verify-full").0.failed(1).contains("does not support TLS"));

    fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 password\n").unwrap();
    for sql in ["ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()"] {
        sqlx::query(sql).execute(&mut admin).await.unwrap();
    }
    let plain = format!("{url}?sslmode=disable");
    until("the server wants TLS", async || PgConnection::connect(&plain).await.is_err()).await;
    let by_name = url.replace("127.0.0.1", "localhost");
    let trusting = |name| format!("sslmode=verify-full&sslrootcert={}/{name}.crt", data.display());
    assert!(init(&by_name, &trusting("theirs")).0.failed(1).contains("UnknownIssuer"));
    assert!(init(&url, &trusting("ours")).0.failed(1).contains("not valid for name"));

    let (ran, folder) = init(&by_name, &trusting("ours"));
    assert!(!ran.ok().contains(url.split([':', '@']).nth(2).unwrap()));
    folder.run(&["freeze"]).ok();
    folder.run(&["ledger", "verify"]).ok();
    let (ran, second) = init(&by_name, &trusting("ours"));
    assert!(ran.failed(1).contains("never overwrites"));
    assert_eq!(fs::read_dir(second.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn the_manuals_commands_set_a_fleet_up() {
    let (url, home) = (Postgres::database().await, Folder::new());
    let (password, place) = url.trim_start_matches("postgres://postgres:").split_once('@').unwrap();
    let page = include_str!("../../../../docs/operations.md");
    let script = page.split("```").find_map(|block| block.strip_prefix("sh\n")).unwrap();
    assert!(script.contains("permitslip@db.internal/permitslip"), "{script}");
    let script = script.replace("permitslip@db.internal/permitslip", &format!("postgres@{place}"));
    let programs = Path::new(env!("CARGO_BIN_EXE_permitslip")).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", programs).env("USER", "operator").current_dir(home.path());
    install::run(shell.arg("-ec").arg(script.replace('…', password))).unwrap();
    home.with("PERMITSLIP_STORE", &url).run(&["ledger", "verify"]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn read_access_and_an_own_key_are_enough_to_approve_by_signal() {
    let (url, home) = (Postgres::database().await, Folder::new());
    let home = home.with("PERMITSLIP_STORE", &url);
    home.write("permitslip.toml", POLICY);
    home.run(&["init"]).ok();
    let grant = "CREATE ROLE reader LOGIN PASSWORD 'reads'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader";
    execute(&url, grant).await;
    let reader = format!("postgres://reader:reads@{}", url.split_once('@').unwrap().1);
    let laptop = Folder::new().with("PERMITSLIP_STORE", reader).with("PERMITSLIP_KEYS", ".");
    fs::copy(home.path().join(".permitslip/keys/trusted.pub"), laptop.path().join("trusted.pub"))
        .unwrap();
    let key = laptop.run(&["approver", "keygen"]).ok();
    home.run(&["approver", "add", "finance-lead", "--key", &key]).ok();

    let mut rig = Rig::new(POLICY).await;
    (rig.site.keys, rig.site.store) = (home.path().join(".permitslip/keys"), url);
    let _worker = rig.worker();
    let run = rig.start(Step::refund(9000)).await;
    let first = || laptop.run(&["pending", "--json"]).json()["requests"][0]["id"].clone();
    until("the request waits", async || first().is_string()).await;
    let reason = "it's \"fine\" $HOME \\ 返金\n\u{202e}";
    let approve = ["approve", "--yes", "--signal", "--reason", reason];
    let command = laptop.run(&[&approve[..], &[first().as_str().unwrap()]].concat()).ok();

    let server = temporal().await;
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("HOME", laptop.path()).env("PATH", server.cli().parent().unwrap());
    install::run(shell.env("TEMPORAL_ADDRESS", server.address()).args(["-c", &command])).unwrap();
    assert!(matches!(run.outcome().await, Outcome::Done(_)));
    assert_eq!(rig.bank().paid(), [9000]);
}
