//! What a call requires of several people: to run, and to be resolved as not done.

use permitslip_core::{AttemptResult, CallStatus, Caller, Choice, Door, Run};
use permitslip_gate::{ApplicationVote, AuthorizeInput, Authorized, Voter};
use serde_json::json;

use crate::browser::Browser;
use crate::office::{Known, Office, page_of, payments};

#[tokio::test]
async fn every_reason_and_requirement_is_listed_with_what_is_missing() {
    let browser = Browser::start().await;
    let policy = payments(
        "[[tools.pay.rules]]
        condition = 'contract'
        effect = 'escalate'
        message = 'It signs a contract.'
        approval.group = 'legal'
        [[tools.pay.rules]]
        condition = 'cents >= 100_000'
        effect = 'escalate'
        message = 'It is $1,000 or more.'
        approval.by = 'user'",
    );
    let office = Office::new(&policy).await;
    let args = json!({ "cents": 500_000, "contract": true, "vendor": "mill" });
    let request = office.payment("chat", args).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.sees("0 of 3 approvals").await;
    lead.opens(&page_of(&request)).await;
    let mut reasons = lead.reads(".why li").await;
    reasons.sort();
    assert_eq!(reasons, ["It is $1,000 or more.", "It is $100 or more.", "It signs a contract."]);
    lead.sees("After yours, it needs 2 more approvals.").await;
    lead.approves(&request).await;
    assert_eq!(
        lead.reads(".seats li > :first-child").await,
        [
            "1 approval from the group finance",
            "1 approval from the group legal",
            "The user's confirmation"
        ]
    );
    assert_eq!(lead.reads(".seats .badge").await, ["Met", "1 missing", "1 missing"]);

    let gate = &office.rig.gate;
    let key = gate.admin("operator").add_application_key("shop", &["payer".into()]).await.unwrap();
    let vote = ApplicationVote::new(
        request.id,
        request.digest(),
        Voter::User("buyer".into()),
        Choice::Approve,
    );
    gate.application(&key).vote(&vote).await.unwrap();
    lead.sees("The user confirmed in an application, which vouches for them").await;
    lead.sees("2 of 3 approvals. Approved by the user and lead.").await;
    let counsel = office.approver(&browser, "counsel", "legal").await;
    counsel.opens(&page_of(&request)).await;
    counsel.sees("Your approval lets the agent go ahead.").await;
    counsel.inspects("request-requirements").await;
    counsel.clicks("Approve").await;
    counsel.sees("The agent may go ahead").await;
}

#[tokio::test]
async fn saying_that_an_approved_call_did_nothing_takes_the_signatures_that_approving_it_took() {
    let browser = Browser::start().await;
    let office = Office::new(&payments("approval.quorum = 2")).await;
    let gate = &office.rig.gate;
    let authorize = async || {
        let run =
            Run { namespace: "default".into(), workflow_id: "payout".into(), run_id: "1".into() };
        let args = r#"{"cents": 50000, "vendor": "mill"}"#;
        let input = AuthorizeInput::new(run, "1", "pay", args, Caller::agent("payer"));
        gate.authorize(input.through(Door::Http), &Known(json!({}))).await.unwrap()
    };
    let request = office.waiting(authorize().await).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    let clerk = office.approver(&browser, "clerk", "finance").await;
    lead.approves(&request).await;
    clerk.approves(&request).await;
    let Authorized::Run(permit) = authorize().await else { panic!("no permit") };
    gate.finish(permit.attempt(), AttemptResult::Unknown("lost".into())).await.unwrap();

    let call = request.decision.subject.call;
    for (person, missing) in [(&lead, "2 approvals"), (&clerk, "1 approval")] {
        assert_eq!(gate.records().call(call).await.unwrap().status, CallStatus::Unknown);
        person.opens(&format!("/calls/{call}")).await;
        person.sees(&format!("It still needs {missing} from the group finance.")).await;
        person.does("tick", "Nothing happened").await;
        person.fills("How do you know?", "It is on no statement").await;
        person.clicks("Record the outcome").await;
        person
            .sees(&format!("{} confirmed with a passkey that the call did nothing", person.name))
            .await;
        if person.name == "lead" {
            person.sees("You have signed that already.").await;
            person.inspects("call-not-done").await;
        }
    }
    clerk.sees("clerk checked the outcome").await;
    assert!(gate.records().unknown().await.unwrap().is_empty());
    gate.records().verify().await.unwrap();
}
