//! What holds for every command: exit codes, and where and how it prints.

use crate::runner::Folder;

#[test]
fn help_and_version_go_to_standard_output() {
    let folder = Folder::new();
    assert!(folder.run(&["--help"]).ok().contains("Usage: permitslip"));
    assert_eq!(
        folder.run(&["--version"]).ok(),
        format!("permitslip {}\n", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn a_usage_error_exits_with_2() {
    for args in [&[][..], &["args"], &["args", "hsah"], &["args", "hash", "a", "b"]] {
        assert!(Folder::new().run(args).failed(2).contains("Usage: permitslip"));
    }
}

#[test]
fn messages_spell_out_the_hidden_characters_that_they_quote() {
    let folder = Folder::new();
    let missing = folder.run(&["args", "hash", "a\u{1b}[2J\u{202e}.json"]).failed(1);
    assert!(missing.starts_with(r"error: cannot read a\u001b[2J\u202e.json: "), "{missing}");
    assert!(folder.run(&["a\u{202e}b"]).failed(2).contains(r"'a\u202eb'"));
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let folder = Folder::new();
    folder.write("call.json", "{}");
    for (last, code) in [("call.json", 0), ("--help", 0), ("missing.json", 1), ("--nope", 2)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = folder.command(&["args", "hash", last]);
        let status = command.stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert_eq!(status.code(), Some(code), "{last}");
    }
}
