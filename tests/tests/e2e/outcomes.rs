//! What tests expect of an outcome.

use permitslip::{CallId, Outcome};

#[track_caller]
pub fn receipt(outcome: &Outcome) -> String {
    let Outcome::Done(output) = outcome else { panic!("not done: {outcome:?}") };
    output.parse().unwrap()
}

#[track_caller]
pub fn code(outcome: &Outcome) -> &str {
    let Outcome::Refused(why) = outcome else { panic!("not refused: {outcome:?}") };
    &why.code
}

#[track_caller]
pub fn failure(outcome: &Outcome) -> String {
    let Outcome::Failed(error) = outcome else { panic!("not failed: {outcome:?}") };
    error.to_string()
}

#[track_caller]
pub fn unknown(outcome: &Outcome) -> CallId {
    let Outcome::Unknown(call) = outcome else { panic!("not unknown: {outcome:?}") };
    *call
}
