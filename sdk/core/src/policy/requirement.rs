//! What all the reasons of one call require together.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ApprovalRule, By, Time, Widen, folded};

/// So many people of one group, so many approvers in all, or the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// Set if it is the user who must confirm.
    pub by: Option<By>,
    /// The group. Without one, any approver counts, also one who meets a group's requirement.
    pub group: Option<String>,
    /// Whether only votes count that a person signed with a passkey or a key of their own.
    pub own_key: bool,
    /// How many people.
    pub quorum: u32,
    /// A second group that may vote once the request has waited a while.
    pub widen: Option<Widen>,
}

impl Requirement {
    fn is_for_anybody(&self) -> bool {
        self.by.is_none() && self.group.is_none()
    }

    fn raise_to(&mut self, other: &Self) {
        self.own_key |= other.own_key;
        self.quorum = self.quorum.max(other.quorum);
        let both = self.widen.take().zip(other.widen.as_ref());
        let same = both.filter(|(own, other)| folded(&own.group) == folded(&other.group));
        self.widen = same.map(|(own, other)| Widen { after: own.after.max(other.after), ..own });
    }
}

impl ApprovalRule {
    /// All that it requires.
    pub fn requirements(&self) -> Vec<Requirement> {
        let Self { by, own_key, quorum, .. } = *self;
        let (group, widen) = (self.group.clone(), self.widen.clone());
        let first = Requirement { by, group, own_key, quorum, widen };
        std::iter::once(first).chain(self.also.iter().cloned()).collect()
    }

    /// The same with each person counted once: any approver fills only what the groups leave open.
    pub fn seats(&self) -> Vec<Requirement> {
        let mut all = self.requirements();
        let of_groups = of_groups(&all);
        for it in all.iter_mut().filter(|it| it.is_for_anybody()) {
            it.quorum = it.quorum.saturating_sub(of_groups);
        }
        all
    }

    /// How many people must approve in all.
    pub fn people(&self) -> u32 {
        self.seats().iter().fold(0, |sum, it| it.quorum.saturating_add(sum))
    }

    /// Whether the user whom the agent acts for must confirm.
    pub fn needs_user(&self) -> bool {
        self.by.is_some() || self.also.iter().any(|it| it.by.is_some())
    }

    /// When the second groups join a request that was made at `asked`. They join together.
    pub fn widens(&self, asked: Time) -> Option<Time> {
        let all = self.widen.iter().chain(self.also.iter().flat_map(|it| &it.widen));
        all.map(|widen| asked + widen.after).max()
    }

    /// The rule that asks all that both do. One group's requirements merge to the highest quorum,
    /// and if any approver must sign with their own key, all must.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut merged = BTreeMap::new();
        for it in self.requirements().into_iter().chain(other.requirements()) {
            let key = (it.by, it.group.is_none(), it.group.as_deref().map(folded));
            merged.entry(key).or_insert_with(|| it.clone()).raise_to(&it);
        }
        let mut all: Vec<Requirement> = merged.into_values().collect();
        let (of_groups, own_key) =
            (of_groups(&all), all.iter().any(|it| it.by.is_none() && it.own_key));
        all.retain(|it| !it.is_for_anybody() || it.quorum > of_groups);
        all.iter_mut().filter(|it| it.by.is_none()).for_each(|it| it.own_key |= own_key);
        let mut all = all.into_iter();
        let Some(Requirement { by, group, own_key, quorum, widen }) = all.next() else {
            return self.clone();
        };
        Self {
            also: all.collect(),
            by,
            editors: &self.editors | &other.editors,
            group,
            own_key,
            quorum,
            remind_every: self.remind_every.into_iter().chain(other.remind_every).min(),
            self_approval: self.self_approval && other.self_approval,
            standing: self.standing.clone(),
            tier: self.tier.max(other.tier),
            valid_for: self.valid_for.min(other.valid_for),
            widen,
            within: self.within.min(other.within),
        }
    }

    /// Whether it asks all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.and(other) == *self
    }
}

fn of_groups(all: &[Requirement]) -> u32 {
    all.iter().filter(|it| it.group.is_some()).fold(0, |sum, it| it.quorum.saturating_add(sum))
}

/// Such as "2 approvals from the group finance".
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.by, self.quorum) {
            (Some(By::User), _) => f.write_str("the user's confirmation"),
            (None, 1) => f.write_str("1 approval"),
            (None, quorum) => write!(f, "{quorum} approvals"),
        }?;
        self.group.iter().try_for_each(|group| write!(f, " from the group {group}"))
    }
}
