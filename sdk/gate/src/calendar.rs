//! Time zones. Their database is built in, so that every worker of one release agrees on it.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZoneDatabase;
use permitslip_core::{LocalTime, Time, ToolPolicy, did_you_mean};

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// A zone's name as the database spells it, or why there is no such zone.
pub(crate) fn zone_name(written: &str) -> Result<String, String> {
    let zone = ZONES.get(written.trim()).ok();
    zone.and_then(|it| it.iana_name().map(String::from)).ok_or_else(|| {
        let known: Vec<_> = ZONES.available().map(|name| name.to_string()).collect();
        let hint = did_you_mean(written, known.iter().map(String::as_str));
        format!("write the IANA name of a time zone, such as \"Europe/Berlin\"{hint}")
    })
}

/// False for a policy that a release with a newer database applied.
pub(crate) fn knows_zone_of(policy: &ToolPolicy) -> bool {
    policy.time_zone().is_none_or(|name| ZONES.get(name).is_ok())
}

/// An instant in a policy's time zone.
pub(crate) fn local_time(policy: Option<&ToolPolicy>, utc: Time) -> LocalTime {
    let offset = || {
        let zone = ZONES.get(policy?.time_zone()?).ok()?;
        Some(zone.to_offset(Timestamp::from_millisecond(utc.0).ok()?).seconds())
    };
    LocalTime { utc, offset: offset().unwrap_or_default() }
}
