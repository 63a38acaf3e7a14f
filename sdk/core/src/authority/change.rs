//! Changes of authority, as the ledger's entries hold them.

use serde::{Deserialize, Serialize};

use crate::{Credential, Digest, KeyId, PublicKey, Role, Status, folded};

/// The body of a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Changed {
    /// Who made it.
    pub actor: String,
    /// Why.
    pub reason: String,
    /// What holds from now on.
    pub to: Change,
}

/// What can change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// A key is added or retired.
    Key(KeyState),
    /// A policy file becomes the active one.
    Policy {
        /// Whether a worker applied it as it started.
        by_worker: bool,
        /// The digest of the whole file.
        file: Digest,
        /// The policy of each tool, by name.
        tools: Vec<(String, Digest)>,
        /// If this is a rollback, the digests of the files that it undoes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        undoes: Vec<Digest>,
    },
    /// An agent gets a passport, or loses it.
    Passport {
        /// The agent.
        agent: String,
        /// Its passport from now on.
        holding: Option<Holding>,
    },
    /// An agent is suspended, resumed or revoked, whichever passport it holds.
    Status {
        /// The agent.
        agent: String,
        /// `Active` lifts a suspension. Nothing lifts a revocation.
        status: Status,
    },
    /// Calls start or stop waiting for an operator.
    Freeze {
        /// Whether they wait from now on.
        frozen: bool,
        /// The tool. Without one it is all tools, and thawing lifts every freeze.
        tool: Option<String>,
    },
    /// A person becomes an approver, or their groups or credentials change.
    Approver(Approver),
    /// A person is no longer an approver.
    ApproverRemoved(String),
    /// A program may make calls over HTTP.
    ApiKey(ApiKey),
    /// The API key of this name no longer works.
    ApiKeyRevoked(String),
}

/// Lets a program speak for some agents over HTTP, or else pass on votes about their calls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    /// The agents.
    pub agents: Vec<String>,
    /// Whether it is an application's key, which reads requests and passes on votes, and makes no call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub application: bool,
    /// The digest of its random secret.
    pub hash: Digest,
    /// What operators call it.
    pub name: String,
}

/// A key that the ledger knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyState {
    /// The key's id.
    pub id: KeyId,
    /// Its public half. A server secret has none.
    pub public: Option<PublicKey>,
    /// A retired key signs nothing new.
    pub retired: bool,
    /// What it may sign.
    pub role: Role,
}

/// The passport that an agent holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holding {
    /// Whether it comes from the policy file, and so goes when the file drops the agent.
    pub from_file: bool,
    /// The passport's digest.
    pub hash: Digest,
}

/// A person who may vote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approver {
    /// What they prove their votes with.
    pub credentials: Vec<Credential>,
    /// The groups that they vote for.
    pub groups: Vec<String>,
    /// Their name, as callers name their user. Letter case does not matter.
    pub name: String,
}

impl Change {
    pub(crate) fn signers(&self) -> &'static [Role] {
        match self {
            Self::Key(_) | Self::Policy { .. } | Self::Passport { .. } | Self::ApiKey(_) => {
                &[Role::Registry]
            }
            _ => &[Role::Record, Role::Registry],
        }
    }
}

impl ApiKey {
    /// The id by which a vote names an application's key.
    pub fn id(&self) -> KeyId {
        KeyId(self.hash.prefix())
    }
}

impl KeyState {
    /// A current key.
    pub fn new(public: PublicKey, role: Role) -> Self {
        Self { id: public.id(), public: Some(public), retired: false, role }
    }
}

impl Approver {
    /// Whether they vote for this group. Letter case does not matter.
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| folded(own) == folded(group))
    }
}
