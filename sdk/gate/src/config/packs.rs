//! Finds a pack by its id or its path.

use std::path::Path;
use std::sync::LazyLock;

use permitslip_core::{Binding, Pack, ToolPolicy, did_you_mean};
use permitslip_policies::PACKS;

use super::{ConfigError, Document};

/// A pack, with the text that errors point into.
pub(crate) struct PackFile {
    pub pack: Pack,
    pub document: Document,
}

impl PackFile {
    /// A built-in id never names a file, so no file can stand in for a built-in pack.
    pub fn find(
        name: &str,
        folder: &Path,
        missing: impl FnOnce(String) -> ConfigError,
    ) -> Result<Self, ConfigError> {
        let path = folder.join(name);
        let document = match permitslip_policies::pack(name) {
            Some(text) => Document::toml(name, text)?,
            None if path.exists() => Document::load(&path)?,
            None => {
                let hint = did_you_mean(name, PACKS.iter().map(|(id, _)| *id));
                return Err(missing(format!("`{name}` is no built-in pack and no file{hint}")));
            }
        };
        Self::of(document)
    }

    pub fn of(document: Document) -> Result<Self, ConfigError> {
        Ok(Self { pack: document.read()?, document })
    }

    /// The policy of a tool that has this pack and nothing else.
    pub fn policy(&self) -> Result<ToolPolicy, ConfigError> {
        let policy =
            ToolPolicy::new(self.pack.family(), Binding::default(), Some(self.pack.clone()));
        policy.map_err(|error| {
            self.document.error(error.path.get(1..).unwrap_or_default(), error.span, error.message)
        })
    }
}

/// Every built-in pack, compiled. A test holds that none is left out.
pub(crate) fn built_in() -> &'static [ToolPolicy] {
    static ALL: LazyLock<Vec<ToolPolicy>> = LazyLock::new(|| {
        let compile = |(id, text): &(&str, &str)| PackFile::of(Document::toml(id, text)?)?.policy();
        PACKS.iter().flat_map(compile).collect()
    });
    &ALL
}
