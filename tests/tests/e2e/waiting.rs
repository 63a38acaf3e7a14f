//! A workflow learns what its call waits for, so that it can tell its user.

use permitslip::testing::Replay;
use permitslip::{Caller, Outcome, PendingApproval, ToolCall};
use permitslip_tests::{POLICY, Rig, Step, until};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{WorkflowContext, WorkflowResult};

use crate::outcomes::receipt;

/// Makes one refund, and gives all that it was told meanwhile.
#[workflow]
#[derive(Default)]
struct Tells;

#[workflow_methods]
impl Tells {
    #[run]
    async fn run(
        ctx: &mut WorkflowContext<Self>,
        cents: u64,
    ) -> WorkflowResult<(Outcome, Vec<PendingApproval>)> {
        let call = ToolCall::new("refund", format!(r#"{{"cents": {cents}}}"#));
        let (caller, mut told) = (Caller::agent("support"), Vec::new());
        let outcome = permitslip::call_and_notify(ctx, &caller, call, |it| told.push(it)).await;
        Ok((outcome, told))
    }
}

type Told = (Outcome, Vec<PendingApproval>);

#[tokio::test]
async fn a_workflow_is_told_of_its_request_and_of_an_edits_new_one() {
    let rig = Rig::new(POLICY).await;
    let _worker = rig.worker_with(|options| {
        options.max_cached_workflows = 0;
        options.register_workflow::<Tells>().unwrap();
    });
    let run = rig.start_workflow(Tells::run, 9000).await;
    let first = rig.request().await;
    // This enrols the editor.
    rig.signed_vote(&first).await;
    let second = rig.gate.amend(first.id, r#"{"cents": 6000}"#, "finance-lead").await.unwrap();
    let records = rig.gate.records();
    until("the call waits again", async || records.is_announced(second.id).await.unwrap()).await;
    rig.approve(&second).await;

    let (outcome, told): Told = run.result().await;
    assert_eq!((&*receipt(&outcome), told.len()), ("paid 6000", 2));
    for (told, request) in told.iter().zip([first, second]) {
        assert_eq!((told.request, told.deadline), (request.id, request.deadline));
        assert!(told.url.ends_with(&format!("/requests/{}", request.id)), "{told:?}");
        assert_eq!(told.reasons, request.reasons());
        assert!(!told.reasons.is_empty());
    }
    let folder = tempfile::tempdir().unwrap();
    rig.kit.record(&rig.client, &run.id, folder.path().join("told.json")).await.unwrap();
    assert_eq!(Replay::of::<Tells>().run(&folder).await.unwrap().histories, 1);
}

#[tokio::test]
async fn being_told_adds_no_event_and_an_allowed_call_tells_nothing() {
    let rig = Rig::new(POLICY).await;
    let _worker = rig.worker_with(|options| _ = options.register_workflow::<Tells>().unwrap());
    let (_, told): Told = rig.start_workflow(Tells::run, 100).await.result().await;
    assert_eq!(told, []);

    let telling = rig.start_workflow(Tells::run, 9000).await;
    rig.approve(&rig.request().await).await;
    assert_eq!(telling.result::<Told>().await.1.len(), 1);
    let silent = rig.start(Step::refund(9000)).await;
    rig.approve(&rig.request().await).await;
    assert_eq!(receipt(&silent.outcome().await), "paid 9000");
    // How events fall into workflow tasks depends on timing.
    let events = async |run: &permitslip_tests::Run| -> Vec<_> {
        let kinds = run.history().await.into_iter().map(|it| it.event_type().as_str_name());
        let mut kinds: Vec<_> = kinds.filter(|kind| !kind.contains("WORKFLOW_TASK")).collect();
        kinds.sort_unstable();
        kinds
    };
    assert_eq!(events(&telling).await, events(&silent).await);
}
