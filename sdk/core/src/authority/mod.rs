//! Who may do what: the keys, approvers, passports and policy that the ledger's changes add up to.
//!
//! Nothing here is believed because a store says so. It all follows, by signed entries, from the
//! registry keys that the reader trusts.

mod change;
mod credential;
mod tenure;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use change::{ApiKey, Approver, Change, Changed, Holding, KeyState};
pub use credential::{Account, Credential};
pub use tenure::Tenure;

use crate::{Digest, KeyId, PublicKey, Role, Status, Time, folded};

/// The state of authority after some entry.
#[derive(Debug, Clone)]
pub struct Authority {
    /// Oldest first.
    keys: Vec<KeyState>,
    /// The index of the entry that retired each key.
    retirements: HashMap<KeyId, u64>,
    approvers: BTreeMap<String, Approver>,
    /// By the approver's folded name.
    tenures: BTreeMap<String, Tenure>,
    removed: BTreeMap<String, Approver>,
    passports: BTreeMap<String, Holding>,
    holds: BTreeMap<String, Status>,
    tools: BTreeMap<String, Digest>,
    worker_file: Option<Digest>,
    /// The files that a rollback undid, and that nobody has applied since.
    undone_files: HashSet<Digest>,
    frozen: BTreeSet<Option<String>>,
    /// When the last freeze of each tool, or of all, ended.
    thaws: BTreeMap<Option<String>, Time>,
    api_keys: BTreeMap<String, ApiKey>,
}

impl Authority {
    /// The state before the first entry.
    pub fn trusting(registry_keys: &[PublicKey]) -> Self {
        let roots = registry_keys.iter().map(|&key| KeyState::new(key, Role::Registry));
        Self {
            keys: roots.collect(),
            retirements: HashMap::new(),
            approvers: BTreeMap::new(),
            tenures: BTreeMap::new(),
            removed: BTreeMap::new(),
            passports: BTreeMap::new(),
            holds: BTreeMap::new(),
            tools: BTreeMap::new(),
            worker_file: None,
            undone_files: HashSet::new(),
            frozen: BTreeSet::new(),
            thaws: BTreeMap::new(),
            api_keys: BTreeMap::new(),
        }
    }

    /// Takes in the change of the entry at `index`, which was written at `time`. The caller has
    /// checked, or will check, that entry's signature.
    pub fn apply(&mut self, index: u64, time: Time, change: Change) {
        match change {
            Change::Key(key) => {
                if key.retired {
                    self.retirements.entry(key.id).or_insert(index);
                }
                match self.keys.iter_mut().find(|known| known.id == key.id) {
                    Some(known) => *known = key,
                    None => self.keys.push(key),
                }
            }
            Change::Policy { by_worker, file, tools, undoes } => {
                self.undone_files.extend(undoes);
                self.undone_files.remove(&file);
                self.tools = tools.into_iter().collect();
                self.worker_file = if by_worker { Some(file) } else { self.worker_file };
            }
            Change::Passport { agent, holding: Some(it) } => _ = self.passports.insert(agent, it),
            Change::Passport { agent, holding: None } => _ = self.passports.remove(&agent),
            Change::Status { agent, .. } if self.hold(&agent) == Some(Status::Revoked) => {}
            Change::Status { agent, status: Status::Active } => _ = self.holds.remove(&agent),
            Change::Status { agent, status } => _ = self.holds.insert(agent, status),
            Change::Freeze { frozen: true, tool } => _ = self.frozen.insert(tool),
            Change::Freeze { frozen: false, tool } => {
                let thawed = self.frozen.extract_if(.., |it| tool.is_none() || *it == tool);
                self.thaws.extend(thawed.map(|tool| (tool, time)));
            }
            Change::Approver(approver) => {
                let name = folded(&approver.name);
                let tenure = Tenure::renewed(self.tenures.get(&name), &approver, index);
                self.removed.remove(&name);
                self.tenures.insert(name.clone(), tenure);
                self.approvers.insert(name, approver);
            }
            Change::ApproverRemoved(name) => {
                self.tenures.remove(&folded(&name));
                self.removed.extend(self.approvers.remove_entry(&folded(&name)));
            }
            Change::ApiKey(key) => _ = self.api_keys.insert(folded(&key.name), key),
            Change::ApiKeyRevoked(name) => _ = self.api_keys.remove(&folded(&name)),
        }
    }

    /// The key with this id, retired or not.
    pub fn key(&self, id: KeyId) -> Option<&KeyState> {
        self.keys.iter().find(|key| key.id == id)
    }

    /// Whether a key had been retired before the entry at `index` was written.
    pub fn was_retired(&self, id: KeyId, index: u64) -> bool {
        self.retirements.get(&id).is_some_and(|&retirement| retirement < index)
    }

    /// All keys, oldest first.
    pub fn keys(&self) -> &[KeyState] {
        &self.keys
    }

    /// The keys of a role that are not retired, oldest first.
    pub fn current(&self, role: Role) -> impl Iterator<Item = &KeyState> {
        self.keys.iter().filter(move |key| key.role == role && !key.retired)
    }

    /// The public keys of a role that are not retired.
    pub fn public_keys(&self, role: Role) -> impl Iterator<Item = PublicKey> {
        self.current(role).filter_map(|key| key.public)
    }

    /// The approver of this name.
    pub fn approver(&self, name: &str) -> Option<&Approver> {
        self.approvers.get(&folded(name))
    }

    /// Since when the approver of this name has held what they hold.
    pub fn tenure(&self, name: &str) -> Option<&Tenure> {
        self.tenures.get(&folded(name))
    }

    /// The approver who owns this credential.
    pub fn owner(&self, credential: KeyId) -> Option<&Approver> {
        self.approvers().find(|it| it.credentials.iter().any(|own| own.id() == credential))
    }

    /// Whether the person with this name or this credential was removed, and not added again.
    pub fn was_removed(&self, name: &str, credential: &Credential) -> bool {
        self.removed.contains_key(&folded(name))
            || self.removed.values().any(|it| it.credentials.contains(credential))
    }

    /// All approvers, by name.
    pub fn approvers(&self) -> impl Iterator<Item = &Approver> {
        self.approvers.values()
    }

    /// The API keys that work, by their names in lower case.
    pub fn api_keys(&self) -> &BTreeMap<String, ApiKey> {
        &self.api_keys
    }

    /// The application's key with this id, unless it is revoked.
    pub fn application(&self, id: KeyId) -> Option<&ApiKey> {
        self.api_keys.values().find(|key| key.application && key.id() == id)
    }

    /// The passport of each agent.
    pub fn passports(&self) -> &BTreeMap<String, Holding> {
        &self.passports
    }

    /// The suspension or revocation that overrides whatever an agent's passport says.
    pub fn hold(&self, agent: &str) -> Option<Status> {
        self.holds.get(agent).copied()
    }

    /// The hash of each bound tool's policy.
    pub fn tools(&self) -> &BTreeMap<String, Digest> {
        &self.tools
    }

    /// The tools whose calls wait for an operator. `None` stands for all tools.
    pub fn frozen(&self) -> &BTreeSet<Option<String>> {
        &self.frozen
    }

    /// Whether this tool's calls wait for an operator.
    pub fn is_frozen(&self, tool: &str) -> bool {
        self.frozen.iter().any(|frozen| frozen.as_deref().is_none_or(|name| name == tool))
    }

    /// When a freeze that held this tool last ended.
    pub fn last_thaw(&self, tool: &str) -> Option<Time> {
        let own = self.thaws.iter().filter(|(name, _)| name.as_deref().is_none_or(|it| it == tool));
        own.map(|(_, &time)| time).max()
    }

    /// Whether a rollback undid the policy file with this digest, and nobody has applied it since.
    pub fn is_undone(&self, file: Digest) -> bool {
        self.undone_files.contains(&file)
    }

    /// The last policy file that a worker applied.
    pub fn worker_file(&self) -> Option<Digest> {
        self.worker_file
    }
}
