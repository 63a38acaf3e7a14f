//! What tests expect of an outcome.

use permitslip::Outcome;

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
