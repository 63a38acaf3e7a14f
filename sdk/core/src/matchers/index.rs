//! Lists compiled for matching, each at most once, so a long allowlist costs what a short one does.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use serde_json::Value;

/// The compiled forms of one list. Each is built when a rule first asks for it.
#[derive(Debug, Default)]
pub(crate) struct Index {
    texts: OnceLock<Option<HashSet<String>>>,
}

/// An index for each list of one document, found by the list's address. The document must not
/// change or be dropped while this is in use.
#[derive(Debug)]
pub(crate) struct Indexes(HashMap<usize, Index>);

impl Index {
    /// The entries as a set, if all are text.
    pub fn texts(&self, items: &[Value]) -> Option<&HashSet<String>> {
        let build = || items.iter().map(|item| item.as_str().map(String::from)).collect();
        self.texts.get_or_init(build).as_ref()
    }
}

impl Indexes {
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut indexes = HashMap::new();
        let mut unseen: Vec<_> = values.into_iter().collect();
        while let Some(value) = unseen.pop() {
            match value {
                Value::Array(items) if !items.is_empty() => {
                    indexes.insert(items.as_ptr().addr(), Index::default());
                    unseen.extend(items);
                }
                Value::Object(members) => unseen.extend(members.values()),
                _ => {}
            }
        }
        Self(indexes)
    }

    pub fn get(&self, items: &[Value]) -> Option<&Index> {
        self.0.get(&items.as_ptr().addr())
    }
}
