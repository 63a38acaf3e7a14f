//! Each reason brings its requirement, and an approval lifts only the reasons that it was shown.

use std::time::Duration;

use permitslip_core::{
    AttemptResult, Body, CastVote, Choice, Closed, Door, EditError, Fault, Finding, Proof,
    RequestId, StepError, Vote, VoteTree,
};
use permitslip_gate::{AuthorizeInput, Error};

use crate::forger::Forger;
use crate::harness::*;

const POLICY: &str = r#"
[agents.payer]
tools = ["pay"]

[tools.pay]
approval = { group = "finance", within = "48h" }
counters.calls = { window = "ever" }
rules = [
  { condition = "cents > 50", effect = "escalate", message = "It is large." },
  { condition = "cents > 500", effect = "escalate", message = "It is a contract.", approval = { group = "ops", valid_for = "10m" } },
  { condition = "cents == 333", effect = "escalate", message = "It is odd.", approval.quorum = 2 },
  { condition = "usage.calls > 0 and cents == 77", effect = "escalate", message = "It is not the first." },
]
"#;

fn outside(step: u32, cents: u64) -> AuthorizeInput {
    pay(step, cents).through(Door::Http)
}

async fn missing(harness: &Harness, id: RequestId) -> Vec<String> {
    let active = harness.gate.records().active().await.unwrap();
    let missing = harness.read(id).await.missing(active.authority(), harness.gate.now());
    missing.iter().map(ToString::to_string).collect()
}

async fn not_done(
    harness: &Harness,
    call: permitslip_core::CallId,
    name: &str,
) -> Result<usize, Error> {
    let records = harness.gate.records();
    let salt = records.call(call).await.unwrap().decision().unwrap().plaintext().unwrap().salt;
    let finding = records.finding(call).await.unwrap().unwrap();
    let vote = finding.draft(name, key(name).id(), (salt, "not listed"), harness.gate.now());
    let cast = CastVote { reason: "not listed".into(), signed: vote.sign(&key(name)) };
    harness.gate.vote_not_done(cast).await.map(|missing| missing.len())
}

on_both_stores! {
    async fn every_reason_is_shown_and_every_group_must_approve(harness: POLICY) {
        let id = harness.request(&outside(1, 600)).await;
        let request = harness.read(id).await;
        assert_eq!(request.reasons(), ["It is large.", "It is a contract."]);
        assert_eq!((request.rule().valid_for, request.rule().within), (MINUTE * 10, HOUR * 48));
        for name in ["lead", "clerk"] {
            harness.approve(id, name).await.unwrap();
        }
        assert_eq!(missing(harness, id).await, ["1 approval from the group ops"]);
        harness.approve(id, "on-call").await.unwrap();
        assert_eq!(harness.says(&outside(1, 600)).await, "run");
    }

    async fn a_person_in_two_groups_fills_one_seat_whichever_is_left(harness: POLICY) {
        harness.gate.admin("operator").set_approver(approver("both", &["finance", "ops"], &["both"])).await.unwrap();
        for (step, second) in [(1, "lead"), (2, "on-call")] {
            let id = harness.request(&outside(step, 600)).await;
            assert_eq!(harness.approve(id, "both").await.unwrap().closed(), None);
            assert_eq!(harness.approve(id, second).await.unwrap().closed(), Some(Closed::Approved));
        }
    }

    async fn one_groups_requirements_merge_to_the_highest_quorum(harness: POLICY) {
        assert_eq!(missing(harness, harness.request(&outside(1, 333)).await).await, ["2 approvals from the group finance"]);
    }

    async fn a_groups_member_counts_as_any_approver_too(harness: POLICY.replace(r#"group = "finance", "#, "quorum = 2, ").replace(r#"group = "ops","#, r#"group = "ops", quorum = 1,"#)) {
        let id = harness.request(&outside(1, 600)).await;
        assert_eq!(missing(harness, id).await, ["1 approval from the group ops", "1 approval"]);
        harness.approve(id, "on-call").await.unwrap();
        assert_eq!(harness.approve(id, "lead").await.unwrap().closed(), Some(Closed::Approved));
    }

    async fn a_reason_that_appears_after_the_vote_is_asked_about(harness: POLICY) {
        let first = harness.request(&outside(1, 77)).await;
        harness.approve(first, "lead").await.unwrap();
        harness.start(&outside(2, 1)).await;
        let second = harness.request(&outside(1, 77)).await;
        assert_eq!(harness.read(second).await.reasons(), ["It is large.", "It is not the first."]);
        assert_eq!(harness.read(first).await.closed(), Some(Closed::Void));
    }

    async fn the_hour_voids_no_approval_and_still_denies(harness: POLICY.replace("cents > 500", "hour() == 1") + "deny_when = 'hour() == 2'") {
        harness.skip(MINUTE * 55);
        for step in [1, 2] {
            harness.approve(harness.request(&outside(step, 60)).await, "lead").await.unwrap();
        }
        harness.skip(MINUTE * 10);
        assert_eq!(harness.says(&outside(1, 60)).await, "run");
        let late = harness.request(&outside(3, 10)).await;
        harness.skip(MINUTE * 54);
        harness.approve(late, "on-call").await.unwrap();
        harness.skip(MINUTE * 2);
        assert_eq!(harness.says(&outside(3, 10)).await, "oap.policy_denied");
    }

    async fn an_edit_that_brings_a_new_reason_takes_somebody_besides_its_editor(harness: POLICY.replace("approval.quorum = 2", "name = 'odd'")) {
        let edit = async |step, cents| {
            let id = harness.request(&outside(step, 60)).await;
            let id = harness.gate.amend(id, &format!(r#"{{"cents":{cents}}}"#), "lead").await.unwrap().id;
            (id, harness.approve(id, "lead").await.unwrap().closed())
        };
        assert_eq!(edit(1, 55).await.1, Some(Closed::Approved));
        let (odd, closed) = edit(2, 333).await;
        assert_eq!(closed, None);
        // A further edit does not shake the second person off.
        let again = harness.gate.amend(odd, r#"{"cents":333,"ticket":"t"}"#, "lead").await.unwrap().id;
        assert_eq!(harness.approve(again, "lead").await.unwrap().closed(), None);
        harness.approve(again, "clerk").await.unwrap();
        assert_eq!(harness.says(&outside(2, 60)).await, "run");
    }

    async fn only_editable_arguments_can_be_edited(harness: format!("{POLICY}editable = ['cents']")) {
        let id = harness.request(&outside(1, 60)).await;
        let refused = harness.gate.amend(id, r#"{"cents":55,"ticket":"t"}"#, "lead").await;
        assert!(matches!(refused, Err(Error::Step(StepError::Edit(EditError::NotEditable(_))))));
        harness.gate.amend(id, r#"{"cents":55}"#, "lead").await.unwrap();
    }

    async fn resolving_an_approved_call_as_not_done_takes_what_approving_it_took(harness: POLICY) {
        let id = harness.request(&outside(1, 600)).await;
        for name in ["lead", "on-call"] {
            harness.approve(id, name).await.unwrap();
        }
        let attempt = harness.start(&outside(1, 600)).await;
        assert!(matches!(not_done(harness, attempt.call, "lead").await, Err(Error::Step(StepError::MayStillReport(..)))));
        harness.finish(attempt, AttemptResult::Unknown, "lost").await;
        assert_eq!(harness.says(&outside(1, 600)).await, "unknown");
        let alone = harness.gate.resolve(attempt.call, false, "operator", "").await;
        assert!(matches!(alone, Err(Error::Step(StepError::NeedsVotes(..)))));
        assert!(not_done(harness, attempt.call, "Customer").await.is_err());
        for (name, left) in [("lead", 1), ("clerk", 1), ("on-call", 0)] {
            assert_eq!(not_done(harness, attempt.call, name).await.unwrap(), left);
        }
        assert!(harness.says(&outside(1, 600)).await.contains("nothing happened"));

        let mut forger = Forger::of(harness).await;
        let last = forger.last("vote");
        assert!(matches!(&forger.pages.remove(last).entry.body, Body::Vote(it) if it.vote.request == Finding::id(attempt.call)));
        assert_eq!(harness.audit(&forger.bundle(), &[]).unwrap_err().1, Fault::TooFewVotes { valid: 2, quorum: 2 });
    }

    async fn one_signature_covers_a_tree_of_votes_and_no_other(harness: POLICY) {
        let mut votes = Vec::new();
        for step in 0..8 {
            let request = harness.read(harness.request(&outside(step, 60)).await).await;
            votes.push(request.draft("lead", key("lead").id(), Choice::Approve, "", harness.gate.now()).unwrap());
        }
        let (other, tree) = (votes.pop().unwrap(), VoteTree::new(votes));
        let signed = tree.signed(&Proof::Ed25519(key("lead").sign(&Vote::challenge(tree.ballot()).0)));
        let cast = |signed| harness.gate.vote(CastVote { reason: String::new(), signed });
        assert!(cast(permitslip_core::SignedVote { vote: other, ..signed[0].clone() }).await.is_err());
        for signed in signed {
            assert_eq!(cast(signed).await.unwrap().closed(), Some(Closed::Approved));
        }
    }
}

#[tokio::test]
async fn an_audit_finds_a_permit_that_lacks_a_group() {
    let harness = Harness::open(None, POLICY).await;
    let id = harness.request(&outside(1, 600)).await;
    for name in ["lead", "clerk", "on-call"] {
        harness.approve(id, name).await.unwrap();
    }
    harness.skip(Duration::from_secs(1));
    harness.start(&outside(1, 600)).await;
    let mut forger = Forger::of(&harness).await;
    forger.pages.remove(forger.last("vote"));
    for _ in ["with texts", "without"] {
        let fault = Fault::TooFewVotes { valid: 2, quorum: 2 };
        assert_eq!(harness.audit(&forger.bundle(), &[]), Err((forger.permit().0, fault)));
        forger.pages.iter_mut().for_each(|page| page.detail = None);
    }
}
