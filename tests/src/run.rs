//! A started workflow, and what an operator can do to it.

use permitslip::Outcome;
use serde::de::DeserializeOwned;
use temporalio_client::tonic::{IntoRequest, Status};
use temporalio_client::{Client, NamespacedClient, UntypedWorkflow, UntypedWorkflowHandle};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::workflowservice::v1::ResetWorkflowExecutionRequest;

use crate::PATIENCE;

/// The latest run of a workflow.
pub struct Run {
    /// The workflow id.
    pub id: String,
    /// For signals, queries, cancellation and termination.
    pub handle: UntypedWorkflowHandle<Client>,
}

impl Run {
    /// The workflow that has this id.
    pub fn of(client: &Client, id: &str) -> Self {
        Self { id: id.into(), handle: client.get_workflow_handle::<UntypedWorkflow>(id) }
    }

    /// Waits for the workflow's result.
    pub async fn result<T: DeserializeOwned + 'static>(&self) -> T {
        let result = tokio::time::timeout(PATIENCE, self.handle.get_result(Default::default()));
        let Ok(result) = result.await else {
            let events: Vec<_> = self.history().await.iter().map(|it| it.event_type()).collect();
            panic!("the workflow did not end: {events:?}")
        };
        let converter = self.handle.client().options().data_converter.payload_converter();
        result.expect("a workflow that completes").to_value(converter)
    }

    /// Waits for the outcomes of the [`Agent`](crate::Agent)'s calls.
    pub async fn outcomes<const N: usize>(&self) -> [Outcome; N] {
        self.result::<Vec<Outcome>>().await.try_into().expect("another number of outcomes")
    }

    /// Waits for the outcome of its one call.
    pub async fn outcome(&self) -> Outcome {
        let [outcome] = self.outcomes().await;
        outcome
    }

    /// Its history so far.
    pub async fn history(&self) -> Vec<HistoryEvent> {
        self.handle.fetch_history(Default::default()).into_events().await.expect("a history")
    }

    /// How many events of this type its history has.
    pub async fn count(&self, kind: EventType) -> usize {
        self.history().await.iter().filter(|event| event.event_type() == kind).count()
    }

    /// Resets it, so that the workflow task that follows its first event of this type runs again.
    pub async fn reset_after(&self, kind: EventType) {
        let history = self.history().await;
        let mut after = history.iter().skip_while(|event| event.event_type() != kind);
        let task = after.find(|event| event.event_type() == EventType::WorkflowTaskCompleted);
        self.reset_to(task.expect("a workflow task").event_id).await.expect("a reset");
    }

    /// Resets it, so that the workflow task that this event completes runs again.
    pub async fn reset_to(&self, event_id: i64) -> Result<(), Status> {
        let (client, workflow_id) = (self.handle.client(), self.id.clone());
        let request = ResetWorkflowExecutionRequest {
            namespace: client.namespace(),
            workflow_execution: Some(WorkflowExecution { workflow_id, run_id: String::new() }),
            workflow_task_finish_event_id: event_id,
            request_id: crate::rig::unique("reset"),
            reason: "a test".into(),
            ..Default::default()
        };
        let mut service = client.connection().workflow_service();
        service.reset_workflow_execution(request.into_request()).await.map(drop)
    }
}
