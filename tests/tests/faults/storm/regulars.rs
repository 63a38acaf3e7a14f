//! Workflows whose answers last: a rejection and a standing approval, with the calls that try both.

use std::time::Duration;

use permitslip::Caller;
use permitslip_tests::{Plan, Step};
use serde_json::{Value, json};

use super::plans::{Act, Errand};

/// Their orders start here, above those of all other calls.
const FIRST_ORDER: u64 = 1_000_000_000;

pub const HOUR_MS: u64 = 3_600_000;

/// What stops the last calls of a workflow, which all lie in the standing approval's scope.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Count,
    Revocation,
    Budget,
    Time,
}

/// A refund to the usual vendor that approvers approve, unless the note says otherwise.
pub fn refund(order: u64, cents: u64, note: Value) -> Step {
    let mut args =
        json!({ "cents": cents, "order": order, "note": { "vendor": "acme", "vote": "approve" } });
    args["note"].as_object_mut().unwrap().extend(note.as_object().unwrap().clone());
    Step { timeout: Duration::from_secs(5), ..Step::new("refund", args) }
}

/// Each has a user of its own, so no other workflow spends its cap. None is cancelled, since its
/// first call must be rejected before that call comes again.
pub fn errand(number: usize) -> Errand {
    let stop = [Stop::Count, Stop::Revocation, Stop::Budget, Stop::Time][number % 4];
    let first = FIRST_ORDER + 100 * number as u64;
    let refund = |place, cents, note| refund(first + place, cents, note);
    let rejected = refund(0, 6_000, json!({ "vote": "reject" }));
    let stands_ms = if stop == Stop::Time { 1 } else { HOUR_MS };
    let outside_the_scope = vec![
        rejected.clone(),
        refund(
            2,
            40_001,
            json!({ "vote": if stop == Stop::Revocation { "end" } else { "approve" } }),
        ),
        refund(3, 6_000, json!({ "vendor": "globex", "vote": "raise" })),
        refund(4, 6_000, json!({ "contract": true })),
        refund(5, 6_000, json!({ "personal": true })),
        refund(6, 6_000, json!({ "account": "ACC-1" })),
        refund(7, 6_000, json!({ "stolen": true })),
    ];
    let cents = if stop == Stop::Budget { 30_000 } else { 6_000 };
    let mut turns = vec![
        vec![rejected.clone()],
        vec![refund(1, 40_000, json!({ "stands_ms": stands_ms }))],
        outside_the_scope,
        (8..12).map(|place| refund(place, cents, json!({}))).collect(),
    ];
    turns.extend((stop == Stop::Revocation).then(|| vec![rejected]));
    let caller =
        Caller::agent("support").for_user(format!("regular-{number}")).in_session("chat-0");
    let reset = (number % 3 == 2).then_some((Duration::from_secs(8), Act::Reset(number)));
    Errand {
        id: format!("regular-{number}"),
        plan: Plan { caller, turns },
        acts: Vec::from_iter(reset),
    }
}
