//! Tiers, redaction, and an approver's edit of the arguments.

use permitslip_core::{AttemptResult, Closed, Outcome, StepError};
use permitslip_gate::{AuthorizeInput, Authorized, Error};
use permitslip_protocol::{Advanced, Event};

use crate::harness::*;

const TIERS: &str = r#"
summary = "Pay ${cents / 100:.2} for {caller.user}"
approval.group = "finance"
tiers = [{ when = "cents > 500", quorum = 2 }, { when = "cents > 800", group = "ops" }]
"#;

on_both_stores! {
    async fn every_tier_that_holds_must_be_met(harness: policy_with(TIERS)) {
        for (cents, groups, people) in [(500, 1, 1), (501, 1, 2), (801, 2, 4)] {
            let request = harness.read(harness.request(&pay(cents, cents.into())).await).await;
            assert_eq!((request.rule().requirements().len(), request.rule().people()), (groups, people));
            assert_eq!(request.sentence(), format!(r#"Pay ${}.{:02} for "customer""#, cents / 100, cents % 100));
        }
    }

    async fn an_edit_below_the_threshold_still_needs_two_new_votes(harness: policy_with(TIERS)) {
        let old = harness.request(&pay(1, 600)).await;
        harness.approve(old, "clerk").await.unwrap();
        let new = harness.gate.amend(old, r#"{"cents": 10}"#, "lead").await.unwrap();
        assert_eq!((new.replaces, harness.read(old).await.replaced_by()), (Some(old), Some(new.id)));
        assert_eq!(harness.advance(old, Event::Timer).await, Advanced::Void);
        assert_eq!(harness.request(&pay(1, 600)).await, new.id);

        assert_eq!(harness.approve(new.id, "lead").await.unwrap().closed(), None);
        assert_eq!(harness.says(&pay(1, 600)).await, "escalated");
        harness.approve(new.id, "clerk").await.unwrap();
        let permit = harness.permit(&with_token(&pay(1, 600), &harness.token(new.id).await)).await;
        assert_eq!(permit.args().cents, 10);
        let done = Outcome::done(Ok("1".into()), Some(r#"{"cents":10}"#.into()));
        assert_eq!(harness.gate.finish(permit.attempt(), AttemptResult::Done("1".into())).await.unwrap(), Some(done));
        assert_eq!(harness.says(&pay(1, 600)).await, "done 1");
    }

    async fn an_edit_upwards_takes_the_stricter_rule(harness: policy_with(TIERS)) {
        let new = harness.gate.amend(harness.request(&pay(1, 60)).await, r#"{"cents": 850}"#, "lead").await.unwrap();
        let needs: Vec<_> = new.rule().seats().iter().map(ToString::to_string).collect();
        assert_eq!(needs, ["2 approvals from the group finance", "2 approvals from the group ops"]);
        let back = harness.gate.amend(new.id, r#"{"cents": 60}"#, "on-call").await.unwrap();
        assert_eq!(back.rule(), new.rule());
    }

    async fn an_edit_that_is_denied_or_not_allowed_leaves_the_request_waiting(harness: policy_with(TIERS)) {
        let request = harness.request(&pay(1, 60)).await;
        let amend = |args, editor| harness.gate.amend(request, args, editor);
        assert!(matches!(amend(r#"{"cents": 901}"#, "lead").await, Err(Error::Step(StepError::EditDenied(_)))));
        assert!(matches!(amend(r#"{"cents": 61}"#, "on-call").await, Err(Error::Step(StepError::Vote(_)))));
        assert!(matches!(amend(r#"{"cents": 61, "cents": 1}"#, "lead").await, Err(Error::Step(StepError::Edit(_)))));
        assert_eq!(harness.approve(request, "lead").await.unwrap().closed(), Some(Closed::Approved));
        assert!(matches!(amend(r#"{"cents": 61}"#, "lead").await, Err(Error::Step(StepError::Closed(_)))));
    }

    async fn an_edited_call_needs_approval_under_any_later_policy(harness: POLICY) {
        harness.gate.amend(harness.request(&pay(1, 60)).await, r#"{"cents": 10}"#, "lead").await.unwrap();
        harness.apply(&POLICY.replace("50", "500")).await;
        let ask = harness.approved(&pay(1, 60)).await;
        assert_eq!(harness.permit(&ask).await.args().cents, 10);
    }

    async fn an_edit_that_does_not_fit_the_tool_never_runs(harness: POLICY) {
        let edit = r#"{"cents": 10, "ticket": 5}"#;
        harness.gate.amend(harness.request(&pay(1, 60)).await, edit, "lead").await.unwrap();
        assert_eq!(harness.says(&pay(1, 60)).await, "oap.invalid_context");
    }

    async fn the_approver_sees_and_the_tool_gets_the_redacted_arguments(harness: policy_with("redact = ['ticket']")) {
        let ask = AuthorizeInput::new(run("a"), "1", "pay", r#"{"cents": 60, "ticket": "secret"}"#, customer());
        let request = harness.read(harness.request(&ask).await).await;
        let shown = request.shown.unwrap();
        assert!(!shown.args.text().contains("secret") && request.decision.subject.asked_hash.is_some());
        let Authorized::Run(permit) = harness.ask(&harness.approved(&ask).await).await else { panic!() };
        assert_eq!(permit.canonical_args(), &shown.args);
    }
}
