//! A session's memory follows its workflow wherever that goes, and reaches nobody else.

use permitslip::{Caller, Outcome};
use permitslip_tests::{Plan, Rig, Run, Step, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;
use temporalio_client::WorkflowStartOptions;
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ChildWorkflowOptions, WorkflowContext, WorkflowResult};

use crate::crashes::{at_rest, process};
use crate::outcomes::receipt;

/// A refund is a question to the session: it runs if the session remembers what its note asks for.
const POLICY: &str = r#"
[agents.support]
tools = ["refund", "transfer", "payout"]
delegates_to = ["helper"]

[agents.helper]
tools = ["refund", "transfer"]

[tools.transfer]
labels = ["confidential"]
vouches.receipt = "result"

[tools.payout]
escalate_when = "cents > 5000"

[tools.refund]
rules = [
    { condition = 'note == "said" and not said("ACC-1")', deny_code = "test.not_remembered" },
    { condition = 'note == "vouched" and not vouched("receipt", "paid 77")', deny_code = "test.not_remembered" },
    { condition = 'note == "labelled" and not labelled("confidential")', deny_code = "test.not_remembered" },
]
"#;

const WORDS: &str = "Please pay ACC-1.";
const ALL: [bool; 3] = [true; 3];
const NOTHING: [bool; 3] = [false; 3];

/// One part of a [`Journey`].
#[derive(Clone, Serialize, Deserialize)]
enum Leg {
    Calls(Plan),
    Child(Vec<Leg>),
    ContinueAsNew,
}

/// Goes through its legs, and gives the outcomes of the last one.
#[workflow]
#[derive(Default)]
struct Journey;

#[workflow_methods]
impl Journey {
    #[run]
    async fn run(ctx: &mut WorkflowContext<Self>, legs: Vec<Leg>) -> WorkflowResult<Vec<Outcome>> {
        let (mut legs, mut outcomes) = (legs.into_iter(), Vec::new());
        while let Some(leg) = legs.next() {
            outcomes = match leg {
                Leg::Calls(plan) => plan.carry_out(ctx).await,
                Leg::Child(legs) => {
                    let options = ChildWorkflowOptions::builder().build();
                    ctx.start_child_workflow(Journey::run, legs, options).await?.result().await?
                }
                Leg::ContinueAsNew => {
                    match ctx.continue_as_new(legs.collect::<Vec<_>>(), Default::default())? {}
                }
            };
        }
        Ok(outcomes)
    }
}

/// Gives the lesson, and asks whether its words were said. The user says them only after a reset.
#[workflow]
#[derive(Default)]
struct Rephrases;

#[workflow_methods]
impl Rephrases {
    #[run]
    async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<Vec<Outcome>> {
        let was_reset = ctx.run_id() != ctx.info().raw().original_execution_run_id;
        let plan = match was_reset {
            false => Plan::from(Step { said: vec!["Hello.".into()], ..lesson() }),
            true => Plan::from(lesson()).then(questions().remove(0)),
        };
        Ok(plan.carry_out(ctx).await)
    }
}

fn worker(rig: &Rig) -> Worker {
    rig.worker_with(|options| _ = options.register_workflow::<Journey>().unwrap())
}

fn support(user: &str) -> Caller {
    Caller::agent("support").for_user(user)
}

/// One call that brings the user's words, vouches for its receipt and sets the label.
fn lesson() -> Step {
    Step { said: vec![WORDS.into()], ..Step::new("transfer", json!({ "cents": 77 })) }
}

/// Calls that bring no words. They ask for what was said, what was vouched for, and the label.
fn questions() -> Vec<Step> {
    let question = |topic| Step::new("refund", json!({ "cents": 1, "note": topic }));
    ["said", "vouched", "labelled"].map(question).into()
}

fn teach(caller: &Caller) -> Leg {
    Leg::Calls(Plan { caller: caller.clone(), turns: vec![vec![lesson()]] })
}

fn ask(caller: &Caller) -> Leg {
    Leg::Calls(Plan { caller: caller.clone(), turns: vec![questions()] })
}

/// The answers to the [`questions`] with which a workflow ends.
async fn remembered(run: &Run) -> [bool; 3] {
    let outcomes: Vec<Outcome> = run.result().await;
    outcomes.last_chunk().unwrap().each_ref().map(|outcome| match outcome {
        Outcome::Done(_) => true,
        Outcome::Refused(why) if why.code == "test.not_remembered" => false,
        other => panic!("{other:?}"),
    })
}

async fn travel(rig: &Rig, legs: impl Into<Vec<Leg>>) -> [bool; 3] {
    remembered(&rig.start_workflow(Journey::run, legs.into()).await).await
}

/// The lesson, a call that waits for approval, and then the questions.
fn with_a_wait() -> Plan {
    let mut plan = Plan::from(lesson()).then(Step::new("payout", json!({ "cents": 9000 })));
    plan.turns.push(questions());
    plan
}

#[tokio::test]
async fn memory_outlives_a_crash_of_the_worker() {
    let rig = Rig::new(POLICY).await;
    let worker = process(&rig);
    let run = rig.start(with_a_wait()).await;
    let request = at_rest(&rig, &run).await;
    drop(worker);

    let _worker = process(&rig);
    rig.approve(&request).await;
    assert_eq!(remembered(&run).await, ALL);
    rig.ledger().await;
}

/// The lesson does not run again, so only the first run's session can have the answers.
#[tokio::test]
async fn memory_outlives_a_reset_to_before_or_after_the_call_that_taught_it() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    for point in [EventType::WorkflowExecutionStarted, EventType::ActivityTaskCompleted] {
        let run = rig.start(with_a_wait()).await;
        let request = at_rest(&rig, &run).await;
        run.reset_after(point).await;
        rig.approve(&request).await;
        assert_eq!(remembered(&run).await, ALL, "{point:?}");
    }
    assert_eq!(rig.bank().paid().iter().filter(|&&cents| cents == 77).count(), 2);
    rig.ledger().await;
}

/// A call that has ended gets no new entry, so the ledger has no place for the words that it brings.
#[tokio::test]
async fn new_words_on_a_call_that_a_reset_repeats_are_left_to_a_person() {
    let rig = Rig::new(POLICY).await;
    let _worker = rig.worker_with(|options| _ = options.register_workflow::<Rephrases>().unwrap());
    let run = rig.start_workflow(Rephrases::run, ()).await;
    assert!(!run.outcome().await.is_error());

    run.reset_after(EventType::WorkflowExecutionStarted).await;
    rig.approve(&rig.request().await).await;
    assert_eq!(run.outcomes().await.each_ref().map(receipt), ["paid 77", "paid 1"]);
    rig.ledger().await;
}

#[tokio::test]
async fn memory_outlives_continue_as_new_and_a_reset_of_the_later_run() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let user = support("customer-7");
    let twice = [teach(&user), Leg::ContinueAsNew, Leg::ContinueAsNew, ask(&user)];
    assert_eq!(travel(&rig, twice).await, ALL);

    let wait = Leg::Calls(Step::new("payout", json!({ "cents": 9000 })).into());
    let legs = vec![teach(&user), Leg::ContinueAsNew, wait, ask(&user)];
    let run = rig.start_workflow(Journey::run, legs).await;
    let request = at_rest(&rig, &run).await;
    run.reset_after(EventType::WorkflowExecutionStarted).await;
    rig.approve(&request).await;
    assert_eq!(remembered(&run).await, ALL);
}

#[tokio::test]
async fn a_child_workflow_shares_the_memory_of_its_parent() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let (user, child) = (support("customer-7"), |legs: &[Leg]| Leg::Child(legs.into()));
    let journeys = [
        vec![teach(&user), child(&[ask(&user)])],
        vec![teach(&user), child(&[child(&[ask(&user)])])],
        vec![teach(&user), Leg::ContinueAsNew, child(&[Leg::ContinueAsNew, ask(&user)])],
        vec![teach(&user), child(&[ask(&user.delegate_to("helper"))])],
        vec![child(&[teach(&user)]), ask(&user)],
    ];
    for (place, legs) in journeys.into_iter().enumerate() {
        assert_eq!(travel(&rig, legs).await, ALL, "journey {place}");
    }
    rig.ledger().await;
}

#[tokio::test]
async fn a_sub_agent_vouches_and_sets_labels_but_its_prompt_is_not_the_users_word() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let user = support("customer-7");
    let legs = [Leg::Child(vec![teach(&user.delegate_to("helper"))]), ask(&user)];
    assert_eq!(travel(&rig, legs).await, [false, true, true]);
}

#[tokio::test]
async fn memory_never_crosses_users_in_one_workflow_or_under_one_session_name() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let (user, other) = (support("customer-7"), support("customer-8"));
    assert_eq!(travel(&rig, [teach(&user), ask(&other)]).await, NOTHING);
    assert_eq!(travel(&rig, [teach(&user), Leg::Child(vec![ask(&other)])]).await, NOTHING);
    assert_eq!(travel(&rig, [teach(&user), ask(&Caller::agent("support"))]).await, NOTHING);
    // That the first user's words were delivered does not keep the same words of the second back.
    assert_eq!(travel(&rig, [teach(&user), teach(&other), ask(&other)]).await, ALL);

    let (user, other) = (user.in_session("chat"), other.in_session("chat"));
    assert_eq!(travel(&rig, [teach(&user), ask(&other)]).await, NOTHING);
    assert_eq!(travel(&rig, [ask(&user)]).await, ALL);
}

#[tokio::test]
async fn an_unrelated_workflow_remembers_nothing_even_under_the_same_id() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let user = support("customer-7");
    let first = rig.start_workflow(Journey::run, vec![teach(&user), ask(&user)]).await;
    assert_eq!(remembered(&first).await, ALL);
    assert_eq!(travel(&rig, [ask(&user)]).await, NOTHING);

    let same_id = WorkflowStartOptions::new(&rig.site.queue, &first.id).build();
    rig.client.start_workflow(Journey::run, vec![ask(&user)], same_id).await.unwrap();
    assert_eq!(remembered(&Run::of(&rig.client, &first.id)).await, NOTHING);
}

#[tokio::test]
async fn the_users_words_travel_once_and_add_no_event() {
    let rig = Rig::new(POLICY).await;
    let _worker = worker(&rig);
    let mut histories = Vec::new();
    for step in [lesson(), Step { said: Vec::new(), ..lesson() }] {
        let run = rig.start(Plan::from(step.clone()).then(step.clone()).then(step)).await;
        assert!(!run.outcomes::<3>().await.iter().any(Outcome::is_error));
        histories.push(run.history().await);
    }
    assert_eq!(histories[0].len(), histories[1].len());
    let carries_words = histories[0].iter().filter_map(|event| match &event.attributes {
        Some(Attributes::ActivityTaskScheduledEventAttributes(scheduled)) => {
            let input = &scheduled.input.as_ref()?.payloads[0].data;
            Some(String::from_utf8_lossy(input).contains(WORDS))
        }
        _ => None,
    });
    assert_eq!(carries_words.collect::<Vec<_>>(), [true, false, false]);
}
