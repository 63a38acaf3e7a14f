//! `permitslip init`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use permitslip_core::Caller;

use crate::runner::Folder;
use crate::site::{POLICY, Site};

fn tree(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let below = paths.iter().filter(|path| path.is_dir()).flat_map(|path| tree(path));
    below.chain(paths.clone()).collect()
}

#[test]
fn the_starter_policy_works_and_accepts_the_users_own_confirmation() {
    let folder = Folder::new();
    let said = folder.run(&["init"]).ok();
    assert!(said.contains("accepts your own confirmation") && said.contains("Next"), "{said}");
    let site = Site::open(folder);
    let own = |args| site.ask_as(Caller::agent("releaser").for_user("operator"), "deploy", args);
    assert!(site.call(own(r#"{"env":"staging"}"#)).is_ok());
    assert!(site.call(own(r#"{"env":"moon"}"#)).is_err_and(|code| code.starts_with("oap.")));
    let waiting = site.escalate_with(own(r#"{"env":"production"}"#), "{}");
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    assert_eq!(site.resume(&waiting).unwrap(), r#"{"env":"production"}"#);
    site.run(&["ledger", "verify"]).ok();
}

#[test]
fn secrets_are_private_and_ignored_even_in_a_folder_that_was_there() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join(".permitslip")).unwrap();
    folder.run(&["init"]).ok();
    for path in tree(folder.path()).iter().filter(|path| !path.ends_with("permitslip.toml")) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let git = |args: &[&str]| Command::new("git").args(args).current_dir(folder.path()).output();
    git(&["init"]).unwrap();
    assert_eq!(git(&["status", "--porcelain", "-uall"]).unwrap().stdout, b"?? permitslip.toml\n");
    assert!(folder.path().join(".permitslip/approver.key").exists());
    assert!(!folder.path().join(".permitslip/keys/approver.key").exists());
}

#[test]
fn a_fresh_clone_keeps_its_policy_file_and_gets_it_applied() {
    let policy = format!("\u{feff}{}", POLICY.replace("releaser", "shipper").replace('\n', "\r\n"));
    let site = Site::new(&policy);
    assert_eq!(fs::read_to_string(site.path().join("permitslip.toml")).unwrap(), policy);
    assert_eq!(site.run(&["passport", "list", "--json"]).json()[0]["agent"], "shipper");
}

#[test]
fn a_second_init_changes_nothing() {
    let site = Site::new(POLICY);
    let keys = || tree(&site.path().join(".permitslip/keys")).into_iter().flat_map(fs::read);
    let (before, head) = (keys().collect::<Vec<_>>(), site.run(&["ledger", "verify"]).ok());
    assert_eq!(site.run(&["init", "--json"]).json()["created"], false);
    assert_eq!((keys().collect(), site.run(&["ledger", "verify"]).ok()), (before, head));
}

#[test]
fn a_lost_store_is_never_replaced_by_one_that_forgot_what_ran() {
    let folder = Folder::new();
    folder.run(&["init"]).ok();
    fs::remove_file(folder.path().join(".permitslip/store.db")).unwrap();
    assert!(folder.run(&["init"]).failed(1).contains("init never overwrites"));
    assert!(!folder.path().join(".permitslip/store.db").exists());
}

#[test]
fn a_failed_init_leaves_nothing_behind() {
    let late_failures = [("USER", "a\u{202e}b"), ("PERMITSLIP_STORE", "mysql://localhost/x")];
    for (name, value) in late_failures {
        let folder = Folder::new().with(name, value);
        folder.run(&["init"]).failed(1);
        assert_eq!(tree(folder.path()), [] as [PathBuf; 0], "{name}");
    }
    let folder = Folder::new();
    folder.write("permitslip.toml", "[tools.deploy]\nescalate_wen = 'true'");
    assert!(folder.run(&["init"]).failed(1).contains("permitslip.toml:2:1"));
    assert_eq!(tree(folder.path()), [folder.path().join("permitslip.toml")]);
    folder.write("permitslip.toml", POLICY);
    folder.run(&["init"]).ok();
}

#[test]
fn other_commands_say_how_to_set_up_and_make_nothing() {
    let folder = Folder::new();
    assert!(folder.run(&["pending"]).failed(1).contains("run `permitslip init`"));
    assert!(tree(folder.path()).is_empty());
}
