//! The README quotes the demo truly, and its first tool's dependencies and policy fit the program.

use std::fs;
use std::time::Duration;

use permitslip::testing::DevServer;
use permitslip_core::{Approver, CastVote, Choice, Credential, SecretKey};
use permitslip_gate::Setup;
use temporalio_client::{UntypedWorkflow, WorkflowStartOptions};
use temporalio_common::data_converters::{PayloadConverter, RawValue};

use crate::run::Run;

const README: &str = include_str!("../../../README.md");

/// The code blocks whose text, from the name of the language on, starts with `start`.
fn blocks(start: &str) -> Vec<&'static str> {
    let fenced = README.split("```").skip(1).step_by(2).filter(|block| block.starts_with(start));
    let found: Vec<_> = fenced.map(|block| block.split_once('\n').unwrap().1).collect();
    assert!(!found.is_empty(), "the README has no block that starts with {start:?}");
    found
}

#[test]
fn the_opening_scene_is_the_demos_policy_and_output() {
    let policy = include_str!("../../permitslip.toml");
    for table in blocks("toml\n[tools.find_vendor]")[0].split("\n\n") {
        assert!(policy.contains(table), "{table}");
    }

    let mut run = Run::piped(crate::DEMO, |_| {});
    assert!(run.shows(["Every check passed"]).end().success());
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let screen = unwrapped(&run.screen);
    let mut rest = screen.as_str();
    for line in blocks("text\nowner")[0].lines() {
        let line = unwrapped(line.trim_end_matches('…'));
        rest = rest.split_once(&line).unwrap_or_else(|| panic!("{line}\n{}", run.screen)).1;
    }
}

#[test]
fn the_dependencies_have_the_versions_that_the_program_is_built_with() {
    let listed: toml::Table = blocks("toml\n# Cargo.toml")[0].parse().unwrap();
    let built: toml::Table = include_str!("../../../Cargo.toml").parse().unwrap();
    let version = |entry: &toml::Value| entry.get("version").unwrap_or(entry).clone();
    for (name, entry) in listed["dependencies"].as_table().unwrap() {
        let ours = &built["workspace"]["dependencies"][name];
        match entry.get("path").and_then(toml::Value::as_str) {
            Some(path) => assert!(path.ends_with(ours["path"].as_str().unwrap()), "{path}"),
            None => assert_eq!(version(entry), version(ours), "{name}"),
        }
    }
}

#[tokio::test]
async fn the_policy_lets_staging_run_and_holds_production_for_a_vote() {
    let (server, home) = (DevServer::start().await.unwrap(), tempfile::tempdir().unwrap());
    fs::write(home.path().join("permitslip.toml"), blocks("toml\n# permitslip.toml")[0]).unwrap();
    let gate = Setup::in_project(&home).create("operator").await.unwrap();
    let key = SecretKey::from_seed(&[7; 32]);
    let credentials = vec![Credential::Ed25519(key.public())];
    let approver = Approver { credentials, groups: Vec::new(), name: "release-lead".into() };
    gate.admin("operator").set_approver(approver).await.unwrap();
    let mut run = Run::piped(env!("CARGO_BIN_EXE_deploy"), |worker| {
        worker.env("TEMPORAL_ADDRESS", server.address()).current_dir(&home);
    });
    run.shows(["Working on the task queue releases"]);

    let (client, json) = (server.client().await.unwrap(), PayloadConverter::default());
    let release = async |env: &str| {
        let options = WorkflowStartOptions::new("releases", env).build();
        let input = RawValue::from_value(&env.to_owned(), &json);
        let workflow = client.start_workflow(UntypedWorkflow::new("Release"), input, options).await;
        workflow.unwrap().get_result(Default::default()).await.unwrap().to_value::<String>(&json)
    };
    let approve = async {
        let request = loop {
            match gate.records().pending(None, 1).await.unwrap().pop() {
                Some(request) => break request,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        let vote = request.draft("release-lead", key.id(), Choice::Approve, "", gate.now());
        let vote = CastVote { reason: String::new(), signed: vote.unwrap().sign(&key) };
        gate.vote(vote).await.unwrap();
    };
    let both = async { (release("staging").await, tokio::join!(release("production"), approve).0) };
    let (staging, production) = tokio::time::timeout(Duration::from_secs(90), both).await.unwrap();
    assert_eq!([staging, production], [r#""deployed to staging""#, r#""deployed to production""#]);
}
