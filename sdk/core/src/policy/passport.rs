//! An agent's passport: who it is, what it may do, and within which limits.
//!
//! The specification's form and the paper's are read into one type. The document is kept whole,
//! so keys that permitslip does not know stay under the signature.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::policy::matchers::Indexes;
use crate::{
    Assurance, Digest, JsonError, KeyId, PublicKey, Role, SecretKey, Signature, Time, json,
};

const SIGNATURE_FIELDS: [&str; 3] = ["canonical_hash", "registry_sig", "registry_key_id"];

/// A passport, signed or not. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Passport {
    body: Arc<Body>,
    text: Arc<str>,
    signature: Option<Signature>,
    key_id: Option<KeyId>,
}

/// A passport that a trusted registry key signed. Only [`Passport::verify`] makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifiedPassport {
    passport: Passport,
    signer: KeyId,
}

/// What the signature covers.
#[derive(Debug)]
struct Body {
    document: Map<String, Value>,
    text: String,
    digest: Digest,
    agent: String,
    status: Status,
    assurance: Assurance,
    expires: Option<Time>,
    indexes: Indexes,
}

/// Whether a passport may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Not yet in use.
    Draft,
    /// In use.
    Active,
    /// Stopped until it is resumed.
    Suspended,
    /// Stopped for good.
    Revoked,
}

/// Why a text is no passport.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PassportError {
    /// It is not strict JSON.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// It is JSON, but no object.
    #[error("a passport is a JSON object")]
    NotAnObject,
    /// It is longer than [`Passport::MAX_BYTES`].
    #[error("a passport holds at most {} bytes", Passport::MAX_BYTES)]
    TooLarge,
    /// A field is missing or malformed.
    #[error("the passport's `{field}` must be {expected}")]
    Field {
        /// The field's name.
        field: &'static str,
        /// What it should hold.
        expected: &'static str,
    },
}

impl Passport {
    /// The longest text that is read.
    pub const MAX_BYTES: usize = 8 << 20;

    /// Reads a passport. This checks no signature.
    pub fn parse(text: &str) -> Result<Self, PassportError> {
        if text.len() > Self::MAX_BYTES {
            return Err(PassportError::TooLarge);
        }
        let whole = json::parse(text.trim_start_matches('\u{feff}'))?;
        let text = json::canonical(&whole).into();
        let Value::Object(mut document) = whole else { return Err(PassportError::NotAnObject) };
        let [_, signature, kid] = SIGNATURE_FIELDS.map(|field| document.remove(field));
        let signature = signature.and_then(|signature| signature.as_str()?.parse().ok());
        let key_id = kid.and_then(|kid| kid.as_str()?.rsplit(':').next()?.parse().ok());
        Ok(Self { body: Arc::new(Body::read(document)?), text, signature, key_id })
    }

    /// The agent: `agent_id`, else `passport_id`.
    pub fn agent(&self) -> &str {
        &self.body.agent
    }

    /// The status that the document states. The store's overrides it.
    pub fn status(&self) -> Status {
        self.body.status
    }

    /// The assurance level; L0 if the document states none.
    pub fn assurance(&self) -> Assurance {
        self.body.assurance
    }

    /// The first instant at which the passport is no longer valid.
    pub fn expires(&self) -> Option<Time> {
        self.body.expires
    }

    /// The ids of the capabilities.
    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.list("capabilities").unwrap_or_default().iter().filter_map(capability_id)
    }

    /// The document without its signature fields.
    pub fn document(&self) -> &Map<String, Value> {
        &self.body.document
    }

    /// The canonical JSON, signature fields included.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// SHA-256 of the canonical JSON without the signature fields, so signing does not change it.
    pub fn digest(&self) -> Digest {
        self.body.digest
    }

    /// The same passport, signed by `key` in place of any earlier signer.
    pub fn signed(&self, key: &SecretKey) -> Self {
        self.with_signature(key.sign(self.body.text.as_bytes()), key.id())
    }

    /// Checks that one of `registry_keys` signed it, and gives it back if none did.
    pub fn verify(self, registry_keys: &[PublicKey]) -> Result<VerifiedPassport, Self> {
        match registry_keys.iter().find(|key| self.is_signed_by(key)) {
            Some(key) => Ok(VerifiedPassport { signer: key.id(), passport: self }),
            None => Err(self),
        }
    }

    /// The key that it names, if its signature fields are exactly as [`Passport::signed`] writes
    /// them. This checks no signature.
    pub fn named_signer(&self) -> Option<KeyId> {
        let (signature, key_id) = self.signature.zip(self.key_id)?;
        (self.with_signature(signature, key_id) == *self).then_some(key_id)
    }

    fn with_signature(&self, signature: Signature, key_id: KeyId) -> Self {
        let values = [
            format!("sha256:{}", BASE64_STANDARD.encode(self.digest().0)),
            signature.to_string(),
            key_id.kid(Role::Registry),
        ];
        let mut whole = self.body.document.clone();
        whole.extend(SIGNATURE_FIELDS.map(String::from).into_iter().zip(values.map(Value::from)));
        let text = json::canonical(&whole.into()).into();
        Self {
            body: Arc::clone(&self.body),
            text,
            signature: Some(signature),
            key_id: Some(key_id),
        }
    }

    /// Whether `key` signed this document. The key id inside the passport is never trusted.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.signature.is_some_and(|signature| key.signed(self.body.text.as_bytes(), &signature))
    }

    /// The entry of `capabilities` with this id.
    pub(crate) fn capability(&self, id: &str) -> Option<&Value> {
        self.list("capabilities")?.iter().find(|entry| capability_id(entry) == Some(id))
    }

    /// False if the passport has a `tools` list that lacks `tool`.
    pub fn admits(&self, tool: &str) -> bool {
        self.list("tools").is_none_or(|tools| tools.iter().any(|listed| listed == tool))
    }

    /// The agents that may act for this one, if it has such a list.
    pub fn delegates(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.list("delegates_to")?.iter().filter_map(Value::as_str))
    }

    /// Whether `agent` may act for this one.
    pub fn delegates_to(&self, agent: &str) -> bool {
        self.lists("delegates_to", agent)
    }

    /// Whether its delegates may call `tool`, although it may not itself.
    pub fn is_delegable(&self, tool: &str) -> bool {
        self.lists("delegable_tools", tool)
    }

    /// Whether its agent acts only for a parent.
    pub fn is_only_delegated(&self) -> bool {
        self.body.document.get("only_delegated") == Some(&Value::Bool(true))
    }

    fn lists(&self, field: &str, name: &str) -> bool {
        self.list(field).is_some_and(|names| names.iter().any(|listed| listed == name))
    }

    pub(crate) fn indexes(&self) -> &Indexes {
        &self.body.indexes
    }

    fn list(&self, field: &str) -> Option<&[Value]> {
        self.body.document.get(field)?.as_array().map(Vec::as_slice)
    }
}

impl VerifiedPassport {
    /// The registry key that signed it.
    pub fn signer(&self) -> KeyId {
        self.signer
    }
}

impl Deref for VerifiedPassport {
    type Target = Passport;

    fn deref(&self) -> &Passport {
        &self.passport
    }
}

impl PartialEq for Passport {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Passport {}

impl Body {
    fn read(document: Map<String, Value>) -> Result<Self, PassportError> {
        let name = |value: &Value| value.as_str().filter(|id| !id.is_empty()).map(String::from);
        let all = |test: fn(&Value) -> bool| {
            move |value: &Value| value.as_array()?.iter().all(test).then_some(())
        };
        let id = if has(&document, "agent_id") { "agent_id" } else { "passport_id" };
        let agent = field(&document, id, "a name", name)?;
        let agent = agent.ok_or(wrong("agent_id", "given, unless `passport_id` is"))?;
        let statuses = "draft, active, suspended or revoked";
        let status = field(&document, "status", statuses, |value| {
            Status::deserialize(Value::from(value.as_str()?.to_lowercase())).ok()
        })?;
        let status = status.ok_or(wrong("status", statuses))?;
        let assurance = field(&document, "assurance_level", Assurance::LEVELS, |value| {
            value.as_str()?.parse().ok()
        })?;
        let times = "a date, or a time with its offset such as 2030-01-31T09:00:00Z";
        let expires = field(&document, "expires_at", times, |value| instant(value.as_str()?))?;
        let with_id = all(|entry| capability_id(entry).is_some());
        field(&document, "capabilities", "a list of objects that have an `id`", with_id)?;
        field(&document, "tools", "a list of names", all(Value::is_string))?;
        field(&document, "delegates_to", "a list of names", all(Value::is_string))?;
        field(&document, "delegable_tools", "a list of names", all(Value::is_string))?;
        field(&document, "only_delegated", "true or false", Value::as_bool)?;
        field(&document, "regions", "a list of names", all(Value::is_string))?;
        field(&document, "limits", "an object", |value| value.as_object().map(drop))?;

        let text = json::canonical(&document.clone().into());
        let (digest, indexes) = (Digest::of(&[text.as_bytes()]), Indexes::of(document.values()));
        let assurance = assurance.unwrap_or_default();
        Ok(Self { document, text, digest, agent, status, assurance, expires, indexes })
    }
}

fn has(document: &Map<String, Value>, name: &str) -> bool {
    document.get(name).is_some_and(|value| !value.is_null())
}

/// Reads an optional field, which must be well formed if it is there.
fn field<T>(
    document: &Map<String, Value>,
    name: &'static str,
    expected: &'static str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<Option<T>, PassportError> {
    let value = document.get(name).filter(|value| !value.is_null());
    value.map(|value| read(value).ok_or(wrong(name, expected))).transpose()
}

fn wrong(field: &'static str, expected: &'static str) -> PassportError {
    PassportError::Field { field, expected }
}

fn capability_id(entry: &Value) -> Option<&str> {
    entry.get("id").unwrap_or(entry).as_str()
}

/// A bare date stands for its first instant in UTC.
fn instant(text: &str) -> Option<Time> {
    text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok()
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Draft => "draft",
            Self::Active => "active",
            Self::Suspended => "suspended",
            Self::Revoked => "revoked",
        })
    }
}
