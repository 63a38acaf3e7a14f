//! The walk over a ledger's lines.
//!
//! Lines are taken a page at a time. Reading them, their signatures and their decisions are spread
//! over all cores; only what depends on the entries before is done in order.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use permitslip_core::merkle::Tree;
use permitslip_core::{
    Authority, Body, Change, Checkpoint, Fault, Head, KeyId, PublicKey, SignedDigest, all_signed,
};
use rayon::prelude::*;

use crate::bundle::{ParsedEntry, ParsedLine};
use crate::calls::Calls;
use crate::documents::Documents;
use crate::engine::LatestEngine;
use crate::replay::Replay;
use crate::reservations::{ReservationEvent, Reservations};
use crate::scratch::Scratch;
use crate::sessions::{self, Sessions};
use crate::{Audit, Header, Line, counters};

/// How many signatures are verified as one.
pub(crate) const BATCH: usize = 1024;

/// What an auditor has from other sources than the ledger's keeper.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    /// The registry key that signed the ledger's first entry must be among these.
    pub keys: Vec<PublicKey>,
    /// The checkpoints that the anchors hold.
    pub anchored: Vec<Checkpoint>,
    /// Whether the anchors may run past the entries, as they do once a bundle has aged.
    pub partial: bool,
}

/// Why an audit failed.
#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    /// The first entry that does not verify.
    #[error("ledger entry {index} does not verify: {fault}")]
    Entry {
        /// The entry.
        index: u64,
        /// What is wrong with it.
        fault: Fault,
    },
    /// The first line is no bundle's.
    #[error(
        "this is not a bundle of the format {}; make one with `permitslip audit export`",
        Header::FORMAT
    )]
    NoBundle,
    /// The bundle or the scratch file cannot be used.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Checks a ledger's lines in order. Its memory holds one page, and the calls that have not ended.
pub struct Auditor<S> {
    authority: Authority,
    head: Head,
    /// The tree that each entry proves its place in, if the entries are only some of the ledger's.
    excerpt: Option<Tree>,
    next: u64,
    first_key: Option<KeyId>,
    /// The checkpoints that are still ahead, by size, and whether an anchor holds them.
    ahead: BTreeMap<u64, Vec<(Checkpoint, bool)>>,
    partial: bool,
    documents: Documents,
    engine: LatestEngine,
    calls: Calls,
    reservations: Reservations,
    sessions: Sessions,
    scratch: Scratch<S>,
    audit: Audit,
}

/// The checks of one entry that no later entry waits for.
struct Deferred {
    index: u64,
    signed: SignedDigest,
    replay: Option<Replay>,
}

/// What those checks give for some entries in a row.
#[derive(Default)]
struct Checked {
    events: Vec<ReservationEvent>,
    decided_again: u64,
    other_engine: u64,
}

impl<S: Read + Write + Seek> Auditor<S> {
    /// Starts before the first entry. `scratch` is an empty file, which gets 73 bytes for each call
    /// and each thing that it reserves, and a copy of what sessions remember.
    pub fn new(trust: Trust, scratch: S) -> Self {
        let mut auditor = Self {
            authority: Authority::trusting(&trust.keys),
            head: Head::default(),
            excerpt: None,
            next: 0,
            first_key: None,
            ahead: BTreeMap::new(),
            partial: trust.partial,
            documents: Documents::default(),
            engine: LatestEngine::default(),
            calls: Calls::of_ledger(),
            reservations: Reservations::default(),
            sessions: Sessions::default(),
            scratch: Scratch::new(scratch),
            audit: Audit::default(),
        };
        trust.anchored.into_iter().for_each(|checkpoint| auditor.expect(checkpoint, true));
        auditor
    }

    /// Checks the next lines. A few thousand at a time are fastest.
    pub fn check(&mut self, lines: Vec<Line>) -> Result<(), AuditError> {
        self.check_parsed(lines.into_par_iter().map(ParsedLine::of).collect())
    }

    /// Checks that nothing is missing, and says what was proved.
    pub fn finish(mut self) -> Result<Audit, AuditError> {
        if self.excerpt.is_some() && self.audit.texts == 0 {
            return Err(self.fault(Fault::Missing));
        }
        let tree = self.excerpt.unwrap_or(self.head.tree());
        if self.excerpt.is_some() {
            self.reach(tree)?;
        }
        let may_lead = self.partial || self.excerpt.is_some();
        let owed =
            self.ahead.iter().rev().find(|(_, due)| due.iter().any(|it| !(it.1 && may_lead)));
        if let Some((&size, _)) = owed {
            return Err(self.fault(Fault::Cut(size)));
        }
        self.documents.check_all_named().map_err(|fault| self.fault(fault))?;
        let unchecked = self.documents.signatures.finish(&self.authority, self.excerpt.is_some());
        self.audit.unchecked_passports =
            unchecked.map_err(|(index, fault)| AuditError::Entry { index, fault })?;
        let faults =
            [counters::first_fault(&mut self.scratch)?, sessions::first_fault(&mut self.scratch)?];
        if let Some((index, fault)) = faults.into_iter().flatten().min_by_key(|(index, _)| *index) {
            return Err(AuditError::Entry { index, fault });
        }
        let last = self.ahead.keys().next_back().filter(|_| self.excerpt.is_none());
        let beyond = last.map_or(0, |size| size.saturating_sub(tree.size));
        let (repeated, unchecked_memory) = (self.calls.repeated, self.sessions.unchecked);
        Ok(Audit {
            size: tree.size,
            root: tree.root,
            beyond,
            repeated,
            unchecked_memory,
            ..self.audit
        })
    }

    /// Takes in a bundle's header, which says what its entries must add up to.
    pub(crate) fn start(&mut self, Header { call, checkpoint, .. }: Header) {
        self.excerpt = call.map(|_| checkpoint.tree());
        self.audit.call = call;
        if call.is_some() {
            self.calls = Calls::default();
        }
        self.expect(checkpoint, false);
    }

    fn expect(&mut self, checkpoint: Checkpoint, anchored: bool) {
        self.ahead.entry(checkpoint.tree().size).or_default().push((checkpoint, anchored));
    }

    pub(crate) fn check_parsed(
        &mut self,
        lines: Vec<Result<ParsedLine, Fault>>,
    ) -> Result<(), AuditError> {
        let mut deferred = Vec::with_capacity(lines.len());
        let in_order = lines.into_iter().try_for_each(|line| self.follow(line, &mut deferred));
        // These lie at or before whatever stopped the walk, and a changed entry explains the rest.
        let batches: Vec<_> = deferred.into_par_iter().chunks(BATCH).map(check_deferred).collect();
        for checked in batches {
            let Checked { events, decided_again, other_engine } = checked?;
            self.audit.decided_again += decided_again;
            self.audit.other_engine += other_engine;
            events.into_iter().for_each(|next| self.reservations.follow(next, &mut self.scratch));
        }
        in_order?;
        Ok(self.scratch.flush()?)
    }

    fn follow(
        &mut self,
        line: Result<ParsedLine, Fault>,
        deferred: &mut Vec<Deferred>,
    ) -> Result<(), AuditError> {
        let is_inside_proof = self.excerpt.is_some() && self.audit.entries > 0;
        let added = match line.map_err(|fault| self.fault(fault))? {
            ParsedLine::Entry(parsed) => return self.take(*parsed, deferred),
            ParsedLine::Checkpoint(checkpoint) => {
                self.expect(checkpoint, false);
                Ok(())
            }
            ParsedLine::Policy(policy) => self.documents.add_policy(policy),
            ParsedLine::Passport(it) if is_inside_proof => Err(Fault::StrayDocument(it.digest())),
            ParsedLine::Passport(passport) => self.documents.add_passport(passport),
        };
        added.map_err(|fault| self.fault(fault))
    }

    fn take(
        &mut self,
        parsed: ParsedEntry,
        deferred: &mut Vec<Deferred>,
    ) -> Result<(), AuditError> {
        self.check_place(&parsed).map_err(|fault| self.fault(fault))?;
        let (index, hash) = (parsed.entry.index, parsed.hash);
        let at = |fault| AuditError::Entry { index, fault };
        let key = parsed.entry.signer(&self.authority).map_err(at)?;
        let signed = SignedDigest { key, hash, sig: parsed.sig };
        self.first_key.get_or_insert(parsed.entry.key_id);
        let (replay, judged) = match self.judge(parsed) {
            Ok(replay) => (replay, Ok(())),
            Err(fault) => (None, Err(at(fault))),
        };
        deferred.push(Deferred { index, signed, replay });
        judged?;
        self.next = index + 1;
        if self.excerpt.is_none() {
            self.head.push(hash);
            if self.ahead.contains_key(&self.next) {
                self.reach(self.head.tree())?;
            }
        }
        Ok(())
    }

    fn check_place(
        &self,
        ParsedEntry { entry, hash, proof, .. }: &ParsedEntry,
    ) -> Result<(), Fault> {
        match self.excerpt {
            None if entry.index == self.next && proof.is_empty() => Ok(()),
            None if entry.index == self.next => {
                Err(Fault::Unreadable("a whole ledger has no inclusion proofs".into()))
            }
            Some(tree) if entry.index >= self.next => {
                let included = tree.includes(entry.index, *hash, proof);
                if included { Ok(()) } else { Err(Fault::NotIncluded(entry.index)) }
            }
            _ => Err(Fault::OutOfPlace(entry.index)),
        }
    }

    /// Checks what an entry says, but for the decision that it gives back to be made again.
    fn judge(&mut self, parsed: ParsedEntry) -> Result<Option<Replay>, Fault> {
        let ParsedEntry { entry, detail, detail_fits, .. } = parsed;
        if self.excerpt.is_none() && entry.prev_entry_hash != self.head.last() {
            return Err(Fault::BrokenChain);
        }
        if !detail_fits {
            return Err(Fault::OtherDetail);
        }
        if self.audit.call.is_some_and(|own| entry.body.call().is_some_and(|call| call != own)) {
            return Err(Fault::Unreadable("it is about another call than the proof".into()));
        }
        self.audit.count(&entry, detail.as_ref());
        match self.excerpt {
            None => self.documents.follow_ledger(&entry, &self.authority)?,
            Some(_) => self.documents.follow_proof(&entry, &self.authority)?,
        }
        if let Body::Change(changed) = entry.body {
            if let Change::Key(key) = &changed.to {
                self.documents.signatures.add_key(key)?;
            }
            self.authority.apply(entry.index, entry.time, changed.to);
            return Ok(None);
        }
        let replay = self.documents.replay(entry, detail, &self.authority)?;
        self.calls.follow(&replay, &self.authority, &mut self.scratch)?;
        self.engine.follow(&replay.entry.body)?;
        if self.excerpt.is_none() {
            let policy_of = |tool: &str| self.documents.policy_of(tool, &self.authority);
            self.sessions.follow(&replay, policy_of, &mut self.scratch);
        } else if replay.plaintext().is_some_and(|it| !it.context.memory.is_empty()) {
            self.sessions.unchecked += 1;
        }
        Ok(Some(replay))
    }

    /// Holds the checkpoints of this size against the tree that the entries give.
    fn reach(&mut self, tree: Tree) -> Result<(), AuditError> {
        for (checkpoint, anchored) in self.ahead.remove(&tree.size).unwrap_or_default() {
            let is_own = self.first_key.is_some_and(|key| checkpoint.is_of(key));
            // An anchor's copy may bear witnesses' signatures. In a bundle they would go unchecked.
            let is_checkable = anchored || checkpoint == checkpoint.without_witnesses();
            let fault = if is_own && checkpoint.tree() != tree {
                Fault::Rewritten(tree.size)
            } else if !is_own || !is_checkable || checkpoint.signer(&self.authority).is_none() {
                Fault::ForeignCheckpoint(tree.size)
            } else {
                self.audit.anchored = if anchored { tree.size } else { self.audit.anchored };
                continue;
            };
            return Err(AuditError::Entry { index: self.audit.anchored, fault });
        }
        Ok(())
    }

    fn fault(&self, fault: Fault) -> AuditError {
        AuditError::Entry { index: self.next, fault }
    }
}

fn check_deferred(entries: Vec<Deferred>) -> Result<Checked, AuditError> {
    let batch_holds = all_signed(entries.iter().map(|it| &it.signed), rand::rng());
    let mut checked = Checked::default();
    for Deferred { index, signed, replay } in entries {
        let at = |fault| AuditError::Entry { index, fault };
        if !batch_holds && !signed.key.signed(&signed.hash.0, &signed.sig) {
            return Err(at(Fault::BadSignature));
        }
        let Some(replay) = replay else { continue };
        let redecided = replay.decide().map_err(at)?;
        if let Some(redecided) = &redecided {
            checked.decided_again += u64::from(redecided.is_same);
            checked.other_engine += u64::from(!redecided.is_same);
        }
        let increments = redecided.map(|it| it.increments);
        checked.events.extend(ReservationEvent::of(&replay.entry, increments));
    }
    Ok(checked)
}
