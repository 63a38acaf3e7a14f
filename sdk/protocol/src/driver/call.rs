//! The protocol of one call: dispatch it, wait for what holds it up, and dispatch it again.
//!
//! Only the store knows how a call stands. So whenever a wait ends without an answer, the call is
//! dispatched again, and whenever the call cannot go on, it is settled.

use std::time::Duration;

use permitslip_core::{Outcome, Refusal, RequestId, json};
use serde::Deserialize;

use super::retries::{Next, Retries, Schedule};
use super::{
    ActivityCommand, ActivityResult, CallCommand, CallEvent, PAUSE, RunState, WorkflowStatus,
};
use crate::{
    ActivityPermit, Advanced, Dispatch, Dispatched, Finish, MAX_PAYLOAD, PendingApproval, REFUSED,
    Settle, Waiting, label, workflow_id,
};

/// How long past a request's deadline a call waits for the approval workflow.
const GRACE: Duration = Duration::from_secs(30);

/// The shortest timer, which leads to a new workflow task.
const NEXT_TASK: Duration = Duration::from_millis(1);

const CANCELLED: &str = "the call was cancelled";

/// A new call.
#[derive(Debug, Deserialize)]
pub struct CallStart {
    /// Its first dispatch, numbered by [`RunState::number_call`].
    pub dispatch: Dispatch,
    /// The size of that dispatch as the SDK writes it, in bytes.
    pub size: usize,
    /// The workflow's session.
    #[serde(default)]
    pub session: Option<String>,
    /// All of the user's messages. Neither these nor the session count towards `size`.
    #[serde(default)]
    pub said: Vec<String>,
    /// The retry policy and timeouts in its options.
    pub schedule: Schedule,
    /// The task queue of the worker with the gate.
    pub gate_queue: String,
    /// The id of the workflow's current run, which a reset changes.
    pub current_run_id: String,
}

/// Drives one call from its start to its outcome.
///
/// Give [`CallDriver::next`] the event `Started`, and then the answer to each command, until the
/// command is `Return`.
#[derive(Debug)]
pub struct CallDriver {
    dispatch: Dispatch,
    size: usize,
    said: Vec<String>,
    retries: Retries,
    gate_queue: String,
    current_run_id: String,
    /// The latest request that the workflow was told of.
    told: Option<RequestId>,
    state: State,
}

/// What the call waits for.
#[derive(Debug, Default)]
enum State {
    /// Its start, a thaw or the end of a pause. Then it is dispatched.
    #[default]
    Idle,
    /// The approval workflow.
    AwaitingApproval,
    /// A timer, after which this activity is scheduled.
    Deferred(Activity),
    /// This activity's end.
    Running(Activity),
}

/// The activities whose inputs can be large, and so count towards a workflow task's budget.
#[derive(Debug)]
enum Activity {
    Dispatch,
    Existing(Box<ActivityPermit>),
    Finish(Box<Report>),
    Settle { reason: String },
}

/// What an attempt of an existing activity did, and what follows if that does not end the call.
#[derive(Debug)]
struct Report {
    permit: Box<ActivityPermit>,
    finish: Finish,
    next: Next,
}

/// What a transition leads to.
enum Then {
    /// This activity, as soon as a workflow task has the budget for it.
    Schedule(Activity),
    /// This state and this command.
    Enter(State, Box<CallCommand>),
}

impl CallDriver {
    /// A call that has not started.
    pub fn new(start: CallStart) -> Self {
        let CallStart { dispatch, size, session, mut said, schedule, gate_queue, current_run_id } =
            start;
        if !dispatch.caller.parents.is_empty() {
            said.clear();
        }
        let dispatch = Dispatch { session, ..dispatch };
        let retries = Retries::new(schedule);
        Self {
            dispatch,
            size,
            said,
            retries,
            gate_queue,
            current_run_id,
            told: None,
            state: State::Idle,
        }
    }

    /// Takes the answer to the last command, and gives the next command.
    pub fn next(
        &mut self,
        event: CallEvent,
        status: WorkflowStatus,
        run: &mut RunState,
    ) -> CallCommand {
        self.update_words(&event, run);
        let mut then = self.transition(event, status);
        loop {
            then = match then {
                Then::Schedule(activity) if run.reserve(status.now, self.size_of(&activity)) => {
                    self.schedule(activity, status)
                }
                Then::Schedule(activity) => defer(activity, NEXT_TASK),
                Then::Enter(state, command) => {
                    self.state = state;
                    return *command;
                }
            }
        }
    }

    /// Puts the messages that the gate does not have yet into the dispatch. Parallel calls all carry
    /// them, since any of those may be decided first.
    fn update_words(&mut self, event: &CallEvent, run: &mut RunState) {
        let Dispatch { caller, said, said_is_cut, .. } = &mut self.dispatch;
        match event {
            // The gate records the words with a decision, and these answers come without one.
            CallEvent::Dispatched(Dispatched::Frozen { .. }) => {}
            CallEvent::Dispatched(Dispatched::Ended(Outcome::Refused(why)))
                if why.code == Refusal::TOO_MANY_DENIALS => {}
            CallEvent::Dispatched(_) => run.set_delivered(caller, said),
            _ => {}
        }
        self.said.retain(|message| !run.has_delivered(caller, message));
        let mut room = MAX_PAYLOAD.saturating_sub(self.size);
        let fits = |it: &&String| {
            room.checked_sub(json::text_of(it).len() + 1).map(|left| room = left).is_some()
        };
        *said = self.said.iter().filter(fits).cloned().collect();
        *said_is_cut = said.len() < self.said.len();
    }

    fn transition(&mut self, event: CallEvent, status: WorkflowStatus) -> Then {
        match (std::mem::take(&mut self.state), event) {
            (State::Idle, _) if self.size > MAX_PAYLOAD => {
                let message = format!("the call is larger than {MAX_PAYLOAD} bytes");
                end(Outcome::Refused(Refusal::new(Refusal::TOO_LARGE, message)))
            }
            (State::Idle, _) => dispatch(status),
            (State::Deferred(activity), _) => Then::Schedule(activity),

            (State::Running(Activity::Dispatch), CallEvent::Dispatched(answer)) => {
                self.on_dispatched(answer, status)
            }
            (State::Running(Activity::Dispatch), CallEvent::Failed(cause)) => {
                give_up(&cause, status)
            }

            (State::AwaitingApproval, CallEvent::ApprovalEnded(answer)) => match answer {
                Advanced::Approved(token) => {
                    self.dispatch.token = Some(token);
                    dispatch(status)
                }
                Advanced::Refused(refusal) => end(Outcome::Refused(refusal)),
                Advanced::Void | Advanced::WaitUntil(_) => dispatch(status),
            },
            (State::AwaitingApproval, _) if status.cancelled => dispatch(status),
            (State::AwaitingApproval, _) => pause(PAUSE),

            (State::Running(Activity::Existing(permit)), CallEvent::ActivityEnded(result)) => {
                self.on_activity_ended(permit, result, status)
            }

            (State::Running(Activity::Finish(_)), CallEvent::Finished(Some(outcome)))
            | (State::Running(Activity::Settle { .. }), CallEvent::Settled(outcome)) => {
                end(outcome)
            }
            (State::Running(Activity::Finish(report)), CallEvent::Finished(None)) => {
                match self.retries.pause(report.next, status.now) {
                    Some(duration) => pause(duration),
                    None => give_up("its activity is not tried again", status),
                }
            }
            (State::Running(activity @ (Activity::Finish(_) | Activity::Settle { .. })), _) => {
                defer(activity, PAUSE)
            }

            (State::Running(Activity::Dispatch | Activity::Existing(_)), _) => {
                give_up("the SDK answered another command", status)
            }
        }
    }

    fn on_dispatched(&mut self, answer: Dispatched, status: WorkflowStatus) -> Then {
        match answer {
            Dispatched::Ended(outcome) => end(outcome),
            Dispatched::Frozen { step } => {
                self.dispatch.step = step;
                let tool = self.dispatch.tool.clone();
                let summary = self.summary("wait to thaw");
                enter(State::Idle, CallCommand::WaitForThaw { tool, summary })
            }
            Dispatched::Escalated { step, request, deadline, url, reasons } => {
                self.dispatch.step = step;
                self.dispatch.token = None;
                if status.cancelled {
                    return dispatch(status);
                }
                // An answer without a link is from an earlier version, which told the workflow
                // nothing. Telling it in a replay could lead to commands that the history lacks.
                let url = url.filter(|_| self.told != Some(request));
                let pending = url.map(|url| PendingApproval { request, url, reasons, deadline });
                self.told = Some(request);
                let command = CallCommand::WaitForApproval {
                    workflow_id: workflow_id(request),
                    input: Waiting { request, until: None },
                    timeout: deadline.since(status.now) + GRACE,
                    pending,
                    summary: format!("{} waits for approval", label(&self.dispatch.tool)),
                };
                enter(State::AwaitingApproval, command)
            }
            Dispatched::Permitted(permit) => {
                self.dispatch.step.clone_from(&permit.step);
                Then::Schedule(Activity::Existing(permit))
            }
        }
    }

    fn on_activity_ended(
        &self,
        permit: Box<ActivityPermit>,
        result: ActivityResult,
        status: WorkflowStatus,
    ) -> Then {
        match result {
            // A guard's refusal says nothing about the attempt: after a reset, the run before may
            // have used the same permit.
            ActivityResult::Failed { kind, cause, .. } if kind.as_deref() == Some(REFUSED) => {
                give_up(&cause, status)
            }
            result => {
                let (finish, next) = self.retries.ended(&permit, result);
                Then::Schedule(Activity::Finish(Box::new(Report { permit, finish, next })))
            }
        }
    }

    fn schedule(&mut self, activity: Activity, status: WorkflowStatus) -> Then {
        let command = match &activity {
            Activity::Dispatch => CallCommand::Dispatch(self.dispatch.clone()),
            Activity::Existing(permit) => match self.attempt(permit, status) {
                Some(command) => CallCommand::RunActivity(Box::new(command)),
                None => {
                    let (finish, next) = self.retries.unused(permit, status.now);
                    let report = Report { permit: permit.clone(), finish, next };
                    return Then::Schedule(Activity::Finish(Box::new(report)));
                }
            },
            Activity::Finish(report) => {
                // The gate believes the run that a permit names. Any other run shows the permit.
                let was_reset = report.permit.executor.run_id != self.current_run_id;
                let permit = was_reset.then(|| report.permit.permit.clone());
                let input = Finish { permit, ..report.finish.clone() };
                CallCommand::Finish { input, summary: self.summary("record") }
            }
            Activity::Settle { reason } => {
                let dispatch = Dispatch { said: Vec::new(), ..self.dispatch.clone() };
                let input = Settle { dispatch, reason: reason.clone() };
                CallCommand::Settle { input, summary: self.summary("settle") }
            }
        };
        enter(State::Running(activity), command)
    }

    /// The attempt that a permit allows, unless the call is cancelled or out of time.
    fn attempt(
        &mut self,
        permit: &ActivityPermit,
        status: WorkflowStatus,
    ) -> Option<ActivityCommand> {
        let timeouts = self.retries.timeouts(permit, status.now).filter(|_| !status.cancelled)?;
        Some(ActivityCommand {
            name: self.dispatch.tool.clone(),
            activity_id: permit.executor.activity_id.clone(),
            task_queue: permit.task_queue.clone(),
            inputs: permit.inputs().into_iter().cloned().collect(),
            pass: permit.pass(&self.gate_queue),
            sealed: permit.sealed.clone(),
            start_within: timeouts.start_within,
            close_within: timeouts.close_within,
        })
    }

    /// What an activity takes of a workflow task's budget. A replay must count the same, so this
    /// leaves out whatever depends on the current run's id.
    fn size_of(&self, activity: &Activity) -> usize {
        match activity {
            // The header holds the arguments a second time.
            Activity::Existing(permit) if permit.args_differ_from_input => 2 * self.size,
            Activity::Finish(report) => json::text_of(&report.finish).len(),
            Activity::Dispatch => {
                self.size
                    + self.dispatch.said.iter().map(|it| json::text_of(it).len()).sum::<usize>()
            }
            Activity::Existing(_) | Activity::Settle { .. } => self.size,
        }
    }

    fn summary(&self, verb: &str) -> String {
        format!("{verb} {}", label(&self.dispatch.tool))
    }
}

/// Dispatches the call, or settles it if it is cancelled.
fn dispatch(status: WorkflowStatus) -> Then {
    if status.cancelled { settle(CANCELLED.into()) } else { Then::Schedule(Activity::Dispatch) }
}

fn give_up(cause: &str, status: WorkflowStatus) -> Then {
    settle(if status.cancelled {
        CANCELLED.into()
    } else {
        format!("the call was given up: {cause}")
    })
}

fn settle(reason: String) -> Then {
    Then::Schedule(Activity::Settle { reason })
}

/// Waits before the next dispatch.
fn pause(duration: Duration) -> Then {
    enter(State::Idle, CallCommand::Sleep { duration, cancellable: true })
}

fn defer(activity: Activity, duration: Duration) -> Then {
    enter(State::Deferred(activity), CallCommand::Sleep { duration, cancellable: false })
}

fn end(outcome: Outcome) -> Then {
    enter(State::Idle, CallCommand::Return(outcome))
}

fn enter(state: State, command: CallCommand) -> Then {
    Then::Enter(state, Box::new(command))
}
