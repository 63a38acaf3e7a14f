//! The course of each call: its request, its votes, its permits and its end.

use std::collections::HashMap;
use std::io::{Read, Seek, Write};

use permitslip_core::{
    ApprovalRule, AttemptStatus, Authority, Body, CallId, Caller, Choice, Closed, Decided, Fault,
    Finding, Grant, Passport, RecordedVote, Refusal, RequestId, Status, Subject, VoteCounter,
    VoteError,
};

use crate::counters::Increment;
use crate::findings::Findings;
use crate::rejections::Rejections;
use crate::replay::Replay;
use crate::requests::{Request, Shown};
use crate::scratch::Scratch;
use crate::standings::Standings;

#[derive(Default)]
pub(crate) struct Calls {
    open: HashMap<CallId, OpenCall>,
    /// How many permits were given while an earlier attempt had not reported.
    pub repeated: u64,
    /// None in the proof of one call, which holds no other call's request.
    standings: Option<Standings>,
    findings: Findings,
    /// Whether an engine after the first has decided.
    is_upgraded: bool,
    rejections: Rejections,
}

/// A call that may still get a permit.
#[derive(Default)]
struct OpenCall {
    attempts: u32,
    unreported: u32,
    redeemed: u32,
    /// Whether its first permit left another attempt open beside one that has not reported.
    may_repeat: bool,
    /// Whether any of its permits said to keep only the hash of the result.
    discards_result: bool,
    /// Since an approver's edit, the rule that the call must at least meet. There are several
    /// candidates if the policy has changed, and the texts that say which it is are missing.
    floors: Vec<ApprovalRule>,
    request: Option<Box<Request>>,
}

impl Calls {
    /// For a whole ledger. The default is for the proof of one call.
    pub(crate) fn of_ledger() -> Self {
        Self { standings: Some(Standings::default()), ..Self::default() }
    }

    pub(crate) fn follow<S: Read + Write + Seek>(
        &mut self,
        replay: &Replay,
        authority: &Authority,
        scratch: &mut Scratch<S>,
    ) -> Result<(), Fault> {
        let entry = &replay.entry;
        if let Body::Erasure { calls, .. } = &entry.body {
            let abandoned = calls.iter().filter(|id| self.open.remove(id).is_some());
            abandoned.for_each(|&id| Increment::of_call(id, false).record(entry.index, scratch));
        }
        let Some(id) = entry.body.call() else { return Ok(()) };
        if let Body::Vote(signed) = &entry.body
            && signed.vote.request == Finding::id(id)
        {
            // The proof of one call lacks the rule of a standing approval.
            let fits =
                self.findings.count(signed, entry.index, authority)? || self.standings.is_none();
            return if fits { Ok(()) } else { Err(Fault::NoRequest) };
        }
        let mut call = self.open.remove(&id).unwrap_or_default();
        let is_first = call.attempts == 0;
        self.repeated += u64::from(matches!(entry.body, Body::Permit(_)) && call.unreported > 0);
        let ended = call.follow(replay, authority)?;
        self.follow_lasting(id, call.request.as_deref(), replay, authority)?;
        if is_first && (ended || call.attempts > 0) {
            Increment::of_call(id, !ended).record(entry.index, scratch);
        }
        // A late report finds its call ended, and must not open it again.
        if !ended && (call.attempts > 0 || call.request.is_some()) {
            self.open.insert(id, call);
        }
        Ok(())
    }

    /// Follows the answers that outlast a request. `request` is the call's latest.
    fn follow_lasting(
        &mut self,
        id: CallId,
        request: Option<&Request>,
        replay: &Replay,
        authority: &Authority,
    ) -> Result<(), Fault> {
        let body = &replay.entry.body;
        if let Some(standings) = &mut self.standings {
            standings.follow(replay, request, authority)?;
        }
        if let Body::Permit(grant) = body {
            let approved = grant.approval.as_ref().and_then(|it| match it.standing {
                Some(_) => self.standings.as_ref()?.request(it.request),
                None => request,
            });
            self.findings.start(id, replay, approved.map(|it| &it.rule));
        }
        // Under engine 1 no rejection held, and resolving took no votes.
        self.is_upgraded |= body.decision().is_some_and(|it| it.engine > 1);
        if self.is_upgraded {
            self.rejections.follow(replay, request)?;
        }
        let ended = self.findings.end(id, body, authority);
        if self.is_upgraded { ended } else { Ok(()) }
    }
}

impl OpenCall {
    /// Takes in an entry, and says whether it ends the call.
    fn follow(&mut self, replay: &Replay, authority: &Authority) -> Result<bool, Fault> {
        let (index, now) = (replay.entry.index, replay.entry.time);
        match &replay.entry.body {
            Body::Permit(grant) => {
                let binding = replay.policy.as_deref().and_then(|policy| policy.binding());
                if binding.is_some_and(|it| it.discard_result != grant.discard_result) {
                    return Err(Fault::OtherDecision("differs in `discard_result`".into()));
                }
                self.discards_result |= grant.discard_result;
                self.permit(grant, replay, authority)?;
            }
            Body::Outcome { discarded: true, .. } if self.attempts > 0 && !self.discards_result => {
                return Err(Fault::OtherDecision(
                    "keeps the result that this entry discards".into(),
                ));
            }
            Body::Escalation { deadline, decision, request, rule }
            | Body::Amendment { deadline, decision, request, rule, .. } => {
                let mut latest = now + rule.within;
                if let Body::Amendment { actor, replaces, .. } = &replay.entry.body {
                    let old = self.request(*replaces)?;
                    old.vote_counter(authority, now).admits(actor)?;
                    latest = old.deadline;
                    let is_new =
                        replay.plaintext().is_some_and(|it| !old.showed(&it.context.reasons));
                    if is_new && !rule.editors.contains(actor) {
                        return Err(Fault::OtherRule);
                    }
                    self.floors = vec![old.rule.clone()];
                } else if decision.engine > 1 {
                    self.follow_policy(&decision.subject, replay);
                }
                if *deadline > latest || !self.may_ask_under(rule, decision, replay) {
                    return Err(Fault::OtherRule);
                }
                self.check_floor(replay)?;
                self.check_asked(replay)?;
                self.request = Some(Box::new(Request {
                    id: *request,
                    subject: decision.subject.clone(),
                    caller: replay
                        .plaintext()
                        .map_or(Caller::agent(""), |it| it.decided_caller().clone()),
                    rule: rule.clone(),
                    widens: rule.widens(now),
                    deadline: *deadline,
                    votes: Vec::new(),
                    closed: None,
                    input_hash: decision.input_hash,
                    shown: replay.plaintext().map(|it| Shown::of(decision, it, now)),
                }));
            }
            Body::Vote(signed) => {
                let request = self.request(signed.vote.request)?;
                if request.closed.is_some() || now >= request.deadline {
                    return Err(Fault::NoRequest);
                }
                let counter = request.vote_counter(authority, now);
                counter.verify(signed, index)?;
                let widened = counter.widened;
                // Recording a vote again would give one that had become void a new life.
                if request.votes.iter().any(|it| it.vote == signed.vote) {
                    return Err(VoteError::Void.into());
                }
                request.votes.push(RecordedVote { index, signed: signed.clone(), widened });
                return Ok(signed.vote.verdict == Choice::Reject);
            }
            Body::Closure { request, state: state @ (Closed::Approved | Closed::Void), .. } => {
                if let Ok(request) = self.request(*request)
                    && !matches!(request.closed, Some((Closed::Void, _)))
                {
                    request.closed = Some((*state, now));
                }
            }
            Body::Denial(decided) => return Ok(decided.code != Refusal::TOKEN_INVALID),
            Body::Outcome { declined, fate, .. } => {
                self.unreported =
                    self.unreported.saturating_sub((*fate != AttemptStatus::Unknown).into());
                return Ok(
                    *declined || !matches!(fate, AttemptStatus::NoEffect | AttemptStatus::Unknown)
                );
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
            Body::Revocation { .. } | Body::Erasure { .. } | Body::Change(_) => {}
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
        self.unreported += 1;
        if grant.approved_for.attempt != self.attempts {
            return Err(Fault::PermitAfterEnd);
        }
        // Engine 1 broke some of the rules below, and its ledgers must still verify.
        let is_first_engine = decided.engine == 1;
        if self.attempts == 1 {
            self.may_repeat = grant.idempotent || is_first_engine;
        } else if self.unreported > 1 && !(self.may_repeat && (grant.idempotent || is_first_engine))
        {
            return Err(Fault::Forbidden(
                "an attempt had not reported, and the tool was not idempotent",
            ));
        }
        if authority.is_frozen(&decided.subject.tool) {
            return Err(Fault::Forbidden("the tool was frozen"));
        }
        self.check_floor(replay)?;
        self.check_asked(replay)?;
        let policy =
            replay.policy.as_deref().ok_or(Fault::Forbidden("no policy named the tool"))?;
        if grant.not_enforced {
            let mut statuses = decided.passport.iter().chain(&decided.parents).map(|it| it.status);
            if !is_first_engine
                && statuses.any(|it| matches!(it, Status::Suspended | Status::Revoked))
            {
                return Err(Fault::Forbidden("the agent was suspended or revoked"));
            }
            let observed = policy.observed() && self.floors.is_empty();
            return if observed { Ok(()) } else { Err(Fault::Forbidden("the tool was enforced")) };
        }
        let is_usable = |it: &Passport| {
            it.admits(&decided.subject.tool) && it.expires().is_none_or(|expiry| now < expiry)
        };
        if decided.passport.is_none_or(|it| it.status != Status::Active)
            || !replay.passport.as_ref().is_some_and(is_usable)
        {
            return Err(Fault::Forbidden("the agent had no active passport for the tool"));
        }
        let tool = &decided.subject.tool;
        let delegates = |it: &Passport| {
            (it.admits(tool) || it.is_delegable(tool)) && it.expires().is_none_or(|end| now < end)
        };
        if decided.parents.iter().any(|it| it.status != Status::Active)
            || !replay.parents.iter().all(delegates)
        {
            return Err(Fault::Forbidden("a parent had no active passport for the tool"));
        }
        let approval = match (decided.code.as_str(), &grant.approval) {
            ("oap.allowed", None) if self.floors.is_empty() => return Ok(()),
            ("oap.approval_required", Some(approval)) => approval,
            _ => return Err(Fault::Forbidden("the call was neither allowed nor approved")),
        };
        if approval.standing.is_some() {
            let edited = Fault::Forbidden("no standing approval covers an edit");
            return if self.floors.is_empty() { Ok(()) } else { Err(edited) };
        }
        let request = self.request(approval.request)?;
        if !replay.plaintext().is_none_or(|it| request.showed(&it.context.reasons)) {
            return Err(Fault::Forbidden("its approvers were not shown one of its reasons"));
        }
        let caller = replay.plaintext().map_or(&request.caller, |it| it.decided_caller());
        let counter = VoteCounter {
            subject: &decided.subject,
            caller,
            ..request.vote_counter(authority, now)
        };
        let mut named = request.named(approval);
        let mut of_the_day = None;
        if is_first_engine {
            for vote in &mut named {
                vote.index = replay.entry.index;
                vote.widened = true;
            }
            of_the_day = decided.rule.as_deref().and_then(|name| policy.approval_of(name));
        }
        let is_met = |rule| VoteCounter { rule, ..counter }.quorum(&named).is_some();
        if !is_met(&request.rule) && !of_the_day.is_some_and(is_met) {
            let (valid, quorum) = (counter.approvals(&named).len(), request.rule.people());
            return Err(Fault::TooFewVotes { valid, quorum });
        }
        match request.closed {
            Some((Closed::Approved, at)) if now < at + request.rule.valid_for => Ok(()),
            Some((Closed::Approved, _))
                if is_first_engine && now < request.deadline + request.rule.valid_for =>
            {
                Ok(())
            }
            _ => Err(Fault::Forbidden("its approval was void or had expired")),
        }
    }

    /// Today's policy says who approves, so a change of policy gives an edited call one of its rules.
    fn follow_policy(&mut self, subject: &Subject, replay: &Replay) {
        let is_changed = self
            .request
            .as_ref()
            .is_some_and(|it| it.subject.policy_version != subject.policy_version);
        if is_changed && !self.floors.is_empty() {
            let named = replay
                .plaintext()
                .and_then(|it| it.context.edited.as_ref())
                .map(|edit| &edit.floor);
            self.floors = match named.filter(|it| rules_of(replay).any(|rule| it.includes(rule))) {
                Some(named) => vec![named.clone()],
                None => rules_of(replay).cloned().collect(),
            };
        }
    }

    /// Whether it asks all that the rule which decided does, and an edit's floor. That can be told
    /// even of a call whose texts are missing.
    fn may_ask_under(&self, rule: &ApprovalRule, decided: &Decided, replay: &Replay) -> bool {
        let policy = replay.policy.as_deref();
        let deciding =
            policy.zip(decided.rule.as_deref()).and_then(|(it, name)| it.approval_of(name));
        match &self.floors[..] {
            [] => deciding.is_some_and(|it| rule.includes(it)),
            // Engine 1 took the group of one of the two.
            floors if decided.engine == 1 => floors.iter().any(|it| rule.quorum >= it.quorum),
            floors => {
                deciding.is_none_or(|it| rule.includes(it))
                    && floors.iter().any(|it| rule.includes(it))
            }
        }
    }

    /// A decision may read the calendar as it was when its call began to wait, and at no other time.
    fn check_asked(&self, replay: &Replay) -> Result<(), Fault> {
        let Some(asked) = replay.plaintext().and_then(|it| it.context.asked) else { return Ok(()) };
        match &self.request {
            Some(request) if request.shown.as_ref().is_none_or(|it| it.since == asked) => Ok(()),
            _ => Err(Fault::OtherDecision("reads the calendar at another time".into())),
        }
    }

    /// An edit must be decided under the rule that it was made under.
    fn check_floor(&self, replay: &Replay) -> Result<(), Fault> {
        let fits = match replay.plaintext().map(|it| &it.context.edited) {
            None => true,
            Some(None) => self.floors.is_empty(),
            Some(Some(edit)) => self.floors.contains(&edit.floor),
        };
        if fits {
            Ok(())
        } else {
            Err(Fault::OtherDecision("needs the edit that the ledger records".into()))
        }
    }

    fn request(&mut self, id: RequestId) -> Result<&mut Request, Fault> {
        self.request.as_deref_mut().filter(|request| request.id == id).ok_or(Fault::NoRequest)
    }
}

fn rules_of(replay: &Replay) -> impl Iterator<Item = &ApprovalRule> {
    replay.policy.iter().flat_map(|it| it.approvals())
}
