//! The ledger as evidence: audited in place, written out whole, or proved for one call.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;

use permitslip_audit::{Audit, Auditor, Header, Line, Trust};
use permitslip_core::{
    Body, CallId, Change, Checkpoint, Digest, Fault, Head, Passport, Record, SignedEntry, folded,
    merkle,
};
use serde::Serialize;

use super::checkpoints;
use crate::error::{Error, Result};
use crate::store::entries::StoredEntry;
use crate::store::{Db, Store, anchors, check, documents, entries};

/// Whether a bundle holds the texts beside its entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Texts {
    /// Only their salted hashes. No call can be decided again.
    Withheld,
    /// Arguments, facts, callers, reasons and results.
    Included,
}

/// Reads the first `size` entries, with each document before the change that names it.
struct Pages<'a> {
    store: &'a Store,
    texts: Texts,
    next: u64,
    size: u64,
    policies: HashSet<Digest>,
}

/// Audits the entries, and then holds the store's other columns against them.
pub(super) async fn audit(
    store: &Store,
    anchored: Vec<Checkpoint>,
    mut progress: impl FnMut(u64, u64),
) -> Result<(Audit, Head)> {
    let noted = noted_checkpoints(store).await?;
    let head = store.reader().await?.head().clone();
    let trust = Trust { keys: store.keys.trusted.clone(), anchored, partial: false };
    let mut auditor = Auditor::new(trust, tempfile::tempfile()?);
    auditor.check(noted.into_iter().map(Line::Checkpoint).collect())?;
    let mut pages = Pages::new(store, head.size(), Texts::Included);
    while let Some(lines) = pages.read().await? {
        let checked = tokio::task::spawn_blocking(|| auditor.check(lines).map(|()| auditor));
        auditor = checked.await.map_err(std::io::Error::from)??;
        progress(pages.next, head.size());
    }
    let audit = auditor.finish()?;
    if audit.size < head.size() {
        return Err(Error::Ledger { index: audit.size, fault: Fault::Missing });
    }
    if audit.root != head.root() {
        return Err(Error::Ledger {
            index: head.size().saturating_sub(1),
            fault: Fault::OtherHead,
        });
    }
    check::columns(store).await?;
    Ok((audit, head))
}

pub(super) async fn whole(
    store: &Store,
    texts: Texts,
    mut out: impl Write,
    mut progress: impl FnMut(u64, u64),
) -> Result<Checkpoint> {
    let earlier = noted_checkpoints(store).await?;
    let checkpoint = checkpoints::sign(store).await?;
    write(&mut out, &Header::new(checkpoint.clone(), None))?;
    earlier.into_iter().try_for_each(|it| write(&mut out, &Line::Checkpoint(it)))?;
    let mut pages = Pages::new(store, checkpoint.tree().size, texts);
    while let Some(lines) = pages.read().await? {
        lines.iter().try_for_each(|line| write(&mut out, line))?;
        progress(pages.next, pages.size);
    }
    out.flush()?;
    Ok(checkpoint)
}

pub(super) async fn one_call(
    store: &Store,
    call: CallId,
    texts: Texts,
    mut out: impl Write,
) -> Result<Checkpoint> {
    let mut own = entries::of_call(store.reader().await?.db(), call).await?;
    let last = own.last().ok_or_else(|| Error::not_found("call", call))?.entry.index;
    let covering = noted_checkpoints(store).await?.into_iter().filter(|it| it.tree().size > last);
    let checkpoint = match covering.min_by_key(|it| it.tree().size) {
        Some(checkpoint) => checkpoint,
        None => checkpoints::sign(store).await?,
    };
    write(&mut out, &Header::new(checkpoint.clone(), Some(call)))?;

    let (mut reader, size) = (store.reader().await?, checkpoint.tree().size);
    let (documents, parties) = Parties::of(&own, reader.db()).await?;
    documents.iter().try_for_each(|line| write(&mut out, line))?;
    let changes = entries::changes(reader.db(), 0..size).await?.into_iter();
    own.extend(changes.filter(|it| parties.rest_on(&it.entry.body, it.entry.index < last)));
    own.sort_by_key(|record| record.entry.index);
    for Record { entry, signed: SignedEntry { sig, text }, detail, .. } in own {
        let proof = entries::hashes(reader.db(), merkle::inclusion(entry.index, size)).await?;
        let detail = detail.filter(|_| texts == Texts::Included);
        write(&mut out, &Line::Entry { detail, proof, sig, text })?;
    }
    out.flush()?;
    Ok(checkpoint)
}

/// The checkpoints that the store says its anchors hold.
async fn noted_checkpoints(store: &Store) -> Result<Vec<Checkpoint>> {
    let anchors = anchors::all(store.reader().await?.db()).await?;
    Ok(anchors.into_iter().filter_map(|it| Some(it.last?.0.without_witnesses())).collect())
}

impl<'a> Pages<'a> {
    fn new(store: &'a Store, size: u64, texts: Texts) -> Self {
        Self { store, texts, next: 0, size, policies: HashSet::new() }
    }

    async fn read(&mut self) -> Result<Option<Vec<Line>>> {
        let mut reader = self.store.reader().await?;
        let page = entries::unverified_page(
            reader.db(),
            self.next..self.size,
            self.texts == Texts::Included,
        )
        .await?;
        let Some(last) = page.last() else { return Ok(None) };
        self.next = last.index + 1;
        let mut lines = Vec::new();
        for StoredEntry { signed, detail, .. } in page {
            lines.extend(self.documents(&signed, reader.db()).await?);
            let SignedEntry { sig, text } = signed;
            lines.push(Line::Entry { detail, proof: Vec::new(), sig, text });
        }
        Ok(Some(lines))
    }

    /// The documents that a change brings in. What is unreadable or missing is the auditor's to find.
    async fn documents(&mut self, signed: &SignedEntry, mut db: Db<'_>) -> Result<Vec<Line>> {
        // Sparing the other entries a second reading halves the time of an export.
        let is_change = signed.text.starts_with(r#"{"body":{"change":"#);
        let body = is_change.then(|| signed.unverified().ok()).flatten().map(|entry| entry.body);
        let Some(Body::Change(changed)) = body else { return Ok(Vec::new()) };
        let mut lines = Vec::new();
        match changed.to {
            Change::Policy { tools, .. } => {
                for (_, hash) in tools.iter().filter(|(_, hash)| !self.policies.contains(hash)) {
                    lines.extend(documents::text(db.again(), *hash).await?.map(Line::Policy));
                }
                self.policies = tools.into_iter().map(|(_, hash)| hash).collect();
            }
            Change::Passport { holding: Some(holding), .. } => {
                lines.extend(documents::text(db, holding.hash).await?.map(Line::Passport));
            }
            _ => {}
        }
        Ok(lines)
    }
}

/// The agent and the approvers of one call. Its proof names no others.
#[derive(Default)]
struct Parties {
    agents: HashSet<String>,
    approvers: HashSet<String>,
}

impl Parties {
    /// Also gives the policies and passports that the call was decided with.
    async fn of(records: &[Record], mut db: Db<'_>) -> Result<(Vec<Line>, Self)> {
        let (mut lines, mut parties) = (Vec::new(), Self::default());
        let decisions = || records.iter().filter_map(|record| record.entry.body.decision());
        for hash in decisions().filter_map(|it| it.subject.policy_version).collect::<BTreeSet<_>>()
        {
            lines.extend(documents::text(db.again(), hash).await?.map(Line::Policy));
        }
        let passports = decisions().flat_map(|it| it.passport.iter().chain(&it.parents));
        for hash in passports.map(|it| it.hash).collect::<BTreeSet<_>>() {
            let text = documents::text(db.again(), hash).await?.unwrap_or_default();
            parties.agents.insert(Passport::parse(&text).map_err(Error::damaged)?.agent().into());
            lines.push(Line::Passport(text));
        }
        for record in records {
            parties.agents.extend(record.plaintext().map(|it| it.caller.agent.clone()));
            parties.approvers.extend(record.entry.body.actor().map(folded));
        }
        Ok((lines, parties))
    }

    /// Later changes of keys count too, since one of those keys signs the checkpoint.
    fn rest_on(&self, body: &Body, is_earlier: bool) -> bool {
        let Body::Change(changed) = body else { return false };
        match &changed.to {
            Change::Key(_) => true,
            _ if !is_earlier => false,
            Change::Passport { agent, .. } | Change::Status { agent, .. } => {
                self.agents.contains(agent)
            }
            Change::Approver(approver) => self.approvers.contains(&folded(&approver.name)),
            Change::ApproverRemoved(name) => self.approvers.contains(&folded(name)),
            Change::ApiKey(_) | Change::ApiKeyRevoked(_) => false,
            _ => true,
        }
    }
}

fn write(out: &mut impl Write, line: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, line).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}
