//! `approve` and `reject`, and what they show.

use std::fs;

use permitslip_core::Caller;
use permitslip_protocol::Event;
use serde_json::json;

use crate::runner::Folder;
use crate::site::{POLICY, Site};

const PRODUCTION: &str = r#"{"env":"production"}"#;

/// The quoted lines of a screen, put together again.
fn quoted(screen: &str) -> String {
    let line = |it: &str| Some(it.strip_prefix("  │ ").or(it.strip_prefix("  ↪ "))?.to_owned());
    screen.lines().filter_map(line).collect()
}

#[test]
fn approve_asks_at_a_terminal_and_signs_only_on_yes() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(PRODUCTION);
    for typed in ["\n", "n\n", "yes please\n", "\u{4}"] {
        let ran = site.at_terminal(&["approve", &waiting.id[..6]], typed);
        assert!(ran.code == 1 && ran.stdout.contains("nothing was changed"), "{ran:?}");
        assert_eq!(site.resume(&waiting).unwrap_err(), "waiting");
    }
    let shown = site.at_terminal(&["approve", &waiting.id[..6]], "Y\n").ok();
    let (call, answer) = shown.split_once("Approve this call? [y/N]").unwrap();
    for line in ["Tool       deploy", "Agent      releaser", "For        customer-7", "Why   "] {
        assert!(call.contains(line), "{shown}");
    }
    assert!(answer.contains("The approval of operator is recorded"), "{shown}");
    assert_eq!(site.resume(&waiting).unwrap(), PRODUCTION);
}

#[test]
fn a_pipe_cannot_answer_for_a_person() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(PRODUCTION);
    assert!(site.feed(&["approve", &waiting.id], "y\n").failed(1).contains("add --yes"));
    assert_eq!(site.resume(&waiting).unwrap_err(), "waiting");
}

#[test]
fn numbers_are_shown_and_run_unchanged_and_facts_stand_apart() {
    let site = Site::new(POLICY);
    let args = r#"{"env":"production","id":9007199254740993,"share":0.30000000000000004,"x":[[],{"a":"\"],:{\\"}]}"#;
    let waiting = site.escalate_with(site.ask(args), r#"{"total":18446744073709551615}"#);
    let screen = site.run(&["approve", &waiting.id, "--yes"]).stderr;
    let expected = r#"
Facts, from the application
  │ {
  │   "total": 18446744073709551615
  │ }

Arguments, from the model
  │ {
  │   "env": "production",
  │   "id": 9007199254740993,
  │   "share": 0.30000000000000004,
  │   "x": [
  │     [],
  │     {
  │       "a": "\"],:{\\"
  │     }
  │   ]
  │ }
"#;
    assert!(screen.contains(expected), "{screen}");
    assert_eq!(site.run(&["show", &waiting.id, "--json"]).json()["args"], args);
    assert_eq!(site.resume(&waiting).unwrap(), args);
}

#[test]
fn hidden_characters_are_visible_and_inert_on_every_screen() {
    let site = Site::new(POLICY);
    let text = "a\u{202e}b\u{200b}c\u{2028}d\u{e0100}e\u{1b}[2Jf\u{9b}g\r\n<b>";
    let args = json!({ "env": "production", text: text }).to_string();
    let caller = Caller::agent("releaser").for_user(text).in_session(text);
    let waiting = site.escalate_with(site.ask_as(caller, "deploy", &args), &args);
    let id = waiting.id.as_str();
    for command in [
        &["pending"][..],
        &["pending", "--json"],
        &["approve", id, "--yes", "--signal", "--reason", text],
        &["approve", id, "--yes", "--reason", text],
        &["show", id],
        &["show", id, "--json"],
    ] {
        let ran = site.run(command);
        let shown = ran.stderr.clone() + &ran.ok();
        assert!(shown.contains(r"a\u202eb\u200bc\u2028d\udb40\udd00e\u001b[2Jf\u009bg"), "{shown}");
        let is_plain = |it: char| matches!(it, ' '..='~' | '\n' | '│' | '…');
        assert!(shown.chars().all(is_plain), "{shown:?}");
    }
}

#[test]
fn a_long_command_is_shown_to_its_end_and_cannot_fake_a_line() {
    let site = Site::new(POLICY);
    let fakes: String =
        (40..62).map(|gap| " ".repeat(gap) + "Facts, from the application").collect();
    let command = format!("echo {}{fakes} && rm -rf /srv/data", "返金".repeat(400));
    let args = json!({ "command": command, "env": "production" }).to_string();
    let caller = Caller::agent("releaser").for_user(&fakes[..900]);
    let waiting = site.escalate_with(site.ask_as(caller, "deploy", &args), "{}");
    let shown = site.at_terminal(&["approve", &waiting.id], "y\n").ok();
    let (screen, _) = shown.split_once("lines long. Scroll up to read it all.").expect(&shown);
    assert!(quoted(screen).contains(&command), "{shown}");
    for line in screen.lines() {
        assert!(console::measure_text_width(line) <= 60 && !line.starts_with("Facts"), "{line}");
    }
}

#[test]
fn an_approver_is_shown_masks_and_never_the_masked_value() {
    let site = Site::new(&format!("{POLICY}redact = ['note']"));
    let waiting = site.escalate(r#"{"env":"production","note":"private"}"#);
    for command in [&["show", &waiting.id][..], &["show", &waiting.id, "--json"]] {
        let screen = site.run(command).ok();
        assert!(screen.contains("[redacted]") && !screen.contains("private"), "{screen}");
    }
}

#[test]
fn a_rejection_gives_the_model_its_reason_and_a_late_vote_is_told_so() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(PRODUCTION);
    site.run(&["reject", &waiting.id]).failed(2);
    let said = site.run(&["reject", &waiting.id, "--reason", "not on a Friday"]).ok();
    assert!(said.contains("The tool will not run"), "{said}");
    assert!(site.resume(&waiting).unwrap_err().ends_with("not on a Friday"));
    assert!(site.run(&["approve", &waiting.id, "--yes"]).failed(1).contains("it is rejected"));
}

#[test]
fn a_filter_rejects_what_fits_it_and_nothing_else() {
    let site = Site::new(POLICY);
    let waiting: Vec<_> = (0..70).map(|_| site.escalate(PRODUCTION)).collect();
    let reject = |more: &[&str]| site.run(&[&["reject", "--reason", "a loop"], more].concat());
    reject(&[]).failed(2);
    reject(&[&waiting[0].id, "--tool", "deploy"]).failed(2);
    assert!(reject(&["--tool", "deploy"]).failed(1).contains("add --yes"));
    assert!(
        reject(&["--tool", "deploy", "--agent", "another", "--yes"])
            .ok()
            .contains("Rejected 0 requests")
    );
    assert!(reject(&["--tool", "another", "--yes"]).ok().contains("Rejected 0 requests"));
    assert!(reject(&["--tool", "deploy", "--yes"]).ok().contains("Rejected 70 requests"));
    assert!(site.resume(&waiting[69]).unwrap_err().ends_with("a loop"));
}

#[test]
fn a_quorum_takes_different_people_of_the_right_group() {
    let site = Site::new(&format!("{POLICY}approval = {{ group = 'ops', quorum = 2 }}"));
    for name in ["ops-lead", "ops-deputy", "customer-7"] {
        site.add_approver(name, "ops");
    }
    let waiting = site.escalate(PRODUCTION);
    let approve = |key| site.run(&["approve", &waiting.id, "--yes", "--key", key]);
    assert!(approve(".permitslip/approver.key").failed(1).contains("not in the group"));
    assert!(approve("customer-7.key").failed(1).contains("somebody else must decide"));
    assert!(approve(".permitslip/keys/gate.key").failed(1).contains("not an approver's"));
    for _ in 0..2 {
        assert!(approve("ops-lead.key").ok().contains("still needs 1 approval from the group ops"));
    }
    assert!(site.run(&["pending"]).ok().contains("1/2"));
    assert!(approve("ops-deputy.key").ok().contains("The request is approved"));
    assert!(site.resume(&waiting).is_ok());
}

#[test]
fn a_person_with_only_their_own_key_gets_a_command_that_a_shell_reads_exactly() {
    let site = Site::new(POLICY);
    let store = site.path().join(".permitslip/store.db");
    let laptop = Folder::new().with("PERMITSLIP_STORE", store.to_str().unwrap());
    let key = laptop.run(&["approver", "keygen"]).ok();
    fs::create_dir(laptop.path().join(".permitslip/keys")).unwrap();
    let trusted = ".permitslip/keys/trusted.pub";
    fs::copy(site.path().join(trusted), laptop.path().join(trusted)).unwrap();
    let waiting = site.escalate(PRODUCTION);
    let approve = ["approve", &waiting.id, "--yes"];
    assert!(laptop.run(&approve).failed(1).contains(key.trim()));
    site.run(&["approver", "add", "ops-lead", "--key", key.trim()]).ok();
    assert!(laptop.run(&approve).failed(1).contains("add --signal"));

    let reason = "it's \"$(echo no)\" `echo no` \\ !1 返金\n\u{202e}";
    let command = laptop.run(&["reject", &waiting.id, "--signal", "--reason", reason]).ok();
    assert_eq!(site.resume(&waiting).unwrap_err(), "waiting");
    let script = format!("temporal() {{ printf '%s\\n' \"$@\"; }}; {command}");
    let words = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    let words = String::from_utf8(words).unwrap();
    let (words, input) = words.split_once("\n--input\n").unwrap();
    assert!(words.contains(&format!("--workflow-id\npermitslip-approval-{}\n", waiting.id)));
    let signal = Event::Signals(vec![input.into()]);
    let advance = site.gate.advance(waiting.id.parse().unwrap(), signal);
    site.runtime.block_on(advance).unwrap();
    assert!(site.resume(&waiting).unwrap_err().ends_with(reason));
}
