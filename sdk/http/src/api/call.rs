//! A call as a program sends it. Its arguments reach the gate as the very text that was sent.

use std::collections::BTreeSet;
use std::time::Duration;

use permitslip_core::{Args, Caller, Door};
use permitslip_gate::{AuthorizeInput, FactsError, GivenFacts};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::OWNER;
use crate::Endpoint;
use crate::access::{Holder, Problem};

/// The longest lease, in seconds.
const MAX_LEASE: f64 = 86_400.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    agent: String,
    user: Option<String>,
    session: Option<String>,
    #[serde(default)]
    said: Vec<String>,
    #[serde(default)]
    parents: Vec<String>,
    tools: Option<BTreeSet<String>>,
    expires_at: Option<String>,
    run: String,
    step: String,
    tool: String,
    args: Text,
    facts: Option<Text>,
    facts_for: Option<Text>,
    provider_id: Option<String>,
    #[serde(default)]
    idempotent: bool,
    lease_seconds: Option<f64>,
}

/// JSON text: an object as it was written, or the content of a string, as providers give arguments.
pub(super) struct Text(pub String);

impl Call {
    pub fn into_input(
        self,
        endpoint: &Endpoint,
        holder: &Holder,
    ) -> Result<(AuthorizeInput, Option<GivenFacts>), Problem> {
        if self.run.is_empty() || self.step.is_empty() {
            return Err(Problem::malformed(
                "`run` and `step` say which call this is, and cannot be empty",
            ));
        }
        if self.lease_seconds.is_some_and(|it| !(1.0..=MAX_LEASE).contains(&it)) {
            return Err(Problem::malformed(format!("`lease_seconds` is 1 to {MAX_LEASE}")));
        }
        let expires_at = self.expires_at.as_deref().map(str::parse).transpose();
        let expires_at = expires_at.map_err(|_| {
            Problem::malformed("`expires_at` is a time with its offset, as in RFC 3339")
        })?;
        self.parents.iter().chain([&self.agent]).try_for_each(|agent| holder.speaks_for(agent))?;
        let run = endpoint.run(&format!("{OWNER}{}", self.agent), &self.run);
        let Self { agent, parents, session, tools, user, .. } = self;
        let caller = Caller { agent, expires_at, parents, session, tools, user };
        let mut input = AuthorizeInput::new(run, &self.step, &self.tool, &self.args.0, caller)
            .through(Door::Http);
        input.said = self.said;
        input.provider_id = self.provider_id;
        input.idempotent = self.idempotent;
        input.lease = self.lease_seconds.map_or(input.lease, Duration::from_secs_f64);
        let given = self.facts.map(|facts| {
            let unreadable =
                |cause| FactsError::Invalid(format!("the facts cannot be read: {cause}"));
            let about = match self.facts_for {
                Some(args) => Args::parse(&args.0).unwrap_or_else(|_| Args::unreadable(&args.0)),
                None => input.call().args.clone(),
            };
            GivenFacts { args: about, facts: Args::parse(&facts.0).map_err(unreadable) }
        });
        Ok((input, given))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(from)?.get();
        match text.as_bytes().first() {
            Some(b'{') => Ok(Self(text.into())),
            Some(b'"') => serde_json::from_str(text).map(Self).map_err(D::Error::custom),
            _ => Err(D::Error::custom("expected an object, or a string that holds one")),
        }
    }
}
