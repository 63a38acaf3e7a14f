//! Limits with memory: what a call adds to each counter, and the totals that a decision sees.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Digest, LocalTime};

pub(crate) static NO_USAGE: Usage = Usage(BTreeMap::new());

/// What one call adds to one counter if it is permitted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    /// The counter, as rules name it after `usage.`.
    pub name: String,
    /// The parent whose counter it is, unless it is that of the caller's own agent.
    pub parent: Option<String>,
    /// Covers the agent unless the counter is shared, the counter's scope and window, and its `per` values.
    pub key: Digest,
    /// The list of those values.
    pub(crate) per: serde_json::Value,
    /// Never negative. Zero if the call only reads the counter.
    pub amount: Decimal,
    /// How far back the counter remembers.
    pub window: Window,
    /// The bucket that the amount goes into.
    pub bucket: i64,
    /// The oldest bucket that still counts.
    pub first_bucket: i64,
}

/// How far back a counter remembers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Window {
    /// The last 60 seconds, and at most one more.
    Minute,
    /// The last 60 minutes, and at most one more.
    Hour,
    /// The current day, in the policy's time zone or else in UTC.
    Day,
    /// The current week, from Monday.
    Week,
    /// The current month.
    Month,
    /// All time.
    Ever,
}

/// Each counter's total before the call. A missing name is zero, and a parent's is `PARENT/NAME`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage(pub BTreeMap<String, Decimal>);

impl Window {
    /// The bucket that a charge made at `now` goes into.
    pub fn bucket(self, now: LocalTime) -> i64 {
        match self {
            Self::Minute => now.utc.0.div_euclid(1000),
            Self::Hour => now.utc.0.div_euclid(60_000),
            Self::Day => now.day(),
            Self::Week => now.week(),
            Self::Month => now.month(),
            Self::Ever => 0,
        }
    }

    /// The oldest bucket that still counts at `now`. A sliding window counts the whole of the
    /// bucket that it starts in, so it never undercounts.
    pub fn first_bucket(self, now: LocalTime) -> i64 {
        match self {
            Self::Minute | Self::Hour => self.bucket(now) - 60,
            Self::Day | Self::Week | Self::Month | Self::Ever => self.bucket(now),
        }
    }

    /// The window's name in packs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Ever => "ever",
        }
    }
}

impl Charge {
    /// The name that its counter's total has in a [`Usage`].
    pub fn usage_name(&self) -> Cow<'_, str> {
        usage_name(&self.name, self.parent.as_deref())
    }
}

impl Usage {
    /// The total of a parent's counter, or of one of the caller's own agent.
    pub fn get(&self, counter: &str, parent: Option<&str>) -> Decimal {
        self.0.get(&*usage_name(counter, parent)).copied().unwrap_or_default()
    }

    /// The total of the counter that `charge` adds to.
    pub fn of(&self, charge: &Charge) -> Decimal {
        self.get(&charge.name, charge.parent.as_deref())
    }
}

fn usage_name<'a>(counter: &'a str, parent: Option<&str>) -> Cow<'a, str> {
    parent.map_or(counter.into(), |parent| format!("{parent}/{counter}").into())
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let totals = self.0.iter().map(|(name, total)| (name, total.normalize().to_string()));
        serializer.collect_map(totals)
    }
}

impl<'de> Deserialize<'de> for Usage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let texts = BTreeMap::<String, String>::deserialize(deserializer)?.into_iter();
        let totals = texts.map(|(name, text)| Ok((name, Decimal::from_str_exact(&text)?)));
        totals
            .collect::<Result<_, rust_decimal::Error>>()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
