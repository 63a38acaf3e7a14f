//! Finds a limit in a passport, whichever of the three shapes it is written in.

use serde_json::{Map, Value};

use crate::Passport;

/// The limits that apply to one pack, most specific first: under the capability's dotted name,
/// under its nested name, then flat.
#[derive(Debug)]
pub(crate) struct Limits<'a>(Vec<&'a Map<String, Value>>);

impl<'a> Limits<'a> {
    /// The limits that `passport` sets under any of `keys`, or for everything.
    pub fn of(passport: &'a Passport, keys: &[String]) -> Self {
        let Some(flat) = passport.document().get("limits") else { return Self(Vec::new()) };
        let sections = keys.iter().flat_map(|key| {
            let nested = key.split('.').try_fold(flat, |section, part| section.get(part));
            [flat.get(key), nested]
        });
        Self(sections.flatten().chain([flat]).filter_map(Value::as_object).collect())
    }

    /// The most specific limit of this name.
    pub fn get(&self, name: &str) -> Option<&'a Value> {
        self.0.iter().find_map(|section| section.get(name).filter(|limit| !limit.is_null()))
    }
}
