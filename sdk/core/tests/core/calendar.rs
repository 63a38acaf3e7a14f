//! Weeks, months, hours and weekdays, at an offset from UTC.

use permitslip_core::{Input, LocalTime, Usage, Verdict, Window, decide};
use serde_json::json;

use crate::stage::{Stage, policy};

fn at(time: &str, hours: i32) -> LocalTime {
    LocalTime { utc: time.parse().unwrap(), offset: hours * 3600 }
}

#[test]
fn a_calendar_window_starts_at_local_midnight() {
    for (window, start, next, hours) in [
        (Window::Day, "2029-12-31T15:00:00Z", "2030-01-01T15:00:00Z", 9),
        (Window::Week, "2029-12-31T05:00:00Z", "2030-01-07T05:00:00Z", -5),
        (Window::Month, "2028-01-31T23:00:00Z", "2028-02-29T23:00:00Z", 1),
        (Window::Month, "2029-12-01T00:00:00Z", "2030-01-01T00:00:00Z", 0),
    ] {
        let bucket = |time, milliseconds| {
            let mut time = at(time, hours);
            time.utc.0 += milliseconds;
            window.bucket(time)
        };
        let first = bucket(start, 0);
        let around = [bucket(start, -1), bucket(next, -1), bucket(next, 0)];
        assert_eq!(around, [first - 1, first, first + 1], "{window:?} from {start}");
    }
}

#[test]
fn the_hour_and_the_weekday_are_local() {
    for (hours, condition) in [
        (0, "hour() == 23 and weekday() == 7"),
        (1, "hour() == 0 and weekday() == 1"),
        (-8, "hour() == 15 and weekday() == 7"),
    ] {
        let policy = policy(json!({ "escalate_when": condition }), None).unwrap();
        let stage = Stage::new(policy, json!({}), json!({}));
        let input = Input { now: at("2030-01-06T23:30:00Z", hours), ..stage.input() };
        assert_eq!(decide(&input, &Usage::default()).verdict, Verdict::Escalate, "{condition}");
    }
}
