//! Opening a gate: where it finds its keys and its store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use permitslip_core::{Role, Time};

use crate::keyring::Keyring;
use crate::store::{Location, Store};
use crate::{Clock, PolicyFile, Result};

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

    /// Whether this process holds a current key of this role.
    pub async fn holds(&self, role: Role) -> Result<bool> {
        let (keys, active) = (&self.store.keys, self.store.active().await?);
        Ok(match role {
            Role::Token => keys.minting_secret(active.authority()).is_ok(),
            role => keys.signer(&[role], active.authority()).is_ok(),
        })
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

    /// The store, fit to print: a URL comes without its user, password and options.
    pub fn store_name(&self) -> String {
        Location::parse(&self.store).map_or_else(|_| "an unreadable URL".into(), |it| it.name())
    }

    /// Opens what [`Setup::create`] made. It never makes a store: a new one would forget what ran.
    pub async fn connect(&self) -> Result<Gate> {
        let keys = Keyring::load(&self.keys)?;
        let gate = self.gate(Location::parse(&self.store)?, keys).await?;
        if gate.records().active().await?.is_empty() {
            return Err(Location::empty());
        }
        Ok(gate)
    }

    pub(crate) async fn gate(&self, location: Location, keys: Keyring) -> Result<Gate> {
        let store = Store::open(location, Arc::new(keys), self.clock.clone()).await?;
        Ok(Gate { store: Arc::new(store) })
    }
}
