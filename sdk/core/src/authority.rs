//! Who may do what: the keys, approvers, passports and policy that the ledger's changes add up to.
//!
//! Nothing here is believed because a store says so. It all follows, by signed entries, from the
//! registry keys that the reader trusts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    ApiKey, Approver, Body, Change, Credential, Digest, Entry, Fault, Holding, KeyId, KeyState,
    PublicKey, Role, SignedEntry, SignedVote, Status, VoteError,
};

/// The state of authority after some entry.
#[derive(Debug, Clone)]
pub struct Authority {
    /// Oldest first.
    keys: Vec<KeyState>,
    approvers: BTreeMap<String, Approver>,
    removed: BTreeMap<String, Approver>,
    passports: BTreeMap<String, Holding>,
    holds: BTreeMap<String, Status>,
    tools: BTreeMap<String, Digest>,
    worker_file: Option<Digest>,
    frozen: BTreeSet<Option<String>>,
    api_keys: BTreeMap<String, ApiKey>,
}

impl Authority {
    /// The state before the first entry.
    pub fn trusting(registry_keys: &[PublicKey]) -> Self {
        let roots = registry_keys.iter().map(|&key| KeyState::new(key, Role::Registry));
        Self {
            keys: roots.collect(),
            approvers: BTreeMap::new(),
            removed: BTreeMap::new(),
            passports: BTreeMap::new(),
            holds: BTreeMap::new(),
            tools: BTreeMap::new(),
            worker_file: None,
            frozen: BTreeSet::new(),
            api_keys: BTreeMap::new(),
        }
    }

    /// Checks that a current key of a fitting role signed the entry, and takes in its change.
    pub fn admit(&mut self, signed: &SignedEntry) -> Result<Entry, Fault> {
        let entry = signed.unverified().map_err(|error| Fault::Unreadable(error.to_string()))?;
        if !signed.is_signed_by(&self.signer(&entry)?) {
            return Err(Fault::BadSignature);
        }
        if let Body::Change(changed) = &entry.body {
            self.apply(changed.to.clone());
        }
        Ok(entry)
    }

    /// The key that an entry names, if that may sign it.
    pub(crate) fn signer(&self, entry: &Entry) -> Result<PublicKey, Fault> {
        let key = self.key(entry.key_id).ok_or(Fault::UnknownKey(entry.key_id))?;
        if key.retired {
            Err(Fault::RetiredKey(key.id))
        } else if !entry.body.signers().contains(&key.role) {
            Err(Fault::WrongRole { role: key.role.name(), kind: entry.body.kind() })
        } else {
            key.public.ok_or(Fault::BadSignature)
        }
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Key(key) => match self.keys.iter_mut().find(|known| known.id == key.id) {
                Some(known) => *known = key,
                None => self.keys.push(key),
            },
            Change::Policy { by_worker, file, tools } => {
                self.tools = tools.into_iter().collect();
                self.worker_file = if by_worker { Some(file) } else { self.worker_file };
            }
            Change::Passport { agent, holding: Some(it) } => _ = self.passports.insert(agent, it),
            Change::Passport { agent, holding: None } => _ = self.passports.remove(&agent),
            Change::Status { agent, .. } if self.hold(&agent) == Some(Status::Revoked) => {}
            Change::Status { agent, status: Status::Active } => _ = self.holds.remove(&agent),
            Change::Status { agent, status } => _ = self.holds.insert(agent, status),
            Change::Freeze { frozen: true, tool } => _ = self.frozen.insert(tool),
            Change::Freeze { frozen: false, tool: None } => self.frozen.clear(),
            Change::Freeze { frozen: false, tool } => _ = self.frozen.remove(&tool),
            Change::Approver(it) => {
                self.removed.remove(&folded(&it.name));
                self.approvers.insert(folded(&it.name), it);
            }
            Change::ApproverRemoved(name) => {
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

    /// The last policy file that a worker applied.
    pub fn worker_file(&self) -> Option<Digest> {
        self.worker_file
    }

    pub(crate) fn check_proof(&self, signed: &SignedVote) -> Result<(), VoteError> {
        let name = &signed.vote.approver;
        let approver = self.approver(name).ok_or_else(|| VoteError::NoApprover(name.clone()))?;
        let credential = approver.credentials.iter().find(|it| it.id() == signed.vote.key_id);
        let proved = credential.is_some_and(|credential| signed.is_proved_by(credential, self));
        if proved { Ok(()) } else { Err(VoteError::BadProof(name.clone())) }
    }
}

/// The form in which names of people and groups are compared.
pub fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}
