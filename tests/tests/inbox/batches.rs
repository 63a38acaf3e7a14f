//! The calls of one session and tool as one table, with one signature.

use permitslip_core::Closed;
use serde_json::json;

use crate::browser::Browser;
use crate::office::{Office, page_of, payments};

const NEW_VENDOR: &str = "[[tools.pay.rules]]
    condition = 'vendor == \"newcomer\"'
    effect = 'escalate'
    message = 'Nobody has paid this vendor before.'";

#[tokio::test]
async fn a_batch_is_one_entry_with_totals_and_its_unusual_rows_first_and_is_decided_either_way() {
    let browser = Browser::start().await;
    let office = Office::new(&payments(NEW_VENDOR)).await;
    let mut requests = Vec::new();
    let vendors = ["mill", "forge", "quarry", "dairy", "dairy", "newcomer", "<b>\u{202e}press"];
    for (vendor, cents) in vendors.into_iter().zip([100, 200, 300, 400, 400, 500, 600]) {
        let args = json!({ "cents": cents * 100, "currency": "USD", "fee": 0.1, "vendor": vendor });
        requests.push(office.payment("payout", args).await);
    }
    let apart = office.payment("chat", json!({ "cents": 90_000, "vendor": "mill" })).await;
    let lead = office.approver(&browser, "lead", "finance").await;
    assert_eq!(lead.reads(".rows b").await, ["7 calls of pay", "Pay $900.00 to \"mill\""]);
    lead.sees("8 requests").await;
    lead.inspects("inbox-batch").await;

    lead.clicks("7 calls of pay").await;
    lead.sees("4 calls are unusual.").await;
    assert_eq!(lead.reads("#totals dd").await, ["250,000", "0.7"]);
    assert_eq!(lead.reads("#shared dt").await, ["currency", "fee"]);
    assert_eq!(lead.reads("#shared li").await[0], "It is $100 or more.");
    assert_eq!(lead.reads("thead th").await, ["Call", "cents", "vendor"]);
    let repeated = "Another call here has the very same details.";
    assert_eq!(
        lead.reads(".warning").await,
        [
            "Nobody has paid this vendor before.",
            repeated,
            repeated,
            "This call holds hidden characters."
        ]
    );
    assert!(lead.reads("tbody a").await[3].contains(r"<b>\u202epress"));
    lead.clicks("Approve the 0 ticked").await;
    lead.sees("Tick at least one call.").await;
    lead.does("tick", "Tick the 3 usual").await;
    lead.inspects("batch").await;
    lead.clicks("Approve the 3 ticked").await;
    lead.sees("Your votes on 3 requests are recorded.").await;

    lead.opens(&format!("{}/batch", page_of(&requests[0]))).await;
    lead.does("tick", "Tick all 4").await;
    lead.clicks("Reject…").await;
    lead.fills("Reason", "Check these by hand").await;
    lead.clicks("Reject the 4 ticked").await;
    lead.sees("Your votes on 4 requests are recorded.").await;
    for (position, request) in requests.iter().enumerate() {
        let expected = if position < 3 { Closed::Approved } else { Closed::Rejected };
        assert_eq!(office.read(request.id).await.closed(), Some(expected));
    }
    assert_eq!(office.read(apart.id).await.closed(), None);
}

#[tokio::test]
async fn one_signature_approves_500_calls_and_names_the_one_that_it_missed() {
    let browser = Browser::start().await;
    let office = Office::new(&payments("")).await;
    let mut requests = Vec::new();
    for number in 0..501 {
        let args = json!({ "cents": 10_000, "vendor": format!("vendor {number}") });
        requests.push(office.payment("payout", args).await);
    }
    let lead = office.approver(&browser, "lead", "finance").await;
    lead.clicks("501 calls of pay").await;
    lead.sees("More may wait after these.").await;
    assert_eq!(lead.reads("#totals dd").await, ["5,000,000"]);
    lead.does("tick", "Tick all 500").await;
    office.rig.kit.reject(&requests[300], "").await.unwrap();
    let before = lead.does("signatures", ()).await.as_u64().unwrap();
    lead.clicks("Approve the 500 ticked").await;
    lead.sees("Your approval of the ticked calls is recorded.").await;
    lead.sees("Your vote did not count on Pay $100.00 to \"vendor 300\"").await;
    assert_eq!(lead.does("signatures", ()).await, before + 1);
    assert_eq!(lead.reads(".rows b").await, ["Pay $100.00 to \"vendor 500\""]);
    let mut approved = 0;
    for request in &requests {
        approved += usize::from(office.read(request.id).await.closed() == Some(Closed::Approved));
    }
    assert_eq!(approved, 499);
}
