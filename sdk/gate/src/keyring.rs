//! Key files, and the keys that one process holds.
//!
//! A key file is one line: a label, the key's role and 32 random bytes in hex. A key folder holds
//! any number of `*.key` files, and `trusted.pub` with one registry public key on each line.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use permitslip_core::{Authority, KeyId, KeyState, PublicKey, Role, SecretKey, ServerSecret};
use zeroize::Zeroizing;

use crate::{Error, Result, Setup};

const LABEL: &str = "permitslip-secret-1";
pub(crate) const TRUSTED: &str = "trusted.pub";

/// The secret in one key file.
pub struct KeyFile {
    role: Role,
    seed: Zeroizing<[u8; 32]>,
}

/// The keys in a key folder. It is read again when a key is lacking, so rotation needs no restart.
#[derive(Debug)]
pub(crate) struct Keyring {
    pub folder: PathBuf,
    pub trusted: Vec<PublicKey>,
    signers: boxcar::Vec<SecretKey>,
    secrets: boxcar::Vec<ServerSecret>,
}

impl KeyFile {
    /// Makes a new key in a file that only its owner can read. It never overwrites.
    pub fn create(path: &Path, role: Role) -> Result<Self> {
        path.parent().map_or(Ok(()), private_folder)?;
        let key = Self { role, seed: Zeroizing::new(random()?) };
        let hex = Zeroizing::new(const_hex::encode(key.seed.as_slice()));
        write_new(path, &Zeroizing::new(format!("{LABEL} {} {}\n", role.name(), *hex)))?;
        Ok(key)
    }

    /// Reads a key, unless others can read it too.
    pub fn read(path: &Path) -> Result<Self> {
        let mode = fs::metadata(path).map_err(about(path))?.permissions().mode();
        if mode & 0o077 != 0 {
            return Err(about(path)("other users can read this key; run `chmod 600` on it"));
        }
        let text = Zeroizing::new(fs::read_to_string(path).map_err(about(path))?);
        Self::parse(&text).ok_or_else(|| about(path)("this is not a permitslip key file"))
    }

    /// Reads a person's own key, and refuses a key of any other role.
    pub fn approver(path: &Path) -> Result<SecretKey> {
        match Self::read(path)? {
            key if key.role == Role::Approver => Ok(key.signer()),
            key => {
                Err(about(path)(format!("this is a {} key, not an approver's", key.role.name())))
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let [LABEL, role, seed] = words[..] else { return None };
        let role = serde_json::from_value(role.into()).ok()?;
        Some(Self { role, seed: Zeroizing::new(const_hex::decode_to_array(seed).ok()?) })
    }

    /// The key that signs.
    pub fn signer(&self) -> SecretKey {
        SecretKey::from_seed(&self.seed)
    }

    /// The key as a server secret.
    pub fn secret(&self) -> ServerSecret {
        ServerSecret::from_seed(&self.seed)
    }

    /// What the ledger records about the key.
    pub(crate) fn state(&self) -> KeyState {
        match self.role {
            role @ Role::Token => {
                KeyState { id: self.secret().id(), public: None, retired: false, role }
            }
            role => KeyState::new(self.signer().public(), role),
        }
    }
}

impl Keyring {
    pub fn load(folder: &Path) -> Result<Self> {
        if !folder.exists() {
            return Err(Error::NotSetUp(folder.into()));
        }
        let trusted = read_public_keys(&folder.join(TRUSTED))?;
        let (signers, secrets) = Default::default();
        let folder = std::path::absolute(folder).map_err(about(folder))?;
        let ring = Self { folder, trusted, signers, secrets };
        ring.read_folder().map(|()| ring)
    }

    /// The oldest current key of the first of these roles that this process can sign for.
    pub fn signer(&self, roles: &[Role], authority: &Authority) -> Result<&SecretKey> {
        let current: Vec<_> = roles.iter().flat_map(|&role| authority.current(role)).collect();
        self.first_held(&current).ok_or(Error::NoKey(roles.first().copied().unwrap_or(Role::Gate)))
    }

    pub fn first_held(&self, keys: &[&KeyState]) -> Option<&SecretKey> {
        self.find(|| keys.iter().find_map(|key| self.held_signer(key.id)))
    }

    /// The server secret that makes new tokens.
    pub fn minting_secret(&self, authority: &Authority) -> Result<&ServerSecret> {
        let held = || authority.current(Role::Token).find_map(|key| self.held_secret(key.id));
        self.find(held).ok_or(Error::NoKey(Role::Token))
    }

    pub fn secret(&self, id: KeyId) -> Result<&ServerSecret> {
        self.find(|| self.held_secret(id)).ok_or(Error::NoSecret(id))
    }

    fn find<T>(&self, held: impl Fn() -> Option<T>) -> Option<T> {
        held().or_else(|| {
            if let Err(cause) = self.read_folder() {
                tracing::warn!(%cause, "cannot read new keys");
            }
            held()
        })
    }

    fn held_signer(&self, id: KeyId) -> Option<&SecretKey> {
        self.signers.iter().map(|(_, key)| key).find(|key| key.id() == id)
    }

    fn held_secret(&self, id: KeyId) -> Option<&ServerSecret> {
        self.secrets.iter().map(|(_, secret)| secret).find(|secret| secret.id() == id)
    }

    fn read_folder(&self) -> Result<()> {
        for item in fs::read_dir(&self.folder).map_err(about(&self.folder))? {
            let path = item.map_err(about(&self.folder))?.path();
            if path.extension().is_some_and(|extension| extension == "key") {
                let key = KeyFile::read(&path)?;
                match key.state().id {
                    id if self.held_signer(id).is_some() || self.held_secret(id).is_some() => {}
                    _ if key.role == Role::Token => _ = self.secrets.push(key.secret()),
                    _ => _ = self.signers.push(key.signer()),
                }
            }
        }
        Ok(())
    }
}

/// Reads a file with one public key on each line. Blank lines and lines from `#` are skipped.
pub fn read_public_keys(path: &Path) -> Result<Vec<PublicKey>> {
    let text = fs::read_to_string(path).map_err(about(path))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let keys = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    keys.map(|(line, n)| line.parse().map_err(|error| about(path)(format!("line {n}: {error}"))))
        .collect()
}

/// Makes a missing folder one that only its owner can read and that git ignores. A project's own
/// folder is made so even if it exists; any other that exists is the operator's, and stays as it is.
pub(crate) fn private_folder(folder: &Path) -> Result<()> {
    if folder.as_os_str().is_empty() || (folder.exists() && !folder.ends_with(Setup::FOLDER)) {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), private_folder)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(about(folder))?;
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).map_err(about(folder))?;
    let ignore = folder.join(".gitignore");
    if ignore.exists() { Ok(()) } else { write_new(&ignore, "*\n") }
}

pub(crate) fn write_new(path: &Path, text: &str) -> Result<()> {
    let opened = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut file = opened.map_err(about(path))?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(about(path))
}

pub(crate) fn about<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::KeyFile { path: path.into(), cause: cause.to_string() }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
