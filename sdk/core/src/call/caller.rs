//! Who makes a call, and for whom.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Digest, Time};

/// Who makes a call. The application says so; the model never does.
///
/// ```
/// # use permitslip_core::Caller;
/// let planner = Caller::agent("planner").for_user("ann").in_session("chat-7");
/// let payer = planner.delegate_to("payer").narrowed_to(["pay"]);
/// assert_eq!((payer.parents, payer.user), (vec!["planner".into()], Some("ann".into())));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    /// The agent whose passport is checked.
    pub agent: String,
    /// From this time on, its calls are denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// The agents that delegated the work, outermost first. Each must allow the call too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<String>,
    /// The conversation, if the application has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The only tools that it may call, of those that its passport allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeSet<String>>,
    /// The person whom the agent acts for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Caller {
    /// The most parents that a call can have.
    pub const MAX_PARENTS: usize = 16;

    /// An agent that acts for nobody in particular.
    pub fn agent(agent: impl Into<String>) -> Self {
        Self {
            agent: agent.into(),
            expires_at: None,
            parents: Vec::new(),
            session: None,
            tools: None,
            user: None,
        }
    }

    /// Names the person whom the agent acts for. By default that person cannot approve the call.
    pub fn for_user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Names the conversation.
    pub fn in_session(self, session: impl Into<String>) -> Self {
        Self { session: Some(session.into()), ..self }
    }

    /// A sub-agent of this caller. It keeps the user, the session and any narrowing.
    pub fn delegate_to(&self, agent: impl Into<String>) -> Self {
        let mut child = Self { agent: agent.into(), ..self.clone() };
        child.parents.push(self.agent.clone());
        child
    }

    /// Takes away all tools but these. It gives back none that was taken away before.
    pub fn narrowed_to(self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        let kept = tools.into_iter().map(Into::into).filter(|tool: &String| self.may_call(tool));
        Self { tools: Some(kept.collect()), ..self }
    }

    /// Lets the caller expire at this time, unless it expires sooner.
    pub fn until(self, time: impl Into<Time>) -> Self {
        let time = time.into();
        Self { expires_at: Some(self.expires_at.map_or(time, |sooner| sooner.min(time))), ..self }
    }

    /// The user, else the agent.
    pub fn principal(&self) -> &str {
        self.user.as_deref().unwrap_or(&self.agent)
    }

    /// The part that tells one call from another. A retry with a later expiry is the same call.
    pub fn identity(&self) -> Self {
        Self { session: self.session.clone(), user: self.user.clone(), ..Self::agent(&self.agent) }
    }

    /// The parents, outermost first. A sub-agent under its parent's name is no new link.
    pub fn distinct_parents(&self) -> impl Iterator<Item = &str> {
        let children = self.parents.iter().skip(1).chain([&self.agent]);
        let links = self.parents.iter().zip(children);
        links.filter(|(parent, child)| parent != child).map(|(parent, _)| parent.as_str())
    }

    /// The digest of the caller's canonical JSON.
    pub fn digest(&self) -> Digest {
        Digest::labelled("permitslip/caller/1", &crate::json::text_of(self))
    }

    pub(crate) fn may_call(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(tool))
    }
}
