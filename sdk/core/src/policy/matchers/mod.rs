//! Typed matchers: each reads a value and a list's entries as what they are, never as substrings.
//!
//! Allowlists are exact. Blocklists also ignore letter case and Unicode's normal forms, and cover
//! what lies below an entry, so in both a doubt ends in a denial.

pub(crate) mod command;
mod glob;
pub(crate) mod host;
mod index;
pub(crate) mod links;
pub(crate) mod path;
pub(crate) mod server;
pub(crate) mod shell;
mod text;

pub(crate) use index::{Index, Indexes};
use serde_json::Value;

use crate::policy::lang::Fault;

/// A list, compiled into a test of one text.
type Test = Box<dyn Fn(&str) -> Result<bool, Fault> + Send + Sync>;

type Compile = fn(&[&str]) -> Result<Test, Fault>;

const MATCHERS: [(&str, Compile); 13] = [
    ("blocked", text::blocked),
    ("command_blocked", command::blocked),
    ("command_listed", command::listed),
    ("extension_listed", path::extension_listed),
    ("globbed", text::globbed),
    ("host_blocked", host::blocked),
    ("host_listed", host::listed),
    ("host_private", host::private),
    ("listed", text::listed),
    ("mentions", text::mentions),
    ("path_blocked", path::blocked),
    ("path_listed", path::listed),
    ("server_listed", server::listed),
];

/// A function of a text and a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Matcher(usize);

impl Matcher {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::names().position(|known| known == name).map(Self)
    }

    /// How many of these entries may be compiled as globs.
    pub(crate) fn globs_among(self, entries: &[Value]) -> usize {
        let all = Self::named("path_blocked") == Some(self);
        let names = entries.iter().filter_map(index::name);
        names.filter(|name| all || name.contains(glob::WILDCARDS)).count()
    }

    pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
        MATCHERS.iter().map(|(name, _)| *name)
    }
}

/// Reads each entry, naming the one that is refused. Entries are the operator's text.
fn each<'a, T>(
    entries: &[&'a str],
    read: impl Fn(&'a str) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    let read = |entry: &&'a str| read(entry).map_err(|why| format!("the entry {entry:?}: {why}"));
    entries.iter().map(read).collect()
}

fn anything() -> Result<Test, Fault> {
    Ok(Box::new(|_| Ok(true)))
}
