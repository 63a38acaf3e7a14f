//! The active policy and passports, compiled once and kept up with the ledger's changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use permitslip_core::{
    ApiKey, Args, Authority, Body, Caller, Digest, Fault, Input, Passport, PassportRef, PublicKey,
    Record, Role, Standing, Time, ToolPolicy, Topic, VerifiedPassport,
};

use super::db::Conn;
use super::head::Changes;
use super::passport_index::{IndexRef, PassportIndex};
use super::{StoreHead, documents, entries};
use crate::calendar;
use crate::error::{Error, Result};

/// What the gate decides with at one moment.
#[derive(Clone)]
pub struct Active {
    /// The changes that were taken in.
    pub(super) changes: Changes,
    pub(super) index: Arc<PassportIndex>,
    pub(super) index_ref: IndexRef,
    /// If set, no other agent's passport is read.
    pub(super) only_agent: Option<String>,
    authority: Authority,
    tools: BTreeMap<String, Arc<ToolPolicy>>,
    /// What all tools together do with sessions.
    pub(crate) memory: MemoryUse,
    /// Each passport, as checked against the current registry keys.
    passports: HashMap<String, Arc<Result<VerifiedPassport, Passport>>>,
}

/// A deployment keeps, and pays for, only the memory that its policy uses.
#[derive(Clone, Copy, Default)]
pub(crate) struct MemoryUse {
    pub is_read: bool,
    pub reads_said: bool,
    pub vouches: bool,
}

impl Active {
    pub(crate) fn trusting(registry_keys: &[PublicKey], only_agent: Option<String>) -> Self {
        let authority = Authority::trusting(registry_keys);
        Self {
            changes: Changes::default(),
            index: Arc::default(),
            index_ref: IndexRef::default(),
            only_agent,
            authority,
            tools: BTreeMap::new(),
            memory: MemoryUse::default(),
            passports: HashMap::new(),
        }
    }

    /// The keys and the approvers.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The policy of each bound tool.
    pub fn tools(&self) -> &BTreeMap<String, Arc<ToolPolicy>> {
        &self.tools
    }

    /// An agent's passport, with its status of this moment.
    pub fn standing(&self, agent: &str) -> Option<Standing<'_>> {
        let passport = PassportRef::from(&**self.passports.get(agent)?);
        let status = self.authority.hold(agent).unwrap_or(passport.status());
        Some(Standing { passport, status })
    }

    /// Whether some call of this tool could run for `caller`: nothing before its arguments denies it.
    pub fn may_use(&self, caller: &Caller, tool: &str, now: Time) -> bool {
        let none = Args::empty();
        self.input(tool, caller, &none, &none, now).reaches_rules(&self.authority)
    }

    /// Whether the caller's agent or one of its parents is suspended or revoked.
    pub fn is_stopped(&self, caller: &Caller) -> bool {
        let none = Args::empty();
        self.input("", caller, &none, &none, Time(0)).is_stopped(&self.authority)
    }

    /// The name of the argument in which an agent gives its own reasons for calling a tool.
    pub fn justification(&self, tool: &str) -> Option<&str> {
        self.tools.get(tool)?.binding()?.justification.as_deref()
    }

    /// The agents' API key that has this secret, unless it is revoked.
    pub fn api_key(&self, secret: &str) -> Option<&ApiKey> {
        let hash = Self::api_key_hash(secret);
        self.authority.api_keys().values().find(|key| key.hash == hash && !key.application)
    }

    /// Whether the API key with this hash is current.
    pub fn has_api_key(&self, hash: Digest) -> bool {
        self.authority.api_keys().values().any(|key| key.hash == hash && !key.application)
    }

    /// What the ledger keeps of an API key's secret.
    pub(crate) fn api_key_hash(secret: &str) -> Digest {
        Digest::labelled("permitslip/api-key/1", secret)
    }

    /// What a decision on a call reads.
    pub(crate) fn input<'a>(
        &'a self,
        tool: &'a str,
        caller: &'a Caller,
        args: &'a Args,
        facts: &'a Args,
        now: Time,
    ) -> Input<'a> {
        let policy = self.tools.get(tool).map(|it| &**it);
        let parents = caller.distinct_parents().take(Caller::MAX_PARENTS);
        Input {
            tool,
            args,
            facts,
            caller,
            passport: self.standing(&caller.agent),
            parents: parents.filter_map(|parent| self.standing(parent)).collect(),
            policy,
            type_error: None,
            now: calendar::local_time(policy, now),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.end == 0
    }

    pub(super) fn is_at(&self, head: &StoreHead) -> bool {
        self.changes == head.changes && self.index_ref == head.passports
    }

    /// The state that a head names. It never goes back, and no change can be left out.
    pub(super) async fn at(self: &Arc<Self>, head: &StoreHead, db: &mut Conn) -> Result<Arc<Self>> {
        if self.is_at(head) {
            return Ok(self.clone());
        }
        if head.changes.end < self.changes.end || head.passports.version < self.index_ref.version {
            return Err(Error::WentBack);
        }
        let mut next = (**self).clone();
        next.take_changes(head.changes, db).await?;
        next.take_passport_changes(head.passports, db).await?;
        if next.registry_keys() != self.registry_keys() {
            next.passports.clear();
        }
        next.load_tools(db).await?;
        next.load_passports(db).await?;
        Ok(Arc::new(next))
    }

    async fn take_changes(&mut self, changes: Changes, db: &mut Conn) -> Result<()> {
        for stored in entries::chained_changes(db, self.changes.end..changes.end).await? {
            let record = stored.verify(self)?;
            self.changes.push(record.entry.index, record.signed.hash());
            self.apply(&record);
        }
        if self.changes == changes { Ok(()) } else { Err(hidden(changes.end.saturating_sub(1))) }
    }

    async fn take_passport_changes(&mut self, named: IndexRef, db: &mut Conn) -> Result<()> {
        if named == self.index_ref {
            return Ok(());
        }
        let index = PassportIndex::load(named, db).await?;
        let is_wanted = |agent: &String| self.only_agent.as_ref().is_none_or(|it| it == agent);
        let new = index
            .0
            .iter()
            .filter(|(agent, it)| is_wanted(agent) && self.index.0.get(*agent) != Some(it));
        let mut new: BTreeMap<u64, Digest> = new.map(|(_, entry)| *entry).collect();
        for stored in entries::stored_at(db, &new.keys().copied().collect::<Vec<_>>()).await? {
            let record = stored.verify(self)?;
            if new.remove(&record.entry.index) != Some(record.signed.hash()) {
                return Err(hidden(record.entry.index));
            }
            self.apply(&record);
        }
        self.index = Arc::new(index);
        self.index_ref = named;
        new.keys().next().map_or(Ok(()), |&missing| Err(hidden(missing)))
    }

    fn apply(&mut self, Record { entry, .. }: &Record) {
        if let Body::Change(changed) = &entry.body {
            self.authority.apply(entry.index, entry.time, changed.to.clone());
        }
    }

    fn registry_keys(&self) -> Vec<PublicKey> {
        self.authority.public_keys(Role::Registry).collect()
    }

    async fn load_tools(&mut self, db: &mut Conn) -> Result<()> {
        let wanted = self.authority.tools();
        self.tools.retain(|name, policy| wanted.get(name) == Some(&policy.hash()));
        let new: Vec<_> =
            wanted.iter().filter(|(name, _)| !self.tools.contains_key(*name)).collect();
        let texts = documents::read_all(db, new.iter().map(|(_, hash)| **hash).collect()).await?;
        for (name, &hash) in new {
            let policy = texts.get(&hash).and_then(|text| ToolPolicy::parse(text).ok());
            let policy = policy.filter(|it| it.hash() == hash && calendar::knows_zone_of(it));
            let policy = policy.unwrap_or_else(|| ToolPolicy::unreadable(hash));
            self.tools.insert(name.clone(), Arc::new(policy));
        }
        let topics = || self.tools.values().flat_map(|policy| policy.topics());
        self.memory = MemoryUse {
            is_read: topics().next().is_some(),
            reads_said: topics().any(|topic| *topic == Topic::Said),
            vouches: self.tools.values().any(|policy| policy.vouches()),
        };
        Ok(())
    }

    async fn load_passports(&mut self, db: &mut Conn) -> Result<()> {
        let (wanted, keys) = (self.authority.passports(), self.registry_keys());
        self.passports.retain(|agent, checked| {
            let passport = PassportRef::from(&**checked);
            wanted.get(agent).is_some_and(|holding| holding.hash == passport.digest())
        });
        let new: Vec<_> =
            wanted.iter().filter(|(agent, _)| !self.passports.contains_key(*agent)).collect();
        let texts = documents::read_all(db, new.iter().map(|(_, it)| it.hash).collect()).await?;
        for (agent, holding) in new {
            let passport = texts.get(&holding.hash).and_then(|text| Passport::parse(text).ok());
            if let Some(passport) = passport.filter(|it| it.digest() == holding.hash) {
                self.passports.insert(agent.clone(), Arc::new(passport.verify(&keys)));
            }
        }
        Ok(())
    }
}

fn hidden(index: u64) -> Error {
    Error::Ledger { index, fault: Fault::HiddenChange }
}
