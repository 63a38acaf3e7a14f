//! Three approvers and the user, who do what each call's note says and repeat their signals.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::StreamExt;
use permitslip_core::{Approver, CastVote, Choice, Credential, RequestId, SecretKey, StepError};
use permitslip_gate::{Application, ApplicationVote, Error, Request, Result, Voter};
use permitslip_protocol::SIGNAL;
use permitslip_tests::Rig;
use serde_json::json;
use temporalio_client::UntypedSignal;
use temporalio_common::data_converters::{PayloadConverter, RawValue};

use super::Journal;
use crate::checker::APPROVERS;

/// A request that still waits this long after its votes gets the same ones again.
const AGAIN: Duration = Duration::from_secs(3);

/// He is in both groups and makes the edits, so a gate that is too lax takes his first vote for enough.
const FIRST: &str = "bob";

pub struct Approvers<'a> {
    rig: &'a Rig,
    journal: &'a Journal,
    application: Application,
    signed: RefCell<HashMap<(RequestId, &'static str), CastVote>>,
    /// By user: the latest request with a standing approval, and then the latest that was rejected.
    lasting: RefCell<HashMap<Option<String>, [Option<RequestId>; 2]>>,
}

impl<'a> Approvers<'a> {
    pub async fn enrol(rig: &'a Rig, journal: &'a Journal) -> Self {
        let admin = rig.gate.admin("operator");
        for (name, groups) in APPROVERS {
            let credentials = vec![Credential::Ed25519(key(name).public())];
            let groups = groups.iter().map(|&it| it.into()).collect();
            admin.set_approver(Approver { credentials, groups, name: name.into() }).await.unwrap();
        }
        let agents = ["support".into(), "helper".into()];
        let secret = admin.add_application_key("chat", &agents).await.unwrap();
        let (signed, lasting) = Default::default();
        Self { rig, journal, application: rig.gate.application(&secret), signed, lasting }
    }

    /// Never returns.
    pub async fn vote(&self) {
        let polls = futures::stream::repeat(()).then(async |()| {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let pending = self.rig.gate.records().pending(None, 500).await;
            futures::stream::iter(pending.unwrap_or_default())
        });
        let mut seen = HashMap::<_, Instant>::new();
        let due = polls.flatten().filter(|request| {
            let is_due = seen.get(&request.id).is_none_or(|last| last.elapsed() > AGAIN);
            is_due.then(|| seen.insert(request.id, Instant::now()));
            std::future::ready(is_due)
        });
        // A request may close first, and the store may be down.
        due.for_each_concurrent(None, async |request| _ = self.decide(&request).await).await;
    }

    async fn decide(&self, request: &Request) -> Result<()> {
        let shown = request.shown.as_ref().unwrap();
        let (args, user) = (shown.args.value(), &shown.caller.user);
        let (order, wish) = (&args["order"], &args["note"]["vote"]);
        if wish == "ignore" || ((wish == "edit" || wish == "raise") && self.edit(request).await?) {
            return Ok(());
        }
        if wish == "end" {
            self.end_lasting(user).await?;
        }
        let choice = if wish == "reject" { Choice::Reject } else { Choice::Approve };
        let stands = args["note"]["stands_ms"].as_u64().map(Duration::from_millis);
        if stands.is_some() || choice == Choice::Reject {
            let mut lasting = self.lasting.borrow_mut();
            lasting.entry(user.clone()).or_default()[usize::from(stands.is_none())] =
                Some(request.id);
        }
        for approver in voters(request) {
            let vote = self.sign(request, approver, choice, stands)?;
            // A signal acknowledges nothing.
            if wish == "signal" {
                self.signal(request, &vote, "votes sent only as signals").await;
            } else {
                self.rig.gate.vote(vote.clone()).await?;
                self.journal.acknowledged(order, &vote);
            }
            // Most votes reach their workflow through the outbox alone.
            if wish == "signal" || order.as_u64().unwrap() % 4 == 0 {
                self.signal(request, &vote, "signals repeated").await;
            }
        }
        if request.rule().needs_user() {
            let voter = Voter::User(user.clone().unwrap());
            let vote = ApplicationVote::new(request.id, request.digest(), voter, choice);
            self.application.vote(&vote).await?;
        }
        Ok(())
    }

    /// Lowers the amount, and for `raise` also brings a new reason. Says whether the edit was made.
    async fn edit(&self, request: &Request) -> Result<bool> {
        let mut args = request.shown.as_ref().unwrap().args.value().clone();
        if args["note"]["vote"] == "raise" {
            args["note"]["urgent"] = json!(true);
        }
        (args["cents"], args["note"]["vote"]) = (json!(4321), json!("approve"));
        self.journal.note(json!({ "edit": args }));
        match self.rig.gate.amend(request.id, &args.to_string(), FIRST).await {
            // An edit past the user's cap is denied, and leaves the request waiting for votes.
            Err(Error::Step(StepError::EditDenied(_))) => return Ok(false),
            edited => edited?,
        };
        self.journal.tally("requests edited");
        Ok(true)
    }

    /// The standing approval ends first, since it would cover the call that was rejected.
    async fn end_lasting(&self, user: &Option<String>) -> Result<()> {
        let lasting = self.lasting.borrow().get(user).copied().unwrap_or_default();
        for request in lasting.into_iter().flatten() {
            self.rig.gate.revoke(request, FIRST).await?;
        }
        Ok(())
    }

    fn sign(
        &self,
        request: &Request,
        approver: &'static str,
        choice: Choice,
        stands: Option<Duration>,
    ) -> Result<CastVote> {
        let key = key(approver);
        let mut vote = request.draft(approver, key.id(), choice, "", self.rig.gate.now())?;
        vote.standing = stands.map(|lasts| request.choose_standing(lasts).unwrap());
        let vote = CastVote { reason: String::new(), signed: vote.sign(&key) };
        Ok(self.signed.borrow_mut().entry((request.id, approver)).or_insert(vote).clone())
    }

    async fn signal(&self, request: &Request, vote: &CastVote, what: &str) {
        let value = RawValue::from_value(vote, &PayloadConverter::default());
        let workflow = self.rig.approval(request).handle;
        if workflow.signal(UntypedSignal::new(SIGNAL), value, Default::default()).await.is_ok() {
            self.journal.tally(what);
        }
    }
}

/// As few as the request's rule asks for.
fn voters(request: &Request) -> Vec<&'static str> {
    let seats = request.rule().seats();
    let asks = |group, people| {
        seats.iter().any(|it| it.group.as_deref() == Some(group) && it.quorum >= people)
    };
    let is_legal = asks("legal", 1);
    let is_second = asks("finance", 2) || !(is_legal || request.rule().editors.is_empty());
    let all = [(true, FIRST), (is_second, "ann"), (is_legal, "cy")];
    all.into_iter().filter_map(|(votes, name)| votes.then_some(name)).collect()
}

fn key(approver: &str) -> SecretKey {
    SecretKey::from_seed(&[approver.as_bytes()[0]; 32])
}
