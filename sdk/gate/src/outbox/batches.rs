//! When a message waits for the rest of a batch, so that people are told of the batch once.
//!
//! A batch is the requests of one session, or else one run, and one tool. Nothing marks its last
//! request, so it counts as complete once none has opened for a short while.

use std::collections::HashMap;
use std::time::Duration;

use permitslip_core::{Request, Run, Time};

use super::notices::OPENED;
use super::routing::Notice;
use crate::store::outbox::OutboxMessage;

/// A batch is complete once none of its requests has opened for this long.
const QUIET: Duration = Duration::from_secs(2);

/// No notice waits longer for a batch, so an agent in a loop cannot keep people from being told.
const MAX_WAIT: Duration = Duration::from_mins(1);

#[derive(PartialEq, Eq, Hash)]
enum Conversation<'a> {
    Session(&'a str),
    Run(&'a str, &'a str),
}

/// How much longer the message of these rows, which say `notices`, waits for more requests.
pub(super) fn wait(rows: &[OutboxMessage], notices: &[Notice], now: Time) -> Option<Duration> {
    let oldest = rows.iter().map(|row| row.written).min()?;
    // A row from far in the future shows that the clock has jumped back.
    let is_new = |row: &OutboxMessage| row.tries == 0 && row.written <= now + MAX_WAIT;
    if !rows.iter().all(is_new) {
        return None;
    }
    let written: HashMap<_, _> = rows.iter().map(|row| (&*row.address, row.written)).collect();
    let mut batches: HashMap<_, Vec<Time>> = HashMap::new();
    for notice in notices {
        if let Notice::Request { event, request } = notice
            && event == OPENED
        {
            let time = written.get(request.id.to_string().as_str());
            batches.entry(batch_of(request)).or_default().extend(time);
        }
    }
    // A lone request may be a batch's first. It holds no older notice back, or a steady stream of
    // unrelated requests would.
    let may_grow = |times: &&Vec<Time>| times.len() > 1 || times.contains(&oldest);
    let latest = *batches.values().filter(may_grow).flatten().max()?;
    let until = (latest + QUIET).min(oldest + MAX_WAIT);
    (now < until).then(|| until.since(now).min(QUIET))
}

fn batch_of(request: &Request) -> (Conversation<'_>, &str) {
    let subject = &request.decision.subject;
    let Run { workflow_id, run_id, .. } = &subject.run;
    let shown = request.shown.as_ref();
    let session = shown.and_then(|it| it.caller.session.as_ref().or(it.context.session.as_ref()));
    let run = Conversation::Run(workflow_id, run_id);
    (session.map_or(run, |name| Conversation::Session(name)), &subject.tool)
}
