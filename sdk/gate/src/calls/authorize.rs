//! The one loop by which every door asks the gate: read the facts, decide, and wait if need be.

use std::sync::Arc;

use permitslip_core::{Args, OncePerKey, RequestId, StepError, screen};
use serde::de::DeserializeOwned;

use super::dispatch::{Prepared, decide};
use super::events::DecisionEvents;
use super::facts::typed;
use super::{AuthorizeInput, Authorized, Facts, FactsError, Waiter, lasting, session};
use crate::error::{Error, Result};
use crate::keys::LookupKey;
use crate::logging::without_arguments;
use crate::store::calls::{Key, Lookup};
use crate::store::reservations::Needs;
use crate::store::{Reads, Store, facts_failures, memory};

pub(crate) async fn run<A>(
    store: &Store,
    link: impl Fn(RequestId) -> String,
    input: AuthorizeInput,
    facts: &impl Facts<A>,
    mut waiter: impl Waiter,
) -> Result<Authorized<A>>
where
    A: DeserializeOwned + Send + 'static,
{
    let key = store.lookup_key().await?;
    let lookup = input.hook.is_none().then(|| Lookup::of(&input.call, input.occurrence, &key));
    let input = Arc::new(input);
    let mut args = facts.given_for().unwrap_or(&input.call.args).clone();
    loop {
        let read = read_facts(&input, &args, facts).await;
        let events = DecisionEvents::default();
        let prepared = Prepared {
            input: input.clone(),
            lookup,
            args: args.clone(),
            facts: read,
            events: events.clone(),
        };
        let reads = reads(store, &key, &prepared);
        let decided = store.write_call(reads, prepared, |tx, it| Box::pin(decide(tx, it)));
        let decided = decided.await;
        if let Err(Error::Step(StepError::Facts(cause))) = &decided {
            note_failure(store, &input, without_arguments(cause, &args)).await;
        }
        let mut answer = decided?;
        if let Authorized::Waiting(wait) = &mut answer {
            wait.url = wait.request().map(&link);
        }
        events.emit(&input.call.caller.agent);
        // Facts are read again for an edit, and after a wait.
        args = match answer {
            Authorized::NeedsFacts(edited) => edited,
            Authorized::Waiting(wait) if waiter.wait(&wait, wait.over(store)).await => args,
            answer => return Ok(answer),
        };
        if facts.given_for().is_some() {
            return Ok(Authorized::NeedsFacts(args));
        }
    }
}

/// What the decision will read, if the policy is still the one that this process last saw. If it
/// is not, the decision reads what it lacks under the lock.
fn reads(store: &Store, key: &LookupKey, prepared: &Prepared) -> Reads {
    let Prepared { input, lookup, args, facts, .. } = prepared;
    let (active, now) = (store.last_known(), store.now());
    let caller = input.decided_caller(&active);
    let screen = |facts| screen(&active.input(&input.call.tool, &caller, args, facts, now)).ok();
    let screened = facts.as_ref().ok().and_then(screen);
    let reservations = screened.as_ref().map(|screened| {
        let once_per = screened.once_per().map(|value| OncePerKey::of(&input.call, value));
        Needs::new(key, screened.charges(), once_per)
    });
    let remembered =
        [session::needs(input, screened.as_ref(), &active, key), lasting::needs(input, key)];
    Reads {
        call: lookup.map(Key::Lookup),
        reservations: reservations.unwrap_or_default(),
        memory: memory::Needs::of_all(remembered.iter()),
        permit_of: None,
    }
}

async fn read_facts<A: DeserializeOwned>(
    input: &AuthorizeInput,
    args: &Args,
    facts: &impl Facts<A>,
) -> Result<Args, FactsError> {
    let typed = input.parse_error.clone().map_or_else(|| typed::<A>(args), Err);
    facts.read(&typed.map_err(FactsError::Invalid)?).await
}

/// The ledger has no entry for a call that could not be decided, so this is all that tells of it.
async fn note_failure(store: &Store, input: &Arc<AuthorizeInput>, cause: String) {
    tracing::warn!(tool = input.call.tool, cause, "the tool's facts cannot be read");
    let noted = store.write((input.clone(), cause), |tx, (input, cause)| {
        facts_failures::note(tx, &input.call.run.workflow_id, &input.call.tool, cause);
        Box::pin(std::future::ready(Ok(())))
    });
    // The caller gets the facts' own error.
    _ = noted.await;
}
