//! Editing a request, and then approving it.

use permitslip::Outcome;
use permitslip_tests::Step;
use serde_json::json;

use crate::browser::Browser;
use crate::office::{Office, page_of, payments, policy, refund};

#[tokio::test]
async fn an_edit_is_shown_as_a_diff_and_runs_with_the_other_arguments_untouched() {
    let browser = Browser::start().await;
    let office = Office::new(&policy("")).await;
    let (rig, _worker) = (&office.rig, office.rig.worker());
    let run = rig
        .start(Step::new(
            "refund",
            r#"{"cents": 12000, "order": 9007199254740993, "note": "\na\r\nb"}"#,
        ))
        .await;
    let request = rig.request().await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&page_of(&request)).await;
    lead.clicks("Edit the details").await;

    for (typed, told) in [
        ("12000", "The edit changes nothing"),
        ("1,200", "must be a plain number"),
        ("100001", "The edited call would be denied"),
    ] {
        lead.fills("cents", typed).await;
        lead.clicks("Save and review").await;
        lead.sees(told).await;
    }
    assert_eq!(rig.ledger().await, ["escalation"]);

    lead.fills("cents", " 8000\n").await;
    lead.clicks("Save and review").await;
    lead.sees("Refund $80.00 to order 9007199254740993").await;
    assert_eq!(lead.reads("del .literal, ins .literal").await, ["12000", "8000"]);
    assert_eq!(rig.bank().starts(), 0);
    lead.clicks("Approve").await;
    lead.sees("The tool ran and finished.").await;

    let outcome = run.outcome().await;
    assert!(matches!(outcome, Outcome::Done(_)));
    assert!(serde_json::to_string(&outcome).unwrap().contains(r#"\"cents\":8000"#), "{outcome:?}");
    let [paid] = &rig.bank().refunds()[..] else { panic!("not one refund") };
    assert_eq!((paid.cents, paid.order), (8000, Some(9_007_199_254_740_993)));
    assert_eq!(paid.note, Some("\na\r\nb".into()));
}

#[tokio::test]
async fn an_edit_below_the_threshold_drops_the_votes_and_still_needs_two() {
    let browser = Browser::start().await;
    let office = Office::new(&policy("tiers = [{ when = 'cents > 50000', quorum = 2 }]")).await;
    let (rig, _worker) = (&office.rig, office.rig.worker());
    let run = rig.start(refund(60_000)).await;
    let request = rig.request().await;
    let (lead, clerk) = (
        office.approver(&browser, "lead", "finance").await,
        office.approver(&browser, "clerk", "finance").await,
    );
    clerk.approves(&request).await;

    lead.opens(&format!("{}/edit", page_of(&request))).await;
    lead.clicks("Edit it all as JSON").await;
    lead.fills("All arguments", r#"{"cents": 100, "order": 81, "note": "goodwill"}"#).await;
    lead.clicks("Save this JSON").await;
    lead.sees("0 of 2 approvals").await;
    lead.sees("After yours, it needs 1 more approval.").await;
    assert!(lead.reads(".claim").await.is_empty(), "an approver's words are not the agent's");
    lead.clicks("Approve").await;
    lead.sees("1 of 2 approvals from finance. Approved by lead.").await;
    assert_eq!(rig.bank().starts(), 0);

    clerk.clicks("Open the new request").await;
    clerk.clicks("Approve").await;
    assert!(matches!(run.outcome().await, Outcome::Done(_)));
    assert_eq!(rig.bank().paid(), [100]);
}

#[tokio::test]
async fn an_edit_into_another_groups_tier_needs_both_groups() {
    let browser = Browser::start().await;
    let office =
        Office::new(&policy("tiers = [{ when = 'cents > 50000', group = 'board' }]")).await;
    let (rig, _worker) = (&office.rig, office.rig.worker());
    rig.start(refund(12_000)).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&format!("{}/edit", page_of(&rig.request().await))).await;
    lead.fills("cents", "60000").await;
    lead.clicks("Save and review").await;
    lead.sees("0 of 2 approvals").await;
    assert_eq!(lead.reads(".seats .badge").await, ["1 missing", "1 missing"]);
}

#[tokio::test]
async fn an_edit_that_is_asked_again_for_new_facts_is_still_shown_as_an_edit() {
    let browser = Browser::start().await;
    let office = Office::new(&policy("")).await;
    let (rig, _worker) = (&office.rig, office.rig.worker());
    rig.start(refund(12_000)).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&format!("{}/edit", page_of(&rig.request().await))).await;
    lead.fills("cents", "8000").await;
    lead.clicks("Save and review").await;
    lead.sees("These were read before the edit").await;
    rig.bank().revise_facts();
    lead.clicks("Approve").await;
    lead.clicks("Open the new request").await;
    lead.sees("Needs approval").await;
    assert_eq!(lead.reads("del .literal, ins .literal").await, ["12000", "8000"]);
    assert_eq!(rig.bank().starts(), 0);
}

#[tokio::test]
async fn only_editable_arguments_have_inputs_and_a_new_reason_takes_a_second_person() {
    let browser = Browser::start().await;
    let policy = payments(
        "editable = ['cents']
        [[tools.pay.rules]]
        condition = 'cents >= 100_000'
        effect = 'escalate'
        message = 'It is $1,000 or more.'",
    );
    let office = Office::new(&policy).await;
    let args = json!({ "account": "DE89", "cents": 20_000, "vendor": "mill" });
    let request = office.payment("chat", args).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&format!("{}/edit", page_of(&request))).await;
    assert_eq!(lead.reads("label span.name").await, ["cents"]);
    assert_eq!(lead.reads("#locked dt").await, ["account", "vendor"]);
    lead.inspects("edit-limited").await;

    lead.fills("cents", "200000").await;
    lead.clicks("Save and review").await;
    lead.sees("The edit by lead brought a new reason, so a second person must approve.").await;
    lead.sees("After yours, it needs 1 more approval.").await;
    lead.clicks("Approve").await;
    lead.sees("You have approved").await;
    let edited = office.read(office.read(request.id).await.replaced_by().unwrap()).await;
    assert_eq!((edited.closed(), &*edited.sentence()), (None, "Pay $2,000.00 to \"mill\""));
    let clerk = office.approver(&browser, "clerk", "finance").await;
    clerk.approves(&edited).await;
    clerk.sees("The agent may go ahead").await;
}
