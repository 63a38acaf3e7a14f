//! The course of each call: its request, its votes, its permits and its end.

use std::collections::HashMap;
use std::io::{self, Read, Seek, Write};

use super::once::Once;
use super::replay::Replay;
use crate::{
    ApprovalRule, Authority, Body, CallId, Caller, Choice, Closed, Fate, Fault, Grant, Poll,
    RequestId, SignedVote, Status, Subject, Time,
};

pub(super) struct Calls<S> {
    open: HashMap<CallId, Open>,
    once: Once<S>,
}

/// A call that may still get a permit.
#[derive(Default)]
struct Open {
    attempts: u32,
    redeemed: u32,
    /// Since an approver's edit, the rule that the call was under before it.
    floor: Option<Box<ApprovalRule>>,
    request: Option<Box<Request>>,
}

struct Request {
    id: RequestId,
    subject: Subject,
    /// Nobody, if the caller was erased.
    caller: Caller,
    rule: ApprovalRule,
    widens: Option<Time>,
    deadline: Time,
    votes: Vec<SignedVote>,
    closed: Option<Closed>,
}

impl<S: Read + Write + Seek> Calls<S> {
    pub fn new(scratch: S) -> Self {
        Self { open: HashMap::new(), once: Once::new(scratch) }
    }

    pub fn follow(&mut self, replay: &Replay, authority: &Authority) -> Result<(), Fault> {
        let entry = &replay.entry;
        let Some(id) = entry.body.call() else { return Ok(()) };
        let mut call = self.open.remove(&id).unwrap_or_default();
        let is_first = call.attempts == 0;
        let ended = call.follow(replay, authority)?;
        if is_first && (ended || call.attempts > 0) {
            self.once.note(id, entry.index, !ended);
        }
        // A late report finds its call ended, and must not open it again.
        if !ended && (call.attempts > 0 || call.request.is_some()) {
            self.open.insert(id, call);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.once.flush()
    }

    pub fn first_permit_after_end(self) -> io::Result<Option<u64>> {
        self.once.first_repeat()
    }
}

impl Open {
    /// Takes in an entry, and says whether it ends the call.
    fn follow(&mut self, replay: &Replay, authority: &Authority) -> Result<bool, Fault> {
        let now = replay.entry.time;
        match &replay.entry.body {
            Body::Permit(grant) => self.permit(grant, replay, authority)?,
            Body::Escalation { deadline, decision, request, rule }
            | Body::Amendment { deadline, decision, request, rule, .. } => {
                if let Body::Amendment { actor, replaces, .. } = &replay.entry.body {
                    let old = self.request(*replaces)?;
                    old.poll(authority, now).admits(actor)?;
                    self.floor = Some(old.rule.clone().into());
                }
                self.check_floor(replay)?;
                self.request = Some(Box::new(Request {
                    id: *request,
                    subject: decision.subject.clone(),
                    caller: replay.disclosure().map_or(Caller::agent(""), |it| it.caller.clone()),
                    rule: rule.clone(),
                    widens: rule.widens(now),
                    deadline: *deadline,
                    votes: Vec::new(),
                    closed: None,
                }));
            }
            Body::Vote(signed) => {
                let request = self.request(signed.vote.request)?;
                if request.closed.is_some() || now >= request.deadline {
                    return Err(Fault::NoRequest);
                }
                request.poll(authority, now).check(signed)?;
                request.votes.push(signed.clone());
                return Ok(signed.vote.verdict == Choice::Reject);
            }
            Body::Closure { request, state: state @ (Closed::Approved | Closed::Void), .. } => {
                if let Ok(request) = self.request(*request) {
                    request.closed = Some(*state);
                }
            }
            Body::Denial(decided) => return Ok(decided.code != "permitslip.token_invalid"),
            Body::Outcome { fate, .. } => {
                return Ok(!matches!(fate, Fate::NoEffect | Fate::Unknown));
            }
            Body::Redemption { attempt, .. } => {
                if std::mem::replace(&mut self.redeemed, *attempt) >= *attempt
                    || *attempt != self.attempts
                {
                    return Err(Fault::PermitAfterEnd);
                }
            }
            Body::Closure { .. } | Body::Repeat { .. } => return Ok(true),
            Body::Settlement { .. } | Body::Resolution { .. } => return Ok(true),
            Body::Erasure { .. } | Body::Change(_) => {}
        }
        Ok(false)
    }

    fn permit(
        &mut self,
        grant: &Grant,
        replay: &Replay,
        authority: &Authority,
    ) -> Result<(), Fault> {
        let (decided, now) = (&grant.decision, replay.entry.time);
        self.attempts += 1;
        if grant.approved_for.attempt != self.attempts {
            return Err(Fault::PermitAfterEnd);
        }
        if authority.is_frozen(&decided.subject.tool) {
            return Err(Fault::Forbidden("the tool was frozen"));
        }
        self.check_floor(replay)?;
        let policy =
            replay.policy.as_deref().ok_or(Fault::Forbidden("no policy named the tool"))?;
        if grant.not_enforced {
            let observed = policy.observed() && self.floor.is_none();
            return if observed { Ok(()) } else { Err(Fault::Forbidden("the tool was enforced")) };
        }
        if decided.passport.is_none_or(|it| it.status != Status::Active) {
            return Err(Fault::Forbidden("the agent had no active passport"));
        }
        let approval = match (decided.code.as_str(), &grant.approval) {
            ("oap.allowed", None) if self.floor.is_none() => return Ok(()),
            ("oap.approval_required", Some(approval)) => approval,
            _ => return Err(Fault::Forbidden("the call was neither allowed nor approved")),
        };
        let request = self.request(approval.request)?;
        let least = policy.approval().unwrap_or(&request.rule);
        let rule = replay.decide()?.unwrap_or_else(|| request.rule.stricter(least));
        let poll = Poll { subject: &decided.subject, rule: &rule, ..request.poll(authority, now) };
        let named = request.votes.iter().filter(|it| approval.votes.contains(&it.vote.digest()));
        let named: Vec<_> = named.cloned().collect();
        if poll.quorum(&named).is_none() {
            return Err(Fault::TooFewVotes {
                valid: poll.approvals(&named).len(),
                quorum: rule.quorum,
            });
        }
        match request.closed {
            Some(Closed::Approved) if now < request.deadline + request.rule.valid_for => Ok(()),
            _ => Err(Fault::Forbidden("its approval was void or had expired")),
        }
    }

    /// An edit must be decided under the rule that it was made under.
    fn check_floor(&self, replay: &Replay) -> Result<(), Fault> {
        let floor =
            replay.disclosure().map(|it| it.reading.edited.as_ref().map(|edit| &edit.floor));
        if floor.is_none_or(|floor| floor == self.floor.as_deref()) {
            return Ok(());
        }
        Err(Fault::OtherDecision("needs the edit that the ledger records".into()))
    }

    fn request(&mut self, id: RequestId) -> Result<&mut Request, Fault> {
        self.request.as_deref_mut().filter(|request| request.id == id).ok_or(Fault::NoRequest)
    }
}

impl Request {
    fn poll<'a>(&'a self, authority: &'a Authority, now: Time) -> Poll<'a> {
        let Self { id, subject, caller, rule, widens, .. } = self;
        let widened = widens.is_some_and(|time| time <= now);
        Poll { request: *id, subject, caller, rule, authority, widened }
    }
}
