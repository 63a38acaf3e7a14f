//! Opening a gate: where it finds its keys and its store, and how both are first made.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use permitslip_core::{Role, Time};

use crate::keyring::{KeyFile, Keyring, TRUSTED, about, write_new};
use crate::store::{Location, Store};
use crate::{Clock, Error, PolicyFile, Result};

/// An open gate. Clones are cheap, and share one connection and one writer.
#[derive(Clone)]
pub struct Gate {
    pub(crate) store: Arc<Store>,
}

/// The keys and the store of one deployment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// The key folder.
    pub keys: PathBuf,
    /// A `postgres://` URL, or the path of a SQLite file.
    pub store: String,
    /// The clock.
    pub clock: Clock,
}

impl Gate {
    /// Opens the gate of the project that this policy file lies in, and makes the file the active
    /// policy if it differs from the last one that a worker applied.
    pub async fn open(policy: impl AsRef<Path>) -> Result<Self> {
        let file = PolicyFile::load(policy.as_ref())?;
        let gate =
            Setup::from_env(policy.as_ref().parent().unwrap_or(Path::new(""))).connect().await?;
        gate.admin("worker").because("a worker started with it").apply_at_start(&file).await?;
        Ok(gate)
    }

    /// Opens the gate that the environment or the current folder names, and applies no policy.
    pub async fn connect() -> Result<Self> {
        Setup::from_env("").connect().await
    }

    /// The time by the gate's clock.
    pub fn now(&self) -> Time {
        self.store.clock.now()
    }
}

impl Setup {
    /// The folder, beside the policy file, that holds the keys and the store by default.
    pub const FOLDER: &str = ".permitslip";

    /// The keys and the SQLite store under `project`, whatever the environment says.
    pub fn in_project(project: impl AsRef<Path>) -> Self {
        let home = project.as_ref().join(Self::FOLDER);
        let store = home.join("store.db").to_string_lossy().into_owned();
        Self { keys: home.join("keys"), store, clock: Clock::default() }
    }

    /// The same, unless `PERMITSLIP_KEYS` or `PERMITSLIP_STORE` names another place.
    pub fn from_env(project: impl AsRef<Path>) -> Self {
        let Self { keys, store, clock } = Self::in_project(project);
        let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let keys = var("PERMITSLIP_KEYS").map_or(keys, PathBuf::from);
        Self { keys, store: var("PERMITSLIP_STORE").unwrap_or(store), clock }
    }

    /// Opens what [`Setup::create`] made. It never makes a store: a new one would forget what ran.
    pub async fn connect(&self) -> Result<Gate> {
        let keys = Keyring::load(&self.keys)?;
        let gate = self.gate(Location::parse(&self.store)?, keys).await?;
        if gate.records().active().await?.is_empty() {
            return Err(Error::Invalid("the store is empty; run `permitslip init`".into()));
        }
        Ok(gate)
    }

    /// Makes new keys and a ledger that starts with them. It never overwrites.
    pub async fn create(&self, actor: &str) -> Result<Gate> {
        if self.keys.join(TRUSTED).exists() {
            return Err(Error::AlreadySetUp(self.keys.display().to_string()));
        }
        let location = Location::parse(&self.store)?;
        if let Some(file) = location.file().filter(|file| !file.exists()) {
            file.parent().map_or(Ok(()), private_folder)?;
            write_new(file, "")?;
        }
        if !location.is_empty().await? {
            return Err(Error::AlreadySetUp("the store".into()));
        }
        private_folder(&self.keys)?;
        let make =
            |role: Role| KeyFile::create(&self.keys.join(format!("{}.key", role.name())), role);
        let registry = make(Role::Registry)?;
        write_new(&self.keys.join(TRUSTED), &format!("{}\n", registry.signer().public()))?;
        let keys = [registry, make(Role::Gate)?, make(Role::Record)?, make(Role::Token)?];
        let gate = self.gate(location, Keyring::load(&self.keys)?).await?;
        gate.admin(actor).because("set-up").add_keys(&keys).await?;
        Ok(gate)
    }

    async fn gate(&self, location: Location, keys: Keyring) -> Result<Gate> {
        let store = Store::open(location, Arc::new(keys), self.clock.clone()).await?;
        Ok(Gate { store: Arc::new(store) })
    }
}

/// Makes a folder that only its owner can read and that git ignores, with any folders above it.
fn private_folder(folder: &Path) -> Result<()> {
    if folder.as_os_str().is_empty() || folder.exists() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(about(folder))?;
    write_new(&folder.join(".gitignore"), "*\n")
}
