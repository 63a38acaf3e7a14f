//! One decision, under the ledger's lock: look up what the step reads, and act on its reply.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use permitslip_core::{
    Args, Body, Call, CallId, CallProgress, CallState, Claims, Decision, DecisionContext, Dispatch,
    Door, Event, FactsRead, Input, KeyHolder, OncePerKey, Outcome, Record, Refusal, Reply,
    RequestId, Role, Screened, Time, Token, TokenError, Transition, Usage, WaitReason, screen,
};
use serde::de::DeserializeOwned;

use super::events::DecisionEvents;
use super::facts::typed;
use super::quotas::Quotas;
use super::transition::LoadedCall;
use super::{AuthorizeInput, FactsError, Permit, Wait, lasting, sequence, session};
use crate::error::{AccessError, Error, Result};
use crate::outbox::notices;
use crate::store::calls::{self, Lookup};
use crate::store::{Tx, entries, requests, reservations};

/// The gate's answer to a call.
#[derive(Debug)]
pub enum Authorized<A> {
    /// Run the tool, then report with [`Gate::finish`](crate::Gate::finish).
    Run(Box<Permit<A>>),
    /// Nothing runs yet.
    Waiting(Wait),
    /// Ask again, with facts that are read now for these arguments.
    NeedsFacts(Args),
    /// The tool must not run: the call is refused, or has run before.
    Ended(Outcome),
}

impl<A> Authorized<A> {
    /// The request that the call waits for, if people must decide.
    pub fn request(&self) -> Option<RequestId> {
        match self {
            Self::Waiting(wait) => wait.request(),
            _ => None,
        }
    }
}

/// What is read before the lock is taken.
pub(super) struct Prepared {
    pub input: Arc<AuthorizeInput>,
    /// At a hook it is known only under the lock, where the call gets its step.
    pub lookup: Option<Lookup>,
    /// The arguments that `facts` are about.
    pub args: Args,
    pub facts: Result<Args, FactsError>,
    pub events: DecisionEvents,
}

pub(super) async fn decide<A: DeserializeOwned>(
    tx: &mut Tx,
    prepared: &Prepared,
) -> Result<Authorized<A>> {
    prepared.events.clear();
    let input = &*prepared.input;
    if input.answer_by.is_some_and(|limit| limit <= Instant::now()) {
        return Err(Error::Late);
    }
    if input.api_key.is_some_and(|hash| !tx.active.has_api_key(hash)) {
        return Err(AccessError::RevokedApiKey.into());
    }
    if let Some(lookup) = prepared.lookup {
        return dispatch(tx, &input.call, lookup, prepared).await;
    }
    let (call, position) = sequence::numbered(tx, &input.call).await?;
    let lookup = Lookup::of(&call, None, &tx.lookup_key().await?);
    let answer = dispatch(tx, &call, lookup, prepared).await?;
    sequence::answer_hook(tx, input, position, answer).await
}

async fn dispatch<A: DeserializeOwned>(
    tx: &mut Tx,
    call: &Call,
    lookup: Lookup,
    prepared: &Prepared,
) -> Result<Authorized<A>> {
    let (row, unknown_duplicate) = calls::look_up(tx, call, lookup).await?;
    let mut loaded = LoadedCall::verified(tx, row).await?;
    // A call that has ended gets the same answer again, whatever has changed since.
    if let Some(outcome) = loaded.outcome(tx).await? {
        session::note_unrecorded(tx, loaded.id(), &prepared.input).await?;
        return Ok(Authorized::Ended(outcome));
    }
    let mut call = Cow::Borrowed(call);
    if let Some(first) = loaded.progress().step.as_ref().filter(|first| **first != call.step) {
        call.to_mut().step.clone_from(first);
    }
    let (input, active) = (&*prepared.input, tx.active.clone());
    let args = loaded.state.edited_args().unwrap_or(&call.args).clone();
    let no_facts = Args::empty();
    let (facts, type_error, facts_read) = match &prepared.facts {
        _ if prepared.args != args => (&no_facts, None, FactsRead::OfOtherArgs),
        Ok(facts) => (facts, None, FactsRead::Current),
        Err(FactsError::Invalid(cause)) => (&no_facts, Some(&**cause), FactsRead::Current),
        Err(FactsError::Unavailable(cause)) => {
            (&no_facts, Some(&**cause), FactsRead::Unavailable(cause))
        }
    };
    let caller = input.decided_caller(&active);
    let decision_input =
        Input { type_error, ..active.input(&call.tool, &caller, &args, facts, tx.now) };
    let mut screened = screen(&decision_input);
    let policy = decision_input.policy;
    let since =
        loaded.state.request.as_ref().and_then(|it| it.waits_since(policy.map(|it| it.hash())));
    if let (Ok(screened), Some(since)) = (&mut screened, since) {
        screened.waits_since(since);
    }
    let session = session::of(input, &active, &tx.lookup_key().await?);
    loaded.row.session = session.as_ref().map(|it| it.hash().into());
    let recalled = session::recall(tx, loaded.id(), session.as_ref(), input, &mut screened).await?;
    let (usage, key_holder) = reserved_by_others(tx, &loaded, &call, &screened).await?;
    let rejection = lasting::rejection(tx, input).await?;
    let standing =
        lasting::standing(tx, &loaded, input, (&caller, policy), (screened.as_ref().ok(), &usage))
            .await?;
    let lost_permit = lost_permit(tx, &loaded, input).await?;
    let provider_id =
        input.provider_id.as_ref().map(|id| id.chars().take(AuthorizeInput::MAX_NAME).collect());
    let dispatch = Dispatch {
        call: &call,
        door: input.door,
        input: decision_input,
        screened: &screened,
        facts: facts_read,
        context: DecisionContext { occurrence: input.occurrence, provider_id, usage, ..recalled },
        token: token_claims(tx, &loaded, &call, input.token.as_deref())?,
        claims_idempotence: input.idempotent,
        lease: input.lease,
        executor: input.executor.as_ref(),
        has_permit: lost_permit.is_some(),
        unknown_duplicate,
        key_holder,
        rejection: rejection.as_deref(),
        standing: &standing,
        check_type: |args| typed::<A>(args).map(drop),
    };
    let had_request = loaded.progress().request.is_some();
    let is_idempotent = dispatch.is_idempotent();
    let transition = match step_within_quotas(tx, &loaded, dispatch).await? {
        Ok(transition) => transition,
        Err(refusal) => {
            session::note_unrecorded(tx, loaded.id(), input).await?;
            return Ok(Authorized::Ended(Outcome::Refused(refusal)));
        }
    };
    prepared.events.note(&transition);
    let (reply, last_entry) = loaded.write(tx, transition).await?;
    if !had_request && loaded.progress().request.is_some() && !input.is_numbered() {
        void_superseded(tx, &call, loaded.id()).await?;
    }
    Ok(match reply {
        Reply::Run(attempt) => {
            let (signed, detail) = match (lost_permit, last_entry) {
                (Some(record), _) => (Some(record.signed), record.detail),
                (None, signed) => (signed, tx.take_detail(attempt.call, tx.size() - 1).await?),
            };
            let is_idempotent = is_idempotent && loaded.progress().is_idempotent();
            Authorized::Run(Box::new(Permit::new(attempt, signed, detail, is_idempotent)?))
        }
        Reply::Wait(reason) => {
            Authorized::Waiting(wait_for(tx, &loaded, reason, input.door).await?)
        }
        Reply::NeedsFacts(args) => Authorized::NeedsFacts(args),
        Reply::BadToken(cause) => {
            Authorized::Ended(Outcome::Refused(Refusal::new(Refusal::TOKEN_INVALID, cause)))
        }
        Reply::Recorded => {
            Authorized::Ended(loaded.outcome(tx).await?.unwrap_or(Outcome::Unknown(loaded.id())))
        }
    })
}

/// The call's step, or the refusal of a denial that is not recorded.
async fn step_within_quotas(
    tx: &mut Tx,
    loaded: &LoadedCall,
    dispatch: Dispatch<'_>,
) -> Result<Result<Transition, Refusal>> {
    let quotas = Quotas::of(tx, &dispatch.call.caller.agent);
    let mut transition = loaded.step(Event::Dispatch(&dispatch), &loaded.row.snapshot(tx)?)?;
    let is_known = *loaded.progress() != CallProgress::default();
    if let Some(denial) = quotas.admit_request(tx, &transition, is_known).await? {
        let denied = Dispatch { screened: &Err(denial), ..dispatch };
        transition = loaded.step(Event::Dispatch(&denied), &loaded.row.snapshot(tx)?)?;
    }
    let refusal = if is_known { None } else { quotas.admit_denial(tx, &transition).await? };
    Ok(refusal.map_or(Ok(transition), Err))
}

/// What other calls hold of this one's budgets, and the one that holds its `once_per` key.
async fn reserved_by_others(
    tx: &mut Tx,
    loaded: &LoadedCall,
    call: &Call,
    screened: &Result<Screened<'_>, Decision>,
) -> Result<(Usage, Option<KeyHolder>)> {
    let Ok(screened) = screened else { return Ok((Usage::default(), None)) };
    let usage = reservations::usage(tx, &loaded.row, screened.charges()).await?;
    let holder = match screened.once_per() {
        Some(value) => reservations::holder(tx, OncePerKey::of(call, value)).await?,
        None => None,
    };
    let Some((holder, is_same)) = holder.filter(|(holder, _)| *holder != loaded.id()) else {
        return Ok((usage, None));
    };
    let is_running = running_until(tx, holder).await?.is_some();
    Ok((usage, Some(KeyHolder { call: holder, is_running, is_same })))
}

async fn running_until(tx: &mut Tx, call: CallId) -> Result<Option<Time>> {
    Ok(match calls::by_id(tx, call).await?.progress.state {
        CallState::Running { due } if tx.now < due => Some(due),
        _ => None,
    })
}

/// The running attempt's permit, if it names the very activity that this dispatch is for.
async fn lost_permit(
    tx: &mut Tx,
    loaded: &LoadedCall,
    input: &AuthorizeInput,
) -> Result<Option<Record>> {
    let progress = loaded.progress();
    let is_running = matches!(progress.state, CallState::Running { .. });
    let Some(index) = progress.permit.filter(|_| is_running && input.executor.is_some()) else {
        return Ok(None);
    };
    let record = entries::of_call_at(tx.db(), loaded.id(), index).await?;
    let is_own =
        matches!(&record.entry.body, Body::Permit(grant) if grant.executor == input.executor);
    Ok((is_own && progress.unreported.contains(&progress.attempts)).then_some(record))
}

/// The claims of the dispatch's token. An error means that this worker cannot tell.
fn token_claims(
    tx: &Tx,
    loaded: &LoadedCall,
    call: &Call,
    token: Option<&str>,
) -> Result<Result<Option<Claims>, TokenError>> {
    let token = match token.map(str::parse::<Token>) {
        None => return Ok(Ok(None)),
        Some(Err(error)) => return Ok(Err(error)),
        Some(Ok(token)) => token,
    };
    let id = token.key_id();
    if tx.active.authority().key(id).is_none_or(|key| key.role != Role::Token) {
        return Ok(Err(TokenError::OtherSecret(id)));
    }
    match token.verify(tx.keys.secret(id)?, call) {
        // A genuine token for a call that never asked here was made over another copy of the store.
        Ok(claims) if loaded.progress().request.is_none() && tx.now < claims.exp => {
            Err(Error::OtherStore(claims.request))
        }
        claims => Ok(claims.cloned().map(Some)),
    }
}

/// After a reset, a new call can take the step of one that waits and may never come again. That
/// one's request is taken from the approvers' lists. If its call does come, it gets a new one.
async fn void_superseded(tx: &mut Tx, call: &Call, own: CallId) -> Result<()> {
    for other in requests::open_at_step(tx.db(), &call.run.workflow_id, &call.step).await? {
        let subject = &other.decision.subject;
        if subject.run == call.run && subject.call != own {
            let event = Event::Void { reason: "another call has taken its step" };
            LoadedCall::load(tx, subject.call).await?.apply(tx, event).await?;
        }
    }
    Ok(())
}

async fn wait_for(
    tx: &mut Tx,
    loaded: &LoadedCall,
    reason: WaitReason,
    door: Door,
) -> Result<Wait> {
    let until = match (reason, &loaded.state.request) {
        // On Temporal, the request's own workflow shows it to approvers.
        (WaitReason::Approval { .. }, Some(request)) if door != Door::Temporal => {
            Some(notices::announce(tx, request, false).await?)
        }
        (WaitReason::Approval { deadline, .. }, _) => Some(deadline),
        (WaitReason::Thaw, request) => {
            request.as_ref().filter(|it| it.closed().is_none()).map(|it| it.deadline)
        }
        (WaitReason::Running { call }, _) => running_until(tx, call).await?,
    };
    let request =
        loaded.state.request.iter().filter(|_| matches!(reason, WaitReason::Approval { .. }));
    let reasons = request.flat_map(|it| it.reasons()).map(String::from).collect();
    Ok(Wait { reason, url: None, reasons, call: loaded.id(), since: tx.size(), until })
}
