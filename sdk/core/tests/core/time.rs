//! Instants: their spellings, and arithmetic that cannot overflow.

use std::time::{Duration, UNIX_EPOCH};

use permitslip_core::Time;

const NOON: Time = Time(1_709_208_000_000);

#[test]
fn every_spelling_of_an_instant_is_that_instant() {
    let spellings = [
        "2024-02-29T12:00:00Z",
        "2024-02-29t12:00:00.000z",
        "2024-02-29 13:30:00+01:30",
        "2024-02-29T07:00-05",
        "20240229T120000Z",
    ];
    for text in spellings {
        assert_eq!(text.parse::<Time>().unwrap(), NOON, "{text}");
    }
}

#[test]
fn a_time_with_no_offset_or_on_no_real_day_is_refused() {
    for text in ["2024-02-29T12:00:00", "2023-02-29T12:00:00Z", "02/03/2024", ""] {
        assert!(text.parse::<Time>().is_err(), "{text}");
    }
}

#[test]
fn a_time_is_signed_in_milliseconds_and_shown_in_seconds() {
    let time = Time::from(UNIX_EPOCH + Duration::from_micros(1_709_208_000_999_999));
    assert_eq!(serde_json::to_string(&time).unwrap(), "1709208000999");
    assert_eq!(time.to_string(), "2024-02-29T12:00:00Z");
}

#[test]
fn arithmetic_stops_at_the_ends_of_time() {
    let hour = Duration::from_secs(3600);
    assert_eq!((NOON + hour).since(NOON), hour);
    assert_eq!(NOON.since(NOON + hour), Duration::ZERO);
    assert_eq!(NOON + Duration::MAX, Time(i64::MAX));
    assert_eq!(Time(i64::MIN).since(NOON), Duration::ZERO);
    assert_eq!(Time(i64::MAX).to_string(), "9223372036854775807 ms after 1970");
}
