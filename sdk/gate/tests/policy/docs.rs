//! The files shown in the guide to policies work as it says.

use std::fs;

use permitslip_gate::author::{lint, run_cases};

#[test]
fn the_guides_files_lint_clean_and_its_cases_pass() {
    let folder = tempfile::tempdir().unwrap();
    let guide = include_str!("../../../../docs/policies.md").replace("\r\n", "\n");
    for block in guide.split("```toml\n# ").skip(1) {
        let (name, text) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    for name in ["permitslip.toml", "packs/gift-card.toml"] {
        assert_eq!(lint(&folder.path().join(name), &[]), Ok(Vec::new()));
    }
    for case in run_cases(folder.path()).unwrap() {
        assert_eq!(case.failure, None);
    }
}
