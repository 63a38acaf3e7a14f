//! What an audit proved, and what it did not.

use std::time::Duration;

use permitslip_core::{AttemptStatus, Body, CallId, Detail, Digest, Entry, Proof, Salt, Time};
use serde::Serialize;

use crate::engine::is_refused_by_gate;

/// How far the clocks of a deployment's machines may be apart.
const SKEW: Duration = Duration::from_mins(1);

/// The result of an audit that found no fault.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The one call that was audited, if it was not the whole ledger.
    pub call: Option<CallId>,
    /// The ledger's size.
    pub size: u64,
    /// Its Merkle root.
    pub root: Digest,
    /// How many entries were checked.
    pub entries: u64,
    /// How many of the ledger's first entries an anchor vouches for.
    pub anchored: u64,
    /// How many later entries the anchors know of.
    pub beyond: u64,
    /// How many entries hold a decision.
    pub decisions: u64,
    /// Those that were made again, with the same result.
    pub decided_again: u64,
    /// Those whose input was erased or left out.
    pub undisclosed: u64,
    /// Those that an earlier engine made, and that today's makes otherwise.
    pub other_engine: u64,
    /// Those that read an answer from a session's memory whose source is missing.
    pub unchecked_memory: u64,
    /// Refusals by the gate itself, such as of a bad token, which no policy decides.
    pub refused_by_gate: u64,
    /// Permits that rest on votes.
    pub approved: u64,
    /// Permits of a tool in observe mode, which ran whatever was decided.
    pub not_enforced: u64,
    /// Permits that were given while an earlier attempt of their call had not reported.
    pub repeated: u64,
    /// Entries that are dated over a minute before an entry that precedes them.
    pub backdated: u64,
    /// The latest time of any entry.
    pub latest: Option<Time>,
    /// Votes that rest on the inbox's word, and not on a key of the voter's own.
    pub attested_votes: u64,
    /// Votes that rest on the word of the application that passed them on.
    pub application_votes: u64,
    /// Permits that rest on a standing approval.
    pub standing: u64,
    /// Entries that hash texts: arguments, results or reasons.
    pub texts: u64,
    /// Those whose texts were not there to check.
    pub missing_texts: u64,
    /// Those whose texts the ledger records as erased.
    pub erased_texts: u64,
    /// Results of which only the hash was kept, as their tools' bindings say.
    pub discarded_results: u64,
    /// The salt of a proof's call, if the proof has its texts.
    #[serde(skip)]
    pub(crate) salt: Option<Salt>,
    /// The hashes of the results of a proof's call.
    #[serde(skip)]
    pub(crate) result_hashes: Vec<Digest>,
    /// A proof's passports that name a signer whom the ledger had not added by its checkpoint.
    pub unchecked_passports: u64,
}

impl Audit {
    /// What this audit did not prove, one sentence each.
    pub fn not_proved(&self) -> Vec<String> {
        let unanchored = match (self.call, self.anchored) {
            (Some(_), _) => "No anchor holds this checkpoint".into(),
            (None, 0) => "No anchor covers any entry".into(),
            (None, first) => format!("No anchor covers entry {first} or those after it"),
        };
        let unexplained = self.missing_texts.saturating_sub(self.erased_texts);
        let counted = [
            (self.beyond, "Later entries that the anchors know of, and that were not seen"),
            (self.undisclosed, "Decisions not made again, since their input is missing"),
            (
                self.other_engine,
                "Decisions of an earlier engine that today's engine makes otherwise",
            ),
            (self.unchecked_memory, "Decisions that rest on a memory whose source is missing"),
            (self.missing_texts - unexplained, "Entries whose texts were erased on record"),
            (
                unexplained,
                match self.call {
                    Some(_) => "Entries whose texts were erased or left out",
                    None => "Entries whose texts were left out, with no erasure on record",
                },
            ),
            (self.discarded_results, "Results of which only the hash was kept"),
            (self.backdated, "Entries dated before an earlier one, so that a clock was wrong"),
            (self.repeated, "Attempts that rest on their tool's word that repeating is safe"),
            (self.attested_votes, "Votes that rest on the inbox's word for who signed in"),
            (self.application_votes, "Votes that rest on an application's word for who cast them"),
            (
                self.call.map_or(0, |_| self.standing),
                "Permits that rest on a standing approval, which only the whole ledger shows",
            ),
            (self.not_enforced, "Calls that ran in observe mode, whatever was decided"),
            (
                self.unchecked_passports,
                "Passports whose own signature is by a key that the proof lacks",
            ),
        ];
        let always = [
            (self.anchored < self.size).then(|| {
                format!("{unanchored}, so the keys' holder could have rewritten the ledger.")
            }),
            self.call.map(|_| "Entries may be left out: a proof shows only what is there.".into()),
        ];
        let counted = counted.into_iter().filter(|(count, _)| *count > 0);
        always
            .into_iter()
            .flatten()
            .chain(counted.map(|(n, what)| format!("{what}: {n}.")))
            .collect()
    }

    /// Whether the call of a proof reported this text as its result. `None` means that
    /// nobody can tell: this is no proof of one call, or it lacks the texts that hold the salt.
    pub fn has_result(&self, text: &str) -> Option<bool> {
        let salt = self.salt?;
        let hashes = [salt.hide_text(text), salt.hide_result(text)];
        Some(self.result_hashes.iter().any(|hash| hashes.contains(hash)))
    }

    pub(crate) fn count(&mut self, Entry { body, time, .. }: &Entry, detail: Option<&Detail>) {
        self.backdated += u64::from(self.latest.is_some_and(|latest| *time + SKEW < latest));
        self.latest = self.latest.max(Some(*time));
        self.entries += 1;
        let is_discarded = matches!(body, Body::Outcome { discarded: true, .. });
        self.discarded_results += u64::from(is_discarded);
        let has_texts = !is_discarded && (body.decision().is_some() || body.text_hash().is_some());
        if self.call.is_some() {
            self.salt = self.salt.or(detail.and_then(Detail::plaintext).map(|it| it.salt));
        }
        self.texts += u64::from(has_texts);
        self.missing_texts += u64::from(has_texts && detail.is_none());
        match body {
            Body::Permit(grant) => {
                self.approved += u64::from(grant.approval.is_some());
                self.standing +=
                    u64::from(grant.approval.as_ref().is_some_and(|it| it.standing.is_some()));
                self.not_enforced += u64::from(grant.not_enforced);
            }
            Body::Outcome { fate: AttemptStatus::Done, text_hash, .. } if self.call.is_some() => {
                self.result_hashes.push(*text_hash);
            }
            Body::Vote(signed) => {
                self.attested_votes += u64::from(matches!(signed.proof, Proof::Attested(_)));
                self.application_votes += u64::from(matches!(signed.proof, Proof::Application(_)));
            }
            Body::Erasure { texts, .. } => {
                self.erased_texts = self.erased_texts.saturating_add(*texts)
            }
            _ => {}
        }
        if body.decision().is_some() {
            let is_gates = is_refused_by_gate(body);
            self.decisions += 1;
            self.refused_by_gate += u64::from(is_gates);
            self.undisclosed += u64::from(!is_gates && detail.is_none());
        }
    }
}
