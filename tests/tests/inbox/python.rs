//! A workflow and a tool that are written in Python.

use permitslip_tests::{WorkerProcess, python_with_package};
use serde_json::json;
use temporalio_client::UntypedWorkflow;
use temporalio_common::data_converters::RawValue;

use crate::browser::Browser;
use crate::office::{Office, page_of};

#[tokio::test]
async fn a_python_workflow_survives_a_killed_worker_and_is_approved_in_the_inbox() {
    let mut python = python_with_package(env!("CARGO_BIN_EXE_permitslip-test-native"));
    let python = python.arg("tests/doors/worker.py");
    let browser = Browser::start().await;
    let office = Office::new(permitslip_tests::POLICY).await;
    let (rig, worker) = (&office.rig, WorkerProcess::spawn(python, &office.rig.site));
    let steps = json!([{ "args": r#"{"cents": 12000}"# }]);
    let steps = RawValue::from_value(&steps, rig.site.converter.payload_converter());
    let run = rig.start_workflow(UntypedWorkflow::new("Agent"), steps).await;
    let request = rig.request().await;
    drop(worker);

    let lead = office.approver(&browser, "lead", "finance").await;
    lead.approves(&request).await;
    assert!(rig.bank().paid().is_empty());

    let _next = WorkerProcess::spawn(python, &rig.site);
    assert_eq!(run.result::<Vec<String>>().await, [r#""paid 12000""#]);
    assert_eq!(rig.bank().paid(), [12_000]);
    lead.opens(&page_of(&request)).await;
    lead.sees("The tool ran and finished.").await;
}
