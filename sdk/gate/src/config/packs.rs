//! Finds a pack by its id or its path.

use std::path::Path;

use permitslip_core::{Pack, did_you_mean};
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
        Ok(Self { pack: document.read()?, document })
    }
}
