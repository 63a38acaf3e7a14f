//! The migration from format 1, in one transaction.
//!
//! Entries never change. Each call's state is worked out again from its entries, the hashes that
//! outlive erasure are keyed, and the head, the sessions and the invitations are signed.

use std::sync::Arc;

use permitslip_core::{CallId, Digest, Event, Head, Record, Request, Snapshot, State, Time, step};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::calls::{self, CallCache, CallRow};
use super::db::{Cell, Conn, Sql};
use super::inbox_secrets::{self, InboxSecret};
use super::passport_index::IndexRef;
use super::requests::{self, Audience};
use super::reservations::Reservations;
use super::{
    Active, Location, StoreHead, Tx, check, entries, format, from_json, lookup_keys, parsed,
};
use crate::error::{Error, Result};
use crate::keys::{Keyring, LookupKey};

/// How many calls are in memory at once. An entry's texts may take megabytes.
const CALLS_AT_ONCE: i64 = 64;
const HASHES_AT_ONCE: i64 = 4096;

/// The columns `id, identity, salt, likeness, twin, time, progress` of an old call.
type OldCall = (String, String, Option<String>, String, Option<String>, i64, String);

/// What format 1 knew of a call besides its entries.
#[derive(Deserialize)]
struct OldProgress {
    holds: Reservations,
    settled: bool,
    end: Option<IgnoredAny>,
}

/// The same for a request.
#[derive(Deserialize)]
struct OldAudience {
    announced: Option<Time>,
    signalled: bool,
}

/// Migrates the store and commits the transaction that `conn` is in.
pub(super) async fn from_format_1(
    mut conn: Conn,
    location: &Location,
    keys: Arc<Keyring>,
    now: Time,
) -> Result<Conn> {
    // Writing to the head waits for any older worker that holds its lock.
    let query = Sql::new("UPDATE head SET changed = changed RETURNING state");
    let old_head: String = query.one(&mut conn).await?;
    let ledger: Head = from_json(&old_head)?;
    // The head is about to be signed, so it must not vouch for a ledger with a hidden change.
    let (changes, passports) = check::entries(&mut conn, &ledger).await?;
    conn.script(include_str!("before.sql")).await?;
    format::create_tables(&mut conn).await?;
    let passports = passports.save(IndexRef::default(), &mut conn);
    let head = StoreHead { ledger, changes, passports, ..StoreHead::default() };
    let active = Arc::new(Active::trusting(&keys.trusted, None)).at(&head, &mut conn).await?;
    keys.signer(inbox_secrets::SIGNERS, active.authority()).map_err(|_| Error::OlderStore)?;
    let mut tx = Tx::new(conn, head, active.clone(), keys, now);
    // The last entry's signature covers the whole chain.
    let last = tx.size().saturating_sub(1);
    entries::at(tx.db(), last).await?;
    let current = active.authority().keys().iter().filter(|it| !it.retired);
    let key = lookup_keys::create(&mut tx, &current.filter_map(|it| it.public).collect::<Vec<_>>())
        .await?;

    sign_inbox_secrets(&mut tx).await?;
    key_hashes(&mut tx, &key).await?;
    let mut after = Some(String::new());
    while let Some(last) = after {
        after = convert_calls(&mut tx, &key, &last).await?;
    }
    tx.writing().script(include_str!("after.sql")).await?;
    tx.commit(location).await?;
    Ok(tx.conn)
}

async fn sign_inbox_secrets(tx: &mut Tx) -> Result<()> {
    let query = Sql::new("SELECT hash, name, credential, issued, expires FROM passes");
    let rows: Vec<(String, String, Option<String>, i64, i64)> = query.all(&mut tx.conn).await?;
    for (hash, name, credential, issued, expires) in rows {
        let credential = credential.as_deref().map(parsed).transpose()?;
        let (issued, expires) = (Time(issued), Time(expires));
        InboxSecret { name, credential, issued, hash, expires, ledger_size: tx.size() }
            .insert(tx)
            .await?;
    }
    Ok(())
}

async fn key_hashes(tx: &mut Tx, key: &LookupKey) -> Result<()> {
    let mut after = String::new();
    loop {
        let query = Sql::new("SELECT hash FROM old_hashes WHERE hash > $1 ORDER BY hash LIMIT $2");
        let hashes: Vec<String> = query.bind(&after).bind(HASHES_AT_ONCE).all(&mut tx.conn).await?;
        let Some(last) = hashes.last() else { return Ok(()) };
        after.clone_from(last);
        let row = |hash: &String| {
            Ok(vec![Cell::text(hash), Cell::text(key.hide(parsed(hash)?).to_string())])
        };
        tx.conn.queue(Sql::inserts(
            "keyed_hashes",
            "",
            hashes.iter().map(row).collect::<Result<_>>()?,
        ));
    }
}

/// Converts the calls whose ids follow `after`, with their requests. Gives the last id, if there was one.
async fn convert_calls(tx: &mut Tx, key: &LookupKey, after: &str) -> Result<Option<String>> {
    let sql = "SELECT id, identity, salt, likeness, twin, time, progress FROM old_calls \
               WHERE id > $1 ORDER BY id LIMIT $2";
    let rows: Vec<OldCall> =
        Sql::new(sql).bind(after).bind(CALLS_AT_ONCE).all(&mut tx.conn).await?;
    let ids: Vec<CallId> = rows.iter().map(|row| parsed(&row.0)).collect::<Result<_>>()?;
    let mut histories = entries::of_calls(tx.db(), &ids, "").await?;
    let last = rows.last().map(|row| row.0.clone());
    for (id, (_, identity, salt, duplicate_hash, args_hash, time, old)) in ids.into_iter().zip(rows)
    {
        let history = histories.remove(&id).unwrap_or_default();
        let (state, earlier) = State::replay(history.iter().map(Record::parts));
        for request in earlier.iter().chain(&state.request) {
            convert_request(tx, request).await?;
        }
        let old: OldProgress = from_json(&old)?;
        let mut row = CallRow {
            id,
            progress: state.call,
            reservations: old.holds.keyed(key),
            session: None,
            identity: key.hide(parsed(&identity)?),
            salt: salt.as_deref().map(parsed).transpose()?,
            duplicate_hash: duplicate_hash.parse::<Digest>().ok(),
            new: Some((args_hash, Time(time))),
        };
        if old.settled || old.end.is_some() {
            settle(tx, &mut row).await?;
        }
        calls::save(tx, &row);
    }
    tx.writing().flush().await?;
    tx.calls = CallCache::default();
    Ok(last)
}

/// Format 1 could stop a call's permits with no entry to say so. This adds that entry.
async fn settle(tx: &mut Tx, row: &mut CallRow) -> Result<()> {
    let state = State { call: row.progress.clone(), request: None };
    let reason = "the call had been given up before the store's upgrade";
    // That text tells nothing about the call, so an erased call keeps it too.
    let world = Snapshot { is_erased: false, ..row.snapshot(tx)? };
    let transition = step(state, Event::Settle { reason }, &world)?;
    row.progress = transition.state.call;
    for (body, detail) in transition.entries {
        tx.append(body, detail).await?;
    }
    Ok(())
}

async fn convert_request(tx: &mut Tx, request: &Request) -> Result<()> {
    let query = Sql::new("SELECT progress FROM old_requests WHERE id = $1");
    let old: String = query.bind(request.id.to_string()).one(&mut tx.conn).await?;
    let OldAudience { announced, signalled } = from_json(&old)?;
    requests::insert(tx, request, Audience { announced, signalled }).await
}
