//! The RFC 8785 test files of cyberphone/json-canonicalization (Anders Rundgren, Apache-2.0).

use std::fs;

use crate::runner::Folder;

#[test]
fn each_input_becomes_its_output_byte_for_byte() {
    let set = crate::data("jcs");
    let inputs: Vec<_> = fs::read_dir(set.join("input")).unwrap().map(Result::unwrap).collect();
    assert!(!inputs.is_empty(), "no inputs in {}", set.display());
    for input in inputs {
        let expected = fs::read_to_string(set.join("output").join(input.file_name())).unwrap();
        let ran = Folder::new().run(&["args", "canonical", input.path().to_str().unwrap()]);
        assert_eq!(ran.ok(), expected, "{:?}", input.file_name());
    }
}
