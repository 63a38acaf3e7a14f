//! Starts a workflow, resets or cancels it, and waits for its outcomes, while Temporal comes and goes.

use std::time::Duration;

use permitslip::Outcome;
use permitslip_tests::{Agent, Rig, Run};
use serde_json::json;
use temporalio_client::errors::{WorkflowGetResultError, WorkflowStartError};
use temporalio_client::{WorkflowIdReusePolicy, WorkflowStartOptions};
use temporalio_common::data_converters::PayloadConverter;
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use tokio::time::{sleep, timeout};

use super::Journal;
use super::plans::{Act, Errand};

/// A workflow that takes longer is stuck. Each fault can cost it one timeout of a minute.
const STUCK: Duration = Duration::from_mins(8);

const PAUSE: Duration = Duration::from_millis(300);

pub async fn see_through(rig: &Rig, journal: &Journal, errand: Errand) {
    let run = Run::of(&rig.client, &errand.id);
    let whole = async {
        start(rig, &errand).await;
        errand.plan.turns.iter().flatten().for_each(|_| journal.tally("calls planned"));
        for &(delay, act) in &errand.acts {
            _ = timeout(delay, outcomes(&run)).await;
            match act {
                Act::Cancel if run.handle.cancel(Default::default()).await.is_ok() => {
                    journal.tally("workflows cancelled")
                }
                Act::Reset(pick) if reset(&run, pick).await.is_some() => {
                    journal.tally("workflows reset")
                }
                _ => {}
            }
        }
        outcomes(&run).await
    };
    let ended = timeout(STUCK, whole).await.unwrap_or_else(|_| Err("it did not end".into()));
    if let Err(cause) = &ended {
        let history = run.history().await;
        let events: Vec<_> = history.iter().map(|it| it.event_type()).collect();
        journal.note(json!({ "stuck": format!("{}: {cause}: {events:?}", errand.id) }));
    }
    journal.calls(&errand.id, &errand.plan, &ended.unwrap_or_default());
    journal.tally("workflows");
}

async fn start(rig: &Rig, errand: &Errand) {
    loop {
        let options = WorkflowStartOptions::new(&rig.site.queue, &errand.id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .build();
        match rig.client.start_workflow(Agent::run, errand.plan.clone(), options).await {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => return,
            Err(_) => sleep(PAUSE).await,
        }
    }
}

async fn reset(run: &Run, pick: usize) -> Option<()> {
    let mut tasks = run.handle.fetch_history(Default::default()).into_events().await.ok()?;
    tasks.retain(|event| event.event_type() == EventType::WorkflowTaskCompleted);
    run.reset_to(tasks[pick.checked_rem(tasks.len())?].event_id).await.ok()
}

async fn outcomes(run: &Run) -> Result<Vec<Outcome>, String> {
    loop {
        match run.handle.get_result(Default::default()).await {
            Ok(result) => return Ok(result.to_value(&PayloadConverter::default())),
            Err(error @ WorkflowGetResultError::Failed(_)) => return Err(error.to_string()),
            // Temporal is down, or a reset has ended the run that was waited for.
            Err(_) => sleep(PAUSE).await,
        }
    }
}
