//! Walks every sequence of events that one call can meet, up to a length, through [`step`].
//!
//! [`actions`] is the alphabet, [`world`] plays the gate's part in memory, and [`history`] keeps its
//! own account of what happened. [`promises`] holds each step against that account.
//! [`approvals`] does the same for several groups, the user, and answers that last.
//!
//! [`step`]: permitslip_core::step

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod actions;
mod approvals;
mod chart;
mod coverage;
mod fingerprint;
mod fixture;
mod history;
mod promises;
mod walk;
mod world;

use std::sync::LazyLock;
use std::{env, fs, thread};

use permitslip_core::Door;

use crate::approvals::ApprovalWalk;
use crate::chart::Chart;
use crate::promises::Promise;
use crate::walk::Walk;

/// The most actions in one sequence. The page with the charts states it too.
const LENGTH: usize = 6;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/architecture.md");

/// One door that needs tokens and speaks for the tool's owner, and one that does neither.
static WALKS: LazyLock<[Walk; 2]> = LazyLock::new(|| {
    let walks = [Door::Temporal, Door::Http].map(|door| thread::spawn(move || Walk::new(door)));
    walks.map(|walk| walk.join().unwrap())
});

static APPROVALS: LazyLock<ApprovalWalk> = LazyLock::new(ApprovalWalk::new);

#[track_caller]
fn assert_kept(promise: Promise) {
    assert_none(WALKS.iter().flat_map(|walk| walk.breaches(promise)));
}

#[track_caller]
fn assert_none(breaches: impl Iterator<Item = String>) {
    let breaches: Vec<_> = breaches.collect();
    assert!(breaches.is_empty(), "{}", breaches.join("\n\n"));
}

#[test]
fn a_call_fails_closed_and_a_refusal_means_that_nothing_ran() {
    assert_kept(Promise::FailClosed);
}

#[test]
fn an_approval_fits_only_what_was_shown_and_only_until_its_time() {
    assert_kept(Promise::Bound);
}

#[test]
fn no_effect_is_repeated_unless_the_tools_owner_says_that_it_is_safe() {
    assert_kept(Promise::AtMostOnce);
}

#[test]
fn replaying_the_entries_gives_the_stepped_state() {
    assert_kept(Promise::Replayable);
}

#[test]
fn each_group_and_the_user_must_approve_and_no_person_counts_twice() {
    assert_none(APPROVALS.breaches(Promise::EveryRequirement));
}

#[test]
fn every_reason_is_shown_and_an_approval_lifts_no_other() {
    assert_none(APPROVALS.breaches(Promise::ShownReasons));
}

#[test]
fn an_edit_that_brings_a_new_reason_takes_a_second_person() {
    assert_none(APPROVALS.breaches(Promise::SecondPerson));
}

#[test]
fn a_standing_approval_covers_its_scope_alone_until_it_is_ended_or_expires() {
    assert_none(APPROVALS.breaches(Promise::Standing));
}

#[test]
fn a_rejection_holds_until_it_runs_out_or_is_taken_back() {
    assert_none(APPROVALS.breaches(Promise::Rejection));
}

#[test]
fn the_walk_of_approvals_meets_every_case() {
    println!("Approvals: {} states, {} steps", APPROVALS.states, APPROVALS.steps);
    assert_eq!(APPROVALS.missing(), [""; 0]);
}

#[test]
fn the_walk_reaches_every_state_and_event() {
    for walk in &*WALKS {
        println!("{:?}: {} states, {} steps", walk.door, walk.states, walk.steps);
        assert_eq!(walk.coverage.missing(walk.door), [""; 0], "not reached by {:?}", walk.door);
    }
}

#[test]
fn the_documented_charts_are_those_of_the_walk() {
    let page = fs::read_to_string(PAGE).unwrap();
    let calls = Chart::merged(WALKS.iter().map(|walk| &walk.calls));
    let requests = Chart::merged(WALKS.iter().map(|walk| &walk.requests));
    let current = requests.put_into(&calls.put_into(&page, "Calls"), "Requests");
    if env::var_os("PERMITSLIP_RECORD").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "the charts changed; run this test with PERMITSLIP_RECORD=1");
    }
    let length = format!("up to {LENGTH} events");
    assert!(page.contains(&length), "docs/architecture.md must say \"{length}\"");
}
