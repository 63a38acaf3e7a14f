//! An instant as a calendar shows it.
//!
//! The core knows no time zones. A decision is given its zone's offset and records it, so a new
//! time-zone database changes no audit.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::Time;

const DAY: i64 = 86_400_000;

/// An instant, with the offset that a time zone has at that instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalTime {
    /// Seconds east of UTC.
    pub offset: i32,
    /// The instant.
    pub utc: Time,
}

impl LocalTime {
    /// From 0 to 23.
    pub fn hour(self) -> i64 {
        self.millis().rem_euclid(DAY) / 3_600_000
    }

    /// From 1 for Monday to 7 for Sunday.
    pub fn weekday(self) -> i64 {
        self.days_since_monday().rem_euclid(7) + 1
    }

    /// The day's number, counted from 1970.
    pub(crate) fn day(self) -> i64 {
        self.millis().div_euclid(DAY)
    }

    /// The week's number, likewise. A week starts on Monday.
    pub(crate) fn week(self) -> i64 {
        self.days_since_monday().div_euclid(7)
    }

    /// The month's number, counted from the year 0.
    pub(crate) fn month(self) -> i64 {
        let shifted = jiff::Timestamp::from_millisecond(self.millis());
        let date = shifted.map_or(DateTime::MAX, |it| Offset::UTC.to_datetime(it));
        i64::from(date.year()) * 12 + i64::from(date.month())
    }

    /// 1970 began on a Thursday.
    fn days_since_monday(self) -> i64 {
        self.day() + 3
    }

    fn millis(self) -> i64 {
        self.utc.0.saturating_add(i64::from(self.offset) * 1000)
    }
}

impl From<Time> for LocalTime {
    /// The instant in UTC.
    fn from(utc: Time) -> Self {
        Self { utc, offset: 0 }
    }
}
