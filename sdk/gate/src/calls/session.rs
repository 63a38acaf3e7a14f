//! A call's session: the words that the call brings, the answers that its rules read, and what it
//! vouches for once it is done.

use std::collections::BTreeSet;

use permitslip_core::{
    Answers, CallId, Decision, DecisionContext, Fact, Learned, Memory, Question, Screened,
    SessionId, Topic,
};

use super::AuthorizeInput;
use crate::error::Result;
use crate::keys::LookupKey;
use crate::store::memory::{self, Needs, Session};
use crate::store::{Active, Tx, entries};

/// The rows of memory that deciding this call will read.
pub(super) fn needs(
    input: &AuthorizeInput,
    screened: Option<&Screened<'_>>,
    active: &Active,
    key: &LookupKey,
) -> Needs {
    let Some(session) = of(input, active, key) else { return Needs::default() };
    session.needs(&screened.map(Screened::questions).unwrap_or_default(), said(input, active))
}

/// The call's session, if it has one and the policy reads memory.
pub(super) fn of(input: &AuthorizeInput, active: &Active, key: &LookupKey) -> Option<Session> {
    let (namespace, caller) = (&input.call.run.namespace, &input.caller);
    let name = input.session_name().filter(|_| active.memory.is_read)?;
    let id = SessionId::new(namespace, caller.user.as_deref(), &name);
    Some(Session::new(id, key.clone()))
}

/// Gives the rules their answers, and fills in the session's part of what the decision records.
pub(super) async fn recall(
    tx: &mut Tx,
    call: CallId,
    session: Option<&Session>,
    input: &AuthorizeInput,
    screened: &mut Result<Screened<'_>, Decision>,
) -> Result<DecisionContext> {
    let derived = input.session_name().filter(|_| input.caller.session.is_none()).map(Into::into);
    let mut context = DecisionContext { session: derived, ..DecisionContext::default() };
    let Some(session) = session else { return Ok(context) };
    context.said = new_words(tx, call, session, input).await?;
    if let Ok(screened) = screened {
        context.memory = answer(tx, session, &screened.questions(), &context.said).await?;
        screened.recall(context.memory.clone());
    }
    Ok(context)
}

/// Words are learnt only from a ledger entry. If new ones come with a dispatch that ends without
/// one, the session knows that it may have missed them.
pub(super) async fn note_unrecorded(
    tx: &mut Tx,
    call: CallId,
    input: &AuthorizeInput,
) -> Result<()> {
    let (active, key) = (tx.active.clone(), tx.lookup_key().await?);
    let Some(session) = of(input, &active, &key) else { return Ok(()) };
    if !session.unheard(tx, said(input, &active)).await?.0.is_empty() {
        session.learn(tx, call, tx.size(), &[Fact::Incomplete(Topic::Said)]).await?;
    }
    Ok(())
}

/// What a session answers, once it has also heard the messages in `said`.
pub(crate) async fn answer(
    tx: &mut Tx,
    session: &Session,
    questions: &BTreeSet<Question>,
    said: &[String],
) -> Result<Answers> {
    let mut memory = session.load(tx, questions).await?;
    if questions.iter().any(|it| it.topic == Topic::Said) {
        said.iter().for_each(|message| memory.learn(tx.size(), Fact::Said(message.clone())));
    }
    Ok(memory.answer(questions, tx.now))
}

/// Writes what a call vouches for, given the entries of its permit and of its result.
pub(super) async fn vouch(
    tx: &mut Tx,
    call: CallId,
    permit: u64,
    (entry, result): (u64, &str),
) -> Result<()> {
    let permit = entries::permit(tx, call, permit).await?;
    let learned =
        permit.entry.body.decision().zip(permit.plaintext()).and_then(|(decided, shown)| {
            let policy = tx.active.tools().get(&decided.subject.tool)?;
            Learned::from_result(decided, shown, policy, result, tx.now)
        });
    match learned {
        Some(learned) => memory::learn(tx, call, entry, &learned).await,
        None => Ok(()),
    }
}

/// The messages that are new to the session, as far as they fit its limits.
async fn new_words(
    tx: &mut Tx,
    call: CallId,
    session: &Session,
    input: &AuthorizeInput,
) -> Result<Vec<String>> {
    let said = said(input, &tx.active);
    if said.is_empty() && !input.said_is_cut {
        return Ok(Vec::new());
    }
    let (unheard, room) = session.unheard(tx, said).await?;
    let (mut kept, mut room) = (Vec::new(), room.min(Memory::MAX_SAID_PER_CALL));
    for message in &unheard {
        if let Some(left) = room.checked_sub(message.len()) {
            kept.push(String::from(*message));
            room = left;
        }
    }
    if kept.len() < unheard.len() || input.said_is_cut {
        session.learn(tx, call, tx.size(), &[Fact::Incomplete(Topic::Said)]).await?;
    }
    Ok(kept)
}

/// A sub-agent's prompt is not the user's word, and no message is kept that no rule would read.
fn said<'a>(input: &'a AuthorizeInput, active: &Active) -> &'a [String] {
    if input.caller.parents.is_empty() && active.memory.reads_said { &input.said } else { &[] }
}
