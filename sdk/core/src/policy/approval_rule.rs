//! Who must approve a call, as a binding, a tier or a rule writes it.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PolicyError, Requirement};

/// Who may approve a call, how many must, and for how long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRule {
    // In alphabetical order, like every type that may be signed.
    /// What a call's other reasons require besides.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub also: Vec<Requirement>,
    /// With `"user"`, the user whom the agent acts for confirms the call, and nobody else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<By>,
    /// Those whose edits brought a new reason. None of them can be the only one to approve.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(skip)]
    pub editors: BTreeSet<String>,
    /// The group whose members may vote. Without one, any approver may.
    pub group: Option<String>,
    /// Whether only votes count that a person signed with a passkey or a key of their own.
    pub own_key: bool,
    /// How many people must approve.
    pub quorum: u32,
    /// How often approvers are reminded, such as `4h`.
    #[serde(with = "crate::duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub remind_every: Option<Duration>,
    /// Whether the user whom the agent acts for may approve.
    pub self_approval: bool,
    /// Lets approvers choose that later calls like this one need no vote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingOffer>,
    /// Which of the binding's tiers gave the rule, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub tier: Option<u32>,
    /// How long an approval can be used, such as `1h`.
    #[serde(with = "crate::duration")]
    #[schemars(with = "String")]
    pub valid_for: Duration,
    /// A second group that may vote once the request has waited a while.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub widen: Option<Widen>,
    /// How long the request waits, such as `90s` or `2 days`.
    #[serde(with = "crate::duration")]
    #[schemars(with = "String")]
    pub within: Duration,
}

/// Who confirms a call, if not the approvers.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum By {
    /// The user whom the agent acts for.
    User,
}

/// How far a standing approval may go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StandingOffer {
    /// The most later calls that one lets through.
    pub calls: u32,
    /// Expressions whose values a later call must share with the approved one.
    #[serde(default)]
    pub same: Vec<String>,
    /// The longest that one lasts, such as `8h`.
    #[serde(with = "crate::duration")]
    #[schemars(with = "String")]
    pub up_to: Duration,
}

/// Who approves a call for which one rule holds. What it leaves out is as in the tool's `approval`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuleApproval {
    /// With `"user"`, the user whom the agent acts for confirms the call, and nobody else.
    pub by: Option<By>,
    /// The group whose members may vote.
    pub group: Option<String>,
    /// Whether only votes count that a person signed with a passkey or a key of their own.
    pub own_key: Option<bool>,
    /// How many people must approve.
    pub quorum: Option<u32>,
    /// How often approvers are reminded, such as `4h`.
    #[serde(with = "crate::duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub remind_every: Option<Duration>,
    /// Whether the user whom the agent acts for may approve.
    pub self_approval: Option<bool>,
    /// How long an approval can be used, such as `1h`.
    #[serde(with = "crate::duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub valid_for: Option<Duration>,
    /// A second group that may vote once the request has waited a while.
    pub widen: Option<Widen>,
    /// How long the request waits, such as `90s` or `2 days`.
    #[serde(with = "crate::duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub within: Option<Duration>,
}

/// A second group of approvers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Widen {
    /// How long the request waits for the first group alone.
    #[serde(with = "crate::duration")]
    #[schemars(with = "String")]
    pub after: Duration,
    /// The group.
    pub group: String,
}

/// A condition under which a call needs approval by a stricter rule. What it leaves out stays as
/// in the tier before it, or in the tool's `approval`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    /// The condition.
    pub when: String,
    /// What approvers read in place of the condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The group that takes the place of the usual ones.
    pub group: Option<String>,
    /// How many people must approve.
    pub quorum: Option<u32>,
    /// Whether only votes count that a person signed with a passkey or a key of their own.
    #[serde(default)]
    pub own_key: bool,
}

impl Default for ApprovalRule {
    fn default() -> Self {
        Self {
            also: Vec::new(),
            by: None,
            editors: BTreeSet::new(),
            group: None,
            own_key: false,
            quorum: 1,
            remind_every: None,
            self_approval: false,
            standing: None,
            tier: None,
            valid_for: Duration::from_hours(1),
            widen: None,
            within: Duration::from_hours(24),
        }
    }
}

impl ApprovalRule {
    /// The tool's rule, with what one of its rules writes in the place of its own. An error names a key.
    pub(crate) fn with(&self, own: &RuleApproval) -> Result<Self, (&'static str, &'static str)> {
        let usual = match (own.by, &own.group) {
            (None, None) => self.clone(),
            (None, Some(_)) => Self { by: None, widen: None, ..self.clone() },
            (by, _) => Self { by, group: None, quorum: 1, widen: None, ..self.clone() },
        };
        let rule = Self {
            group: own.group.clone().or(usual.group),
            own_key: own.own_key.unwrap_or(usual.own_key),
            quorum: own.quorum.unwrap_or(usual.quorum),
            remind_every: own.remind_every.or(usual.remind_every),
            self_approval: own.self_approval.unwrap_or(usual.self_approval),
            valid_for: own.valid_for.unwrap_or(usual.valid_for),
            widen: own.widen.clone().or(usual.widen),
            within: own.within.unwrap_or(usual.within),
            ..usual
        };
        rule.flaw().map_or(Ok(rule), Err)
    }

    /// The rule of each tier. A tier builds on those before it.
    pub(crate) fn of_tiers(&self, tiers: &[Tier]) -> Result<Vec<Self>, PolicyError> {
        if let Some((key, message)) =
            self.flaw().or(self.tier.map(|_| ("tier", "write tiers in `tiers`")))
        {
            return Err(PolicyError::at(&["binding", "approval", key], message));
        }
        let mut rule = self.clone();
        let mut raise = |(position, tier): (u32, &Tier)| {
            let at = |(key, message)| {
                PolicyError::at(&["binding", "tiers", &position.to_string(), key], message)
            };
            let is_same_group = tier.group.is_none() || tier.group == rule.group;
            if is_same_group && tier.quorum.is_some_and(|quorum| quorum < rule.quorum) {
                return Err(at(("quorum", "list tiers from the laxest to the strictest")));
            }
            if tier.group.is_some() {
                (rule.by, rule.group, rule.widen) = (None, tier.group.clone(), None);
            }
            rule.quorum = tier.quorum.unwrap_or(rule.quorum);
            rule.own_key |= tier.own_key;
            rule.tier = Some(position + 1);
            rule.flaw().map_or_else(|| Ok(rule.clone()), |flaw| Err(at(flaw)))
        };
        (0..).zip(tiers).map(&mut raise).collect()
    }

    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        let sensible = Duration::from_millis(1)..=Duration::from_hours(24 * 366);
        let is_name = |group: &str| !group.trim().is_empty() && crate::visible(group) == group;
        let (group, widen) = (self.group.as_deref(), self.widen.as_ref());
        let standing = self.standing.as_ref();
        let checks = [
            (self.also.is_empty(), "also", "give a rule its own `approval` instead"),
            (self.editors.is_empty(), "editors", "only an edit sets this"),
            (self.by.is_none() || group.is_none(), "group", "the user confirms alone, in no group"),
            (self.by.is_none() || self.quorum == 1, "quorum", "the user confirms alone"),
            (standing.is_none_or(|it| it.calls > 0), "standing", "`calls` must be above zero"),
            (
                standing.is_none_or(|it| sensible.contains(&it.up_to)),
                "standing",
                "`up_to` must be above zero and at most 366 days",
            ),
            (self.quorum > 0, "quorum", "at least one person must approve"),
            (
                group.is_none_or(is_name),
                "group",
                "name a group, or leave this out to let any approver vote",
            ),
            (
                sensible.contains(&self.within),
                "within",
                "this must be above zero and at most 366 days",
            ),
            (
                sensible.contains(&self.valid_for),
                "valid_for",
                "this must be above zero and at most 366 days",
            ),
            (
                self.remind_every.is_none_or(|it| it.as_secs() > 0),
                "remind_every",
                "this must be a second or more",
            ),
            (
                widen.is_none() || group.is_some(),
                "widen",
                "any approver may vote already; name a first `group`",
            ),
            (widen.is_none_or(|it| is_name(&it.group)), "widen", "name the second group"),
            (
                widen.is_none_or(|it| it.after < self.within),
                "widen",
                "`after` must be shorter than `within`",
            ),
        ];
        checks.into_iter().find(|(fine, ..)| !fine).map(|(_, key, message)| (key, message))
    }
}
