//! The checkpoint: one transaction that looks a call up, decides it, and signs the answer.

use permitslip_core::{
    Approval, ApprovalRule, ApprovedFor, Args, Body, CallId, Claims, Closed, Decided, Decision,
    Detail, Disclosure, Grant, Input, Poll, RequestId, Role, Screened, SignedPermit, Time, Token,
    TokenError, Usage, Verdict, screen,
};
use serde::de::DeserializeOwned;

use crate::ask::typed;
use crate::store::budgets::Claim;
use crate::store::calls::{self, CallRow, End, Lookup};
use crate::store::{Tx, requests};
use crate::{
    Ask, Attempt, Ending, Error, Facts, FactsError, Gate, Permit, Refusal, Request, Result, ending,
};

const INVALID: &str = "oap.invalid_context";

/// The gate's answer to one dispatch.
#[derive(Debug)]
pub enum Authorized<A> {
    /// Run the tool, then report with [`Gate::finish`].
    Run(Box<Permit<A>>),
    /// People must decide. Drive the request with [`Gate::advance`], then ask again.
    Escalated {
        /// The request.
        request: RequestId,
        /// Votes count until this time.
        deadline: Time,
    },
    /// The tool must not run: the call is refused, or has run before.
    Ended(Ending),
}

/// What is read before the lock is taken.
struct Prepared {
    ask: Ask,
    lookup: Lookup,
    facts: Result<Args, FactsError>,
}

/// One dispatch, on its way through the checks.
struct Dispatch<'a> {
    tx: &'a mut Tx,
    ask: &'a Ask,
    input: Input<'a>,
    row: CallRow,
    usage: Usage,
    /// The call's latest request, while that waits or is approved.
    request: Option<Request>,
}

impl Gate {
    /// Decides one dispatch of a call whose tool takes arguments of the type `A`.
    ///
    /// Whatever it answers is in the ledger by then. An error means that nothing may run yet, and
    /// that asking again is safe.
    pub async fn authorize<A>(&self, ask: Ask, facts: &impl Facts<A>) -> Result<Authorized<A>>
    where
        A: DeserializeOwned + Send + 'static,
    {
        let args = ask.flaw.clone().map_or_else(|| typed::<A>(&ask.call.args), Err);
        let facts = match args {
            Ok(args) => facts.read(&args).await,
            Err(cause) => Err(FactsError::Invalid(cause)),
        };
        let prepared = Prepared { lookup: Lookup::of(&ask.call), ask, facts };
        self.store.write(prepared, |tx, prepared| Box::pin(authorize(tx, prepared))).await
    }
}

async fn authorize<A: DeserializeOwned>(tx: &mut Tx, prepared: &Prepared) -> Result<Authorized<A>> {
    let Prepared { ask, lookup, facts } = prepared;
    let (mut row, unknown_twin) = tx.look_up(lookup).await?;
    let request = match row.progress.request {
        Some(id) if row.progress.end.is_none() => {
            let request = tx.current_request(id).await?;
            row = calls::by_id(&mut tx.db, row.id).await?;
            Some(request).filter(|it| matches!(it.closed(), None | Some(Closed::Approved)))
        }
        _ => None,
    };
    if let Some(ending) = ending::of(&mut tx.db, &row).await? {
        return Ok(Authorized::Ended(ending));
    }
    if !row.progress.open.is_empty() && !ask.idempotent {
        return tx.leave_unknown(&mut row).await.map(Authorized::Ended);
    }
    let (known_facts, type_error) = match facts {
        Ok(facts) => (facts.clone(), None),
        Err(FactsError::Invalid(cause) | FactsError::Unavailable(cause)) => {
            (Args::empty(), Some(&**cause))
        }
    };
    let (active, call) = (tx.active.clone(), &ask.call);
    let input = Input {
        tool: &call.tool,
        args: &call.args,
        facts: &known_facts,
        caller: &call.caller,
        passport: active.standing(&call.caller.agent),
        policy: active.tools().get(&call.tool).map(|policy| &**policy),
        type_error,
        now: tx.now,
    };
    // Without its facts, a call can be refused only for what no fact could change.
    if let Err(FactsError::Unavailable(cause)) = facts
        && (input.policy.is_some_and(|it| it.observed())
            || screen(&input).is_err_and(|it| it.code == INVALID))
    {
        return Err(Error::Facts(cause.clone()));
    }
    Dispatch { tx, ask, input, row, usage: Usage::default(), request }.decide(unknown_twin).await
}

impl Dispatch<'_> {
    async fn decide<A: DeserializeOwned>(
        mut self,
        unknown_twin: Option<CallId>,
    ) -> Result<Authorized<A>> {
        let approved_until = match self.token()? {
            Ok(claims) => claims.map(|claims| claims.exp),
            // Anybody can send a bad token, so it must not end the call that it is sent with.
            Err(error) => return self.deny(denial(Refusal::TOKEN_INVALID, error), false).await,
        };
        if let Some(exp) = approved_until.filter(|&exp| exp <= self.input.now) {
            let message =
                format!("the approval expired at {exp}, before the tool could do its work");
            return self.deny(denial(Refusal::APPROVAL_EXPIRED, message), true).await;
        }
        let screened = screen(&self.input);
        if self.input.policy.is_some_and(|it| it.observed()) && self.input.type_error.is_none() {
            return self.observe(screened).await;
        }
        if let Some(twin) = unknown_twin.filter(|_| self.row.progress.attempts == 0) {
            return self.repeat(twin).await;
        }
        let screened = match screened {
            Ok(screened) => screened,
            Err(decision) => return self.deny(decision, true).await,
        };
        let claim = screened.once_per().map(|key| Claim::of(&self.ask.call, key));
        if let Some(claim) = claim
            && let Some((holder, same)) = self.tx.holder(claim).await?
            && holder != self.row.id
        {
            return self.yield_to(holder, same).await;
        }
        self.usage = self.tx.usage(&self.row, screened.charges()).await?;
        let decision = screened.decide(&self.usage);
        if decision.verdict == Verdict::Deny {
            return self.deny(decision, true).await;
        }
        if let Some(Err(cause)) = decision.redacted.as_ref().map(typed::<A>) {
            return self.deny(denial(INVALID, format!("after redaction, {cause}")), true).await;
        }
        let record = self.record(&decision)?;
        let approval = match &decision.approval {
            None => None,
            Some(rule) => match self.approval(&record.0, rule) {
                Some(approval) if approved_until.is_some() => Some(approval),
                approval => return self.escalate(record, rule, approval.is_some()).await,
            },
        };
        if approval.is_none() {
            self.void_request("the call no longer needs approval").await?;
        }
        self.tx.reserve(&mut self.row, screened.charges(), claim).await?;
        self.permit(record, approval.zip(approved_until), false).await
    }

    /// The claims of the dispatch's token, if it is the one of the call's approved request.
    fn token(&self) -> Result<Result<Option<Claims>, TokenError>> {
        let token = match self.ask.token.as_deref().map(str::parse::<Token>) {
            None => return Ok(Ok(None)),
            Some(Err(error)) => return Ok(Err(error)),
            Some(Ok(token)) => token,
        };
        let id = token.key_id();
        if self.tx.active.authority().key(id).is_none_or(|key| key.role != Role::Token) {
            return Ok(Err(TokenError::OtherSecret(id)));
        }
        let approved = self.request.as_ref().filter(|it| it.closed() == Some(Closed::Approved));
        let is_current = |claims: &Claims| approved.is_some_and(|it| it.id == claims.request);
        let claims = token.verify(self.tx.keys.secret(id)?, &self.ask.call);
        Ok(claims.map(|claims| Some(claims.clone()).filter(is_current)))
    }

    /// The votes of the call's approved request, counted again for what would run today.
    fn approval(&self, decided: &Decided, rule: &ApprovalRule) -> Option<Approval> {
        let request = self.request.as_ref().filter(|it| it.closed() == Some(Closed::Approved))?;
        let poll = Poll {
            request: request.id,
            subject: &decided.subject,
            caller: self.input.caller,
            rule,
            authority: self.tx.active.authority(),
        };
        Some(Approval { request: request.id, votes: poll.quorum(request.votes())? })
    }

    async fn permit<A: DeserializeOwned>(
        mut self,
        (decision, disclosure): (Decided, Disclosure),
        approval: Option<(Approval, Time)>,
        not_enforced: bool,
    ) -> Result<Authorized<A>> {
        let due = self.input.now + self.ask.lease;
        let number = self.row.progress.attempts + 1;
        let grant = Grant {
            exp: approval.as_ref().map_or(due, |(_, exp)| due.min(*exp)),
            approval: approval.map(|(approval, _)| approval),
            approved_for: ApprovedFor { attempt: number, step_index: self.ask.call.step.clone() },
            decision,
            executor: self.ask.executor.clone(),
            not_enforced,
        };
        let Disclosure { args, facts, caller, salt, .. } = disclosure.clone();
        let (index, entry) =
            self.tx.append(Body::Permit(grant), Some(Detail::Decision(disclosure))).await?;
        self.row.progress.attempts = number;
        self.row.progress.changed_args = (args != self.ask.call.args).then_some(index);
        self.row.progress.open.push(number);
        self.row.due = Some(due);
        self.tx.save_call(&self.row).await?;
        let (typed, attempt) =
            (typed(&args).map_err(Error::Invalid)?, Attempt { call: self.row.id, number });
        let signed = SignedPermit { caller, entry, salt };
        Ok(Authorized::Run(Box::new(Permit { typed, args, facts, attempt, signed })))
    }

    /// Lets the call run as it was asked, and records what would have been decided.
    async fn observe<A: DeserializeOwned>(
        mut self,
        screened: Result<Screened<'_>, Decision>,
    ) -> Result<Authorized<A>> {
        let decision = match screened {
            Ok(screened) => {
                self.usage = self.tx.usage(&self.row, screened.charges()).await?;
                self.tx.reserve(&mut self.row, screened.charges(), None).await?;
                screened.decide(&self.usage)
            }
            Err(decision) => decision,
        };
        let record = self.record(&Decision { redacted: None, ..decision })?;
        self.permit(record, None, true).await
    }

    /// Points to the call's request if that still fits, and opens a new one if not.
    async fn escalate<A>(
        mut self,
        (decision, disclosure): (Decided, Disclosure),
        rule: &ApprovalRule,
        approved: bool,
    ) -> Result<Authorized<A>> {
        let fits = |it: &&Request| it.decision.subject == decision.subject && it.rule() == rule;
        if let Some(request) =
            self.request.as_ref().filter(fits).filter(|it| approved || it.closed().is_none())
        {
            return Ok(Authorized::Escalated { request: request.id, deadline: request.deadline });
        }
        if !self.row.progress.open.is_empty() {
            return self.tx.leave_unknown(&mut self.row).await.map(Authorized::Ended);
        }
        self.void_request("the policy, the facts or the approvers changed").await?;
        self.withdraw_superseded().await?;
        let request = self.tx.open_request(decision, disclosure, rule.clone()).await?;
        self.row.progress.request = Some(request.id);
        self.tx.save_call(&self.row).await?;
        Ok(Authorized::Escalated { request: request.id, deadline: request.deadline })
    }

    /// After a reset, another call can take the step of one that still waits. Nobody would hear its answer.
    async fn withdraw_superseded(&mut self) -> Result<()> {
        let call = &self.ask.call;
        for mut other in requests::open_in_workflow(&mut self.tx.db, &call.run.workflow_id).await? {
            let subject = &other.decision.subject;
            if subject.run == call.run && subject.step_index == call.step {
                self.tx
                    .close(&mut other, Closed::Withdrawn, "another call has taken its step")
                    .await?;
            }
        }
        Ok(())
    }

    /// Answers a call whose `once_per` key is taken.
    async fn yield_to<A>(self, holder: CallId, same: bool) -> Result<Authorized<A>> {
        let first = calls::by_id(&mut self.tx.db, holder).await?;
        if first.progress.end.is_none() && !first.is_unknown(self.input.now) {
            Err(Error::Busy)
        } else if same && self.row.progress.open.is_empty() {
            self.repeat(holder).await
        } else {
            let message = "this was already done once, with other arguments or for another user";
            self.deny(denial(Refusal::CONFLICT, message), true).await
        }
    }

    async fn repeat<A>(mut self, of: CallId) -> Result<Authorized<A>> {
        let message = format!("this repeats call {of}, and gets its outcome");
        let (decision, disclosure) = self.record(&denial("permitslip.repeat", &message))?;
        self.tx.append(Body::Repeat { decision, of }, Some(Detail::Decision(disclosure))).await?;
        self.void_request(&message).await?;
        self.row.progress.end = Some(End::Repeats { call: of });
        self.tx.save_call(&self.row).await?;
        let ending = ending::of(&mut self.tx.db, &self.row).await?;
        Ok(Authorized::Ended(ending.unwrap_or(Ending::Unknown(of))))
    }

    async fn deny<A>(mut self, decision: Decision, is_final: bool) -> Result<Authorized<A>> {
        let (decided, disclosure) = self.record(&decision)?;
        let (entry, _) =
            self.tx.append(Body::Denial(decided), Some(Detail::Decision(disclosure))).await?;
        // An earlier attempt may have had its effect, and a refusal would say that none had.
        if !self.row.progress.open.is_empty() {
            return self.tx.leave_unknown(&mut self.row).await.map(Authorized::Ended);
        }
        if is_final {
            self.void_request(&decision.message).await?;
            self.row.progress.end = Some(End::Refused { code: decision.code.clone(), entry });
        }
        self.tx.save_call(&self.row).await?;
        Ok(Authorized::Ended(Ending::Refused(Refusal::new(decision.code, decision.message))))
    }

    async fn void_request(&mut self, reason: &str) -> Result<()> {
        match self.request.take() {
            Some(mut request) => self.tx.close(&mut request, Closed::Void, reason).await,
            None => Ok(()),
        }
    }

    fn record(&self, decision: &Decision) -> Result<(Decided, Disclosure)> {
        let provider_id =
            self.ask.provider_id.as_ref().map(|id| id.chars().take(Ask::MAX_NAME).collect());
        let (call, usage) = (&self.ask.call, self.usage.clone());
        Ok(Decided::record(call, self.row.salt()?, &self.input, decision, usage, provider_id))
    }
}

/// A denial by the gate itself, which no policy has a say in.
fn denial(code: &str, message: impl ToString) -> Decision {
    let (code, message) = (code.into(), message.to_string());
    Decision { verdict: Verdict::Deny, code, message, rule: None, redacted: None, approval: None }
}
