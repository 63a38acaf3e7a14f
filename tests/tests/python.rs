//! The Python tests, on the extension module and the programs of this very build.
//!
//! `PYTEST_ADDOPTS` takes pytest's options. After one run, `target/python/bin/pytest` works alone.

#[test]
fn pytest() {
    let mut python =
        permitslip_tests::python_with_package(env!("CARGO_BIN_EXE_permitslip-test-native"));
    assert!(python.args(["-m", "pytest"]).status().unwrap().success(), "see pytest's report above");
}
