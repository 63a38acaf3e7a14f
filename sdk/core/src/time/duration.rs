//! Durations as people write them, for `#[serde(with = …)]`. A day is 24 hours.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serializer, de};

/// A duration as a policy would write it.
pub fn text(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// Writes a duration.
pub(crate) fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&text(*duration))
}

/// Reads a duration.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let span = String::deserialize(from)?.trim().to_lowercase().parse::<Span>();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration.and_then(Duration::try_from).map_err(|_| {
        de::Error::custom("write a duration in units up to weeks, such as \"90s\" or \"2 days\"")
    })
}

/// The same for a duration that may be left out.
pub mod optional {
    use super::{Deserializer, Duration, Serializer};

    /// Writes a duration.
    pub fn serialize<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        super::serialize(&duration.unwrap_or_default(), to)
    }

    /// Reads a duration.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        super::deserialize(from).map(Some)
    }
}
