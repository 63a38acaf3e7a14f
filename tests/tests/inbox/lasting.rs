//! Standing approvals, and rejections that hold.

use std::time::Duration;

use permitslip_gate::Authorized;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::office::{Office, page_of, payments};

fn to_mill(cents: u64) -> Value {
    json!({ "cents": cents, "memo": "flour", "vendor": "mill" })
}

#[tokio::test]
async fn a_standing_approval_shows_its_scope_and_what_it_let_through_and_ends_at_once() {
    let browser = Browser::start().await;
    let offer = "approval.standing = { same = ['args.vendor'], up_to = '8h', calls = 50 }";
    let office = Office::new(&payments(offer)).await;
    let request = office.payment("chat", to_mill(50_000)).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&page_of(&request)).await;
    lead.clicks("Approve later calls too…").await;
    let scope = [
        "pay by payer",
        "for buyer",
        "in this session, under this policy",
        "args.vendor is \"mill\"",
        "args.cents is from 0 to 50000",
        "memo",
        "It is $100 or more.",
    ];
    assert_eq!(lead.reads(".scope p").await, scope);
    assert_eq!(lead.reads("[name=lasts] option").await, ["15 minutes", "1 hour", "8 hours"]);
    lead.chooses("For how long", "1 hour").await;
    lead.inspects("request-offer").await;
    lead.clicks("Approve this and later calls").await;
    lead.sees("lead approved with a passkey, and chose a standing approval of 1 hour").await;
    let chosen = office.read(request.id).await.votes()[0].vote.standing;
    assert_eq!(chosen.unwrap().lasts, Duration::from_hours(1));

    assert!(matches!(office.pay("chat", to_mill(30_000)).await, Authorized::Run(_)));
    let larger = office.payment("chat", to_mill(60_000)).await;
    lead.approves(&larger).await;
    assert!(office.read(larger.id).await.votes()[0].vote.standing.is_none());
    let outsider = office.approver(&browser, "on-call", "ops").await;
    outsider.clicks("Standing").await;
    outsider.sees("None is in force").await;

    lead.clicks("Standing").await;
    lead.sees("It has let 1 call through.").await;
    lead.inspects("standing").await;
    lead.clicks("Pay $300.00 to \"mill\"").await;
    lead.sees("payer was permitted to run pay by a standing approval").await;
    lead.clicks("a standing approval").await;
    lead.sees("It has let 1 call through.").await;
    lead.clicks("Standing").await;
    lead.sees("Standing approvals").await;
    lead.clicks("End it now").await;
    lead.sees("It was ended by lead.").await;
    lead.sees("lead ended the standing approval").await;
    office.payment("chat", to_mill(20_000)).await;
}

#[tokio::test]
async fn a_later_request_shows_the_sessions_rejection_which_can_be_taken_back() {
    let browser = Browser::start().await;
    let office = Office::new(&payments("")).await;
    let request = office.payment("chat", to_mill(50_000)).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.opens(&page_of(&request)).await;
    assert!(lead.reads("#offer").await.is_empty());
    lead.clicks("Reject…").await;
    lead.fills("Reason", "The <b>flour</b> never came").await;
    lead.clicks("Reject this call").await;
    lead.sees("the same call in this session is refused and nobody is asked").await;
    lead.inspects("request-rejected").await;
    assert!(matches!(office.pay("chat", to_mill(50_000)).await, Authorized::Ended(_)));

    lead.opens(&page_of(&office.payment("another", to_mill(49_900)).await)).await;
    assert!(lead.reads(".rejected").await.is_empty());
    lead.opens(&page_of(&office.payment("chat", to_mill(49_900)).await)).await;
    assert_eq!(lead.reads(".rejected q").await, ["The <b>flour</b> never came"]);
    lead.inspects("request-after-rejection").await;
    lead.clicks("Pay $500.00 to \"mill\"").await;
    lead.clicks("Take the rejection back").await;
    lead.sees("lead took the rejection back").await;
    assert!(lead.reads("#actions form").await.is_empty());
    office.payment("chat", to_mill(50_000)).await;
}
