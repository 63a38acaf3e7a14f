//! Loading a call, stepping it, and writing what follows. Every change to a call goes through here.

use permitslip_core::{
    Body, CallId, CallProgress, Detail, Event, Learned, Outcome, Record, Reply, Request, RequestId,
    Signal, SignedEntry, Snapshot, State, Transition, json, step,
};
use permitslip_protocol as protocol;

use crate::error::{Error, Result};
use crate::store::calls::{self, CallRow};
use crate::store::requests::{self, Audience};
use crate::store::{Tx, entries, memory, outbox, reservations};

/// A call under the ledger's lock.
pub(crate) struct LoadedCall {
    pub row: CallRow,
    pub state: State,
    /// Its requests before the latest.
    pub earlier: Vec<Request>,
}

impl LoadedCall {
    pub async fn load(tx: &mut Tx, id: CallId) -> Result<Self> {
        let row = calls::by_id(tx, id).await?;
        Self::verified(tx, row).await
    }

    /// The call that a request is about.
    pub async fn of_request(tx: &mut Tx, request: RequestId) -> Result<Self> {
        let call = requests::call_of(tx.db(), request).await?;
        Self::load(tx, call).await
    }

    /// Enough for a report, a redemption or a resolution.
    pub fn from_row(row: CallRow) -> Self {
        Self {
            state: State { call: row.progress.clone(), request: None },
            row,
            earlier: Vec::new(),
        }
    }

    /// Nobody signs a row, so a call that the store has seen before is read from its entries.
    pub async fn verified(tx: &mut Tx, row: CallRow) -> Result<Self> {
        if row.is_new() && row.progress.request.is_none() {
            return Ok(Self::from_row(row));
        }
        let records = entries::of_call(tx.db(), row.id).await?;
        let (state, earlier) = State::replay(records.iter().map(Record::parts));
        if state.call != row.progress {
            return Err(Error::OtherRow { kind: "call", id: row.id.to_string() });
        }
        Ok(Self { row, state, earlier })
    }

    pub fn id(&self) -> CallId {
        self.row.id
    }

    pub fn progress(&self) -> &CallProgress {
        &self.state.call
    }

    /// One of its requests.
    pub fn request(&self, id: RequestId) -> Result<&Request> {
        let found = self.state.request.iter().chain(&self.earlier).find(|it| it.id == id);
        found.ok_or_else(|| Error::OtherRow { kind: "request", id: id.to_string() })
    }

    /// Steps the call, and writes what follows. Gives the reply, and the last entry that was added.
    pub async fn apply(
        &mut self,
        tx: &mut Tx,
        event: Event<'_>,
    ) -> Result<(Reply, Option<SignedEntry>)> {
        let transition = self.step(event, &self.row.snapshot(tx)?)?;
        self.write(tx, transition).await
    }

    pub fn step(&self, event: Event<'_>, world: &Snapshot<'_>) -> Result<Transition> {
        Ok(step(self.state.clone(), event, world)?)
    }

    pub async fn write(
        &mut self,
        tx: &mut Tx,
        transition: Transition,
    ) -> Result<(Reply, Option<SignedEntry>)> {
        let Transition { state, entries, reservation, signals, reply } = transition;
        let mut last_entry = None;
        for (body, detail) in entries {
            index_request(tx, &body, state.request.as_ref()).await?;
            super::lasting::index(tx, &body, state.request.as_ref()).await?;
            let shown = detail.as_ref().and_then(Detail::plaintext);
            let policy = body.decision().and_then(|it| tx.active.tools().get(&it.subject.tool));
            let learned =
                shown.and_then(|it| Learned::from_decision(&body, it, policy.map(|it| &**it)));
            if let Some(learned) = learned {
                memory::learn(tx, self.id(), tx.size(), &learned).await?;
            }
            last_entry = Some(tx.append(body, detail).await?);
        }
        if let Some(change) = reservation {
            reservations::change(tx, &mut self.row, change).await?;
        }
        for signal in signals {
            send(tx, signal).await?;
        }
        if last_entry.is_some() {
            self.row.progress = state.call.clone();
            calls::save(tx, &self.row);
        }
        self.state = state;
        Ok((reply, last_entry))
    }

    /// Its outcome, if it can get no further permit.
    pub async fn outcome(&self, tx: &mut Tx) -> Result<Option<Outcome>> {
        let Some(first) = self.progress().repeats() else {
            return outcome_of(tx, self.id(), self.progress()).await;
        };
        // Until the first call has ended, nobody knows what its repeat should be told.
        let progress = Self::load(tx, first).await?.state.call;
        Ok(outcome_of(tx, first, &progress).await?.or(Some(Outcome::Unknown(first))))
    }
}

async fn outcome_of(tx: &mut Tx, id: CallId, progress: &CallProgress) -> Result<Option<Outcome>> {
    let mut details = Vec::new();
    for index in progress.outcome_entries() {
        details.push((index, tx.take_detail(id, index).await?));
    }
    Ok(progress.outcome(id, |index| details.iter().find(|(at, _)| *at == index)?.1.as_ref()))
}

/// Keeps the index of requests up with an entry. `latest` is the call's request after the step.
async fn index_request(tx: &mut Tx, body: &Body, latest: Option<&Request>) -> Result<()> {
    match (body, latest) {
        (Body::Escalation { .. } | Body::Amendment { .. }, Some(opened)) => {
            requests::insert(tx, opened, Audience::default()).await
        }
        (Body::Closure { request, state, .. }, _) => {
            outbox::remove_all(tx, protocol::NOTICES, &request.to_string()).await?;
            requests::set_closed(tx, *request, *state).await
        }
        _ => Ok(()),
    }
}

/// Posts a signal to a request's workflow. One that has yet to start will ask by itself.
async fn send(tx: &mut Tx, Signal { request, namespace, vote }: Signal) -> Result<()> {
    if !requests::audience(tx.db(), request).await?.signalled {
        return Ok(());
    }
    let text = vote.map_or_else(|| protocol::wake_signal(request), |vote| json::text_of(&vote));
    outbox::post(tx, &protocol::channel(&namespace), &protocol::workflow_id(request), &text).await
}
