//! An application shows requests and passes on votes: its user's, or an approver's.

use permitslip_core::{
    AttemptResult, Caller, Choice, Closed, Door, RequestId, StepError, VoteError,
};
use permitslip_gate::{Application, ApplicationVote, AuthorizeInput, Erase, Error, Texts, Voter};

use crate::harness::*;

fn confirming() -> String {
    policy_with("approval.by = 'user'\ntiers = [{ when = 'cents > 500', group = 'finance' }]")
}

fn outside(step: u32, cents: u64) -> AuthorizeInput {
    pay(step, cents).through(Door::Http)
}

fn user() -> Voter {
    Voter::User("customer".into())
}

async fn application(harness: &Harness, agent: &str) -> Application {
    let secret = harness.gate.admin("operator").add_application_key(agent, &[agent.into()]).await;
    harness.gate.application(&secret.unwrap())
}

async fn approve(shop: &Application, id: RequestId, voter: Voter) -> Result<Option<Closed>, Error> {
    let vote = ApplicationVote::new(id, shop.request(id).await?.digest(), voter, Choice::Approve);
    shop.vote(&vote).await.map(|request| request.closed())
}

fn cause<T: std::fmt::Debug>(result: Result<T, Error>) -> VoteError {
    match result {
        Err(Error::Step(StepError::Vote(cause))) => cause,
        other => panic!("{other:?}"),
    }
}

on_both_stores! {
    async fn the_user_alone_confirms_and_the_ledger_keeps_no_name(harness: confirming()) {
        let (shop, id) = (application(harness, "payer").await, harness.request(&outside(1, 60)).await);
        assert_eq!(cause(harness.approve(id, "lead").await), VoteError::NotTheUser);
        assert_eq!(cause(approve(&shop, id, Voter::User("stranger".into())).await), VoteError::NotTheUser);
        for _ in ["first", "again"] {
            assert_eq!(approve(&shop, id, user()).await.unwrap(), Some(Closed::Approved));
        }
        harness.finish(harness.start(&outside(1, 60)).await, AttemptResult::Done, "1").await;
        harness.gate.admin("operator").erase(&Erase::User("customer".into())).await.unwrap();
        let bundle = harness.export(Texts::Included).await;
        assert!(!bundle.concat().contains("customer"));
        let unproved = harness.audit(&bundle, &[]).unwrap().not_proved();
        assert!(unproved.contains(&"Votes that rest on an application's word for who cast them: 1.".into()));
    }

    async fn a_call_that_names_no_user_cannot_be_confirmed(harness: confirming()) {
        let ask = AuthorizeInput::new(run("a"), "1", "pay", r#"{"cents":60}"#, Caller::agent("payer"));
        assert_eq!(harness.says(&ask).await, "oap.invalid_context");
    }

    async fn the_user_fills_no_groups_seat(harness: confirming() + "approval.self_approval = true") {
        let (shop, id) = (application(harness, "payer").await, harness.request(&outside(1, 600)).await);
        assert_eq!(approve(&shop, id, user()).await.unwrap(), None);
        assert_eq!(harness.approve(id, "Customer").await.unwrap().closed(), None);
        assert_eq!(approve(&shop, id, Voter::Approver("lead".into())).await.unwrap(), Some(Closed::Approved));
        assert_eq!(harness.says(&outside(1, 600)).await, "run");
    }

    async fn the_user_cannot_confirm_what_approvers_must(harness: POLICY) {
        let (shop, id) = (application(harness, "payer").await, harness.request(&outside(1, 60)).await);
        assert_eq!(cause(approve(&shop, id, user()).await), VoteError::OwnCall("customer".into()));
        assert_eq!(cause(approve(&shop, id, Voter::Approver("nobody".into())).await), VoteError::NoApprover("nobody".into()));
    }

    async fn own_key_refuses_an_applications_word(harness: confirming() + "approval.own_key = true") {
        let (shop, id) = (application(harness, "payer").await, harness.request(&outside(1, 60)).await);
        assert_eq!(cause(approve(&shop, id, user()).await), VoteError::NotOwnKey);
        assert_eq!(harness.approve(id, "Customer").await.unwrap().closed(), Some(Closed::Approved));
        assert_eq!(harness.says(&outside(1, 60)).await, "run");
        harness.audit(&harness.export(Texts::Withheld).await, &[]).unwrap();
    }

    async fn a_vote_is_over_what_was_shown(harness: confirming()) {
        let shop = application(harness, "payer").await;
        let (one, other) = (harness.request(&outside(1, 60)).await, harness.request(&outside(2, 61)).await);
        let vote = ApplicationVote::new(other, shop.request(one).await.unwrap().digest(), user(), Choice::Approve);
        assert_eq!(cause(shop.vote(&vote).await), VoteError::OtherRequest);
    }

    async fn an_application_sees_only_its_agents_and_an_agents_key_is_no_applications(harness: confirming() + "[agents.other]\ntools = ['pay']") {
        let (shop, other) = (application(harness, "payer").await, application(harness, "other").await);
        let (one, two) = (harness.request(&outside(1, 60)).await, harness.request(&outside(2, 61)).await);
        let ids = async |app: &Application, user, after| app.pending(user, after, 9).await.unwrap().iter().map(|it| it.id).collect::<Vec<_>>();
        assert_eq!((ids(&shop, Some("customer"), None).await, ids(&shop, None, Some(one)).await), (vec![one, two], vec![two]));
        assert_eq!((ids(&shop, Some("stranger"), None).await, ids(&other, None, None).await), (vec![], vec![]));
        assert!(matches!(approve(&other, one, user()).await, Err(Error::NotFound { .. })));

        let admin = harness.gate.admin("operator");
        let agents = admin.add_api_key("agents", &["payer".into()]).await.unwrap();
        assert!(matches!(approve(&harness.gate.application(&agents), one, user()).await, Err(Error::Access(_))));
        let secret = admin.add_application_key("second", &["payer".into()]).await.unwrap();
        assert!(harness.gate.records().active().await.unwrap().api_key(&secret).is_none());
    }

    async fn revoking_its_key_voids_the_votes_that_it_passed_on(harness: confirming()) {
        let (shop, id) = (application(harness, "payer").await, harness.request(&outside(1, 60)).await);
        approve(&shop, id, user()).await.unwrap();
        harness.gate.admin("operator").revoke_api_key("payer").await.unwrap();
        assert_ne!(harness.request(&outside(1, 60)).await, id);
    }
}
