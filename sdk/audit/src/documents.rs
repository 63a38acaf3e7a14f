//! The policies and passports of the day, and the check that a decision names those.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use permitslip_core::{
    Authority, Body, Change, Changed, Detail, Digest, Entry, Fault, Passport, PassportSeen,
    ToolPolicy,
};

use crate::passports::PassportSignatures;
use crate::replay::Replay;

#[derive(Default)]
pub(crate) struct Documents {
    policies: HashMap<Digest, Arc<ToolPolicy>>,
    passports: HashMap<Digest, Passport>,
    /// Those that have come, and that no entry has named since.
    unnamed: BTreeSet<Digest>,
    pub signatures: PassportSignatures,
}

impl Documents {
    pub(crate) fn add_policy(&mut self, policy: Box<ToolPolicy>) -> Result<(), Fault> {
        let hash = policy.hash();
        self.unnamed.insert(hash);
        self.policies
            .insert(hash, policy.into())
            .map_or(Ok(()), |_| Err(Fault::StrayDocument(hash)))
    }

    /// A passport comes again whenever a change names it, also if its agent holds it already.
    pub(crate) fn add_passport(&mut self, passport: Passport) -> Result<(), Fault> {
        let hash = passport.digest();
        self.passports.insert(hash, passport);
        if self.unnamed.insert(hash) { Ok(()) } else { Err(Fault::StrayDocument(hash)) }
    }

    /// In a whole ledger, the documents before an entry are those that its change brings in. Those
    /// that it replaces are dropped.
    pub(crate) fn follow_ledger(&mut self, entry: &Entry, before: &Authority) -> Result<(), Fault> {
        match &entry.body {
            Body::Change(Changed { to: Change::Policy { tools, .. }, .. }) => {
                tools.iter().try_for_each(|(_, hash)| self.name_policy(*hash))?;
                let active: HashSet<_> = tools.iter().map(|(_, hash)| hash).collect();
                self.policies.retain(|hash, _| active.contains(hash));
            }
            Body::Change(Changed { to: Change::Passport { agent, holding }, .. }) => {
                let new = holding.map(|it| it.hash);
                if let Some(old) = before.passports().get(agent).filter(|it| Some(it.hash) != new) {
                    self.passports.remove(&old.hash);
                }
                new.into_iter()
                    .try_for_each(|hash| self.name_passport(hash, entry.index, before))?;
            }
            _ => {}
        }
        self.check_all_named()
    }

    /// A proof starts with the documents that its decisions name.
    pub(crate) fn follow_proof(
        &mut self,
        entry: &Entry,
        authority: &Authority,
    ) -> Result<(), Fault> {
        let Some(decided) = entry.body.decision() else { return Ok(()) };
        decided.subject.policy_version.into_iter().try_for_each(|hash| self.name_policy(hash))?;
        let mut passports = decided.passport.iter().chain(&decided.parents);
        passports.try_for_each(|seen| self.name_passport(seen.hash, entry.index, authority))
    }

    pub(crate) fn check_all_named(&self) -> Result<(), Fault> {
        self.unnamed.first().map_or(Ok(()), |&hash| Err(Fault::StrayDocument(hash)))
    }

    /// An entry with the documents that its decision names, which must be the active ones.
    pub(crate) fn replay(
        &self,
        entry: Entry,
        detail: Option<Detail>,
        authority: &Authority,
    ) -> Result<Replay, Fault> {
        let replay = Replay { entry, detail, policy: None, passport: None, parents: Vec::new() };
        let Some(decided) = replay.entry.body.decision() else { return Ok(replay) };
        let subject = &decided.subject;
        if subject.policy_version != authority.tools().get(&subject.tool).copied() {
            return Err(Fault::OtherPolicy);
        }
        let policy = subject.policy_version.map(|hash| self.policy(hash).cloned()).transpose()?;
        let passport = decided.passport.and_then(|seen| self.passports.get(&seen.hash)).cloned();

        // Once the caller is erased, the passport still says whose it is.
        let caller = replay.plaintext().map(|it| it.caller.agent.as_str());
        let agent = caller.or(passport.as_ref().map(Passport::agent));
        let active = agent.map(|agent| self.active(agent, authority)).transpose()?.flatten();
        // A gate that cannot read a passport decides without it, and so permits nothing.
        if decided.passport.is_some() && decided.passport != active {
            return Err(Fault::OtherPassport);
        }
        let parent = |seen: &PassportSeen| match self.passports.get(&seen.hash) {
            Some(it) if self.active(it.agent(), authority)? == Some(*seen) => Ok(it.clone()),
            _ => Err(Fault::OtherPassport),
        };
        let parents = decided.parents.iter().map(parent).collect::<Result<_, _>>()?;
        Ok(Replay { policy, passport, parents, ..replay })
    }

    /// The policy that a tool has now.
    pub(crate) fn policy_of(&self, tool: &str, authority: &Authority) -> Option<&ToolPolicy> {
        Some(self.policies.get(authority.tools().get(tool)?)?)
    }

    /// The passport that an agent holds now, with its status.
    fn active(&self, agent: &str, authority: &Authority) -> Result<Option<PassportSeen>, Fault> {
        let held = authority.passports().get(agent).map(|held| self.passport(held.hash));
        Ok(held.transpose()?.map(|it| PassportSeen {
            hash: it.digest(),
            status: authority.hold(agent).unwrap_or(it.status()),
        }))
    }

    fn name_policy(&mut self, hash: Digest) -> Result<(), Fault> {
        self.unnamed.remove(&hash);
        self.policy(hash).map(drop)
    }

    fn name_passport(&mut self, hash: Digest, index: u64, keys: &Authority) -> Result<(), Fault> {
        let passport = self.passport(hash)?.clone();
        if self.unnamed.remove(&hash) {
            self.signatures.add(index, &passport, keys)
        } else {
            Ok(())
        }
    }

    fn policy(&self, hash: Digest) -> Result<&Arc<ToolPolicy>, Fault> {
        self.policies.get(&hash).ok_or(Fault::NoDocument("policy", hash))
    }

    fn passport(&self, hash: Digest) -> Result<&Passport, Fault> {
        self.passports.get(&hash).ok_or(Fault::NoDocument("passport", hash))
    }
}
