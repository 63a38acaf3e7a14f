//! `permitslip args`.

use serde_json::json;

use crate::runner::Folder;

const WRITTEN: &str = r#"{ "order": 9007199254740993, "cents": 1.2e4 }"#;
const CANONICAL: &str = r#"{"cents":12000,"order":9007199254740993}"#;
/// From `printf 'permitslip/jcs-int64/1\n%s' "$CANONICAL" | sha256sum`.
const DIGEST: &str = "5ec655bb3861f611b92768312ca40bd4160264ca1b6a923aee32c602d07df201";

#[test]
fn a_file_and_standard_input_give_the_same_text_and_digest() {
    let folder = Folder::new();
    folder.write("call.json", WRITTEN);
    for (command, printed) in [("canonical", CANONICAL.into()), ("hash", format!("{DIGEST}\n"))] {
        assert_eq!(folder.run(&["args", command, "call.json"]).ok(), printed);
        assert_eq!(folder.feed(&["args", command], WRITTEN).ok(), printed);
        assert_eq!(folder.feed(&["args", command, "-"], WRITTEN).ok(), printed);
    }
}

#[test]
fn json_may_be_asked_for_before_or_after_the_command() {
    let folder = Folder::new();
    let text = folder.feed(&["--json", "args", "canonical"], WRITTEN).json();
    assert_eq!(text, json!({ "canonical": CANONICAL }));
    let hash = folder.feed(&["args", "hash", "--json"], WRITTEN).json();
    assert_eq!(hash, json!({ "digest": DIGEST, "recipe": "permitslip/jcs-int64/1" }));
}

#[test]
fn a_file_saved_on_windows_reads_as_the_clean_one() {
    let saved = format!("\u{feff}{}\r\n\r\n", WRITTEN.replace(' ', "\r\n\t"));
    assert_eq!(Folder::new().feed(&["args", "canonical"], saved).ok(), CANONICAL);
}

#[test]
fn a_pipe_gets_the_hashed_bytes_and_json_spells_out_hidden_ones() {
    let (folder, text) = (Folder::new(), "\"a\u{202e}b\"");
    assert_eq!(folder.feed(&["args", "canonical"], text).ok(), text);
    let line = folder.feed(&["args", "canonical", "--json"], text).ok();
    assert_eq!(line, concat!(r#"{"canonical":"\"a\u202eb\""}"#, "\n"));
}

#[test]
fn a_refusal_names_the_file_the_cause_and_the_position() {
    let folder = Folder::new();
    folder.write("call.json", "{\"cents\": 1,\n \"cents\": 99999}");
    for command in ["canonical", "hash"] {
        assert_eq!(
            folder.run(&["args", command, "call.json"]).failed(1),
            "error: call.json: duplicate key \"cents\" at line 2, column 2\n"
        );
    }
}

#[test]
fn input_that_is_no_json_text_is_refused_with_its_cause() {
    let cases: [(&[u8], &str); 3] = [
        (b"", "expected a value at line 1, column 1"),
        (b"\"caf\xe9\"", "must be saved as UTF-8: invalid utf-8 sequence of 1 bytes from index 4"),
        (&vec![b' '; (1 << 20) + 1], "passes the limit of 1048576 bytes"),
    ];
    for (input, cause) in cases {
        let message = Folder::new().feed(&["args", "hash"], input).failed(1);
        assert!(message.contains("standard input") && message.contains(cause), "{message}");
    }
}
