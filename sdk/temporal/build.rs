//! Passes on where Temporal's protobuf descriptors are, with which histories are read as JSON.

fn main() -> Result<(), std::env::VarError> {
    let descriptors = std::env::var("DEP_TEMPORALIO_PROTOS_DESCRIPTOR_PATH")?;
    println!("cargo::rustc-env=TEMPORAL_DESCRIPTORS={descriptors}");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
