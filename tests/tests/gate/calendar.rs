//! Budgets and hours in a policy's time zone.

use std::time::Duration;

use permitslip_core::Time;

use crate::harness::{Harness, POLICY, pay};

fn in_berlin(window: &str) -> String {
    let policy = POLICY.replace(r#""day""#, window).replace("> 50", "> 900 or hour() == 9");
    format!("time_zone = 'Europe/Berlin'\n{policy}")
}

async fn says_at(harness: &Harness, time: &str, step: u32) -> String {
    let wait = time.parse::<Time>().unwrap().0 - harness.gate.now().0;
    harness.skip(Duration::from_millis(wait.try_into().unwrap()));
    harness.says(&pay(step, 600 + u64::from(step))).await
}

on_both_stores! {
    async fn a_monthly_budget_and_the_hour_follow_summer_time(harness: in_berlin("'month'")) {
        for (step, (time, answer)) in (0..).zip([
            ("2090-02-01T08:30:00Z", "escalated"),
            ("2090-02-28T23:00:00Z", "run"),
            ("2090-03-31T21:59:00Z", "oap.limit_exceeded"),
            ("2090-03-31T22:00:00Z", "run"),
            ("2090-05-01T07:30:00Z", "escalated"),
            ("2090-05-01T08:30:00Z", "run"),
        ]) {
            assert_eq!(says_at(harness, time, step).await, answer, "{time}");
        }
    }
}
