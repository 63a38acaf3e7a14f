//! Opening a gate: where it finds its keys and its store.

mod init;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use permitslip_core::{Head, PublicKey};

use crate::clock::Clock;
use crate::config::PolicyFile;
use crate::error::{Error, InputError, Result};
use crate::gate::Gate;
use crate::keys::file::PROJECT_FOLDER;
use crate::keys::{Keyring, trusted_in, variables};
use crate::store::{self, Location, Store, relocate};

/// Where `permitslip serve` puts the inbox unless it is told otherwise.
const LOCAL_INBOX: &str = "http://localhost:8787";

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
    /// The address at which people open the inbox, for the link of a call that waits.
    pub inbox: String,
    /// Whether keys are also read from environment variables.
    reads_variables: bool,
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
}

impl Setup {
    /// The folder, beside the policy file, that holds the keys and the store by default.
    pub const FOLDER: &str = PROJECT_FOLDER;

    /// The keys and the SQLite store under `project`, whatever the environment says.
    pub fn in_project(project: impl AsRef<Path>) -> Self {
        let home = project.as_ref().join(Self::FOLDER);
        let store = home.join("store.db").to_string_lossy().into_owned();
        Self {
            keys: home.join("keys"),
            store,
            clock: Clock::default(),
            inbox: LOCAL_INBOX.into(),
            reads_variables: false,
        }
    }

    /// The same, unless `PERMITSLIP_KEYS` or `PERMITSLIP_STORE` names another place. Keys in
    /// variables such as `PERMITSLIP_KEY_GATE` are used beside those in the key folder.
    /// `PERMITSLIP_URL` is the inbox's address.
    pub fn from_env(project: impl AsRef<Path>) -> Self {
        let Self { keys, store, clock, inbox, .. } = Self::in_project(project);
        let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let keys = var("PERMITSLIP_KEYS").map_or(keys, PathBuf::from);
        let store = var("PERMITSLIP_STORE").unwrap_or(store);
        let inbox = var("PERMITSLIP_URL").unwrap_or(inbox);
        Self { keys, store, clock, inbox, reads_variables: true }
    }

    /// The registry keys that trust starts from: those in `PERMITSLIP_TRUSTED`, else in `trusted.pub`.
    pub fn trusted_keys(&self) -> Result<Vec<PublicKey>> {
        match self.trusted_variable()? {
            Some(keys) => Ok(keys),
            None => trusted_in(&self.keys),
        }
    }

    /// The store, fit to print: a URL comes without its user, password and options.
    pub fn store_name(&self) -> String {
        Location::parse(&self.store).map_or_else(|_| "an unreadable URL".into(), |it| it.name())
    }

    /// Opens what [`Setup::create`] made. It never makes a store: a new one would forget what ran.
    pub async fn connect(&self) -> Result<Gate> {
        self.open(None).await
    }

    /// Opens a gate that reads no passport but this agent's, and so starts as quickly beside
    /// thousands of agents. It denies any other agent's calls, and can change no authority.
    pub async fn connect_for(&self, agent: &str) -> Result<Gate> {
        self.open(Some(agent.into())).await
    }

    async fn open(&self, only_agent: Option<String>) -> Result<Gate> {
        let keys = self.keyring()?;
        let gate = self.gate(Location::parse(&self.store)?, keys, only_agent).await?;
        if gate.records().active().await?.is_empty() {
            return Err(Error::NoLedger);
        }
        Ok(gate)
    }

    /// Brings a store of an older format to this version's, all at once or not at all, and says
    /// whether it was older. Processes of the older version can no longer use it.
    pub async fn upgrade_store(&self) -> Result<bool> {
        let keys = Arc::new(self.keyring()?);
        store::upgrade_store(&Location::parse(&self.store)?, &keys, &self.clock).await
    }

    /// Verifies this SQLite store, moves it whole into an empty PostgreSQL database, and leaves it
    /// unusable. Gives the ledger's head. After any failure, calling this again is safe.
    pub async fn move_store(&self, url: &str) -> Result<Head> {
        let (from, to) = (Location::parse(&self.store)?, Location::parse(url)?);
        if from.file().is_none() || to.file().is_some() {
            return Err(InputError::BadMove.into());
        }
        let interrupted = relocate::was_interrupted(&from, &to).await?;
        if !interrupted {
            self.connect().await?.records().verify().await?;
        }
        relocate::run(&from, &to, interrupted, self.clock.now()).await
    }

    fn trusted_variable(&self) -> Result<Option<Vec<PublicKey>>> {
        if self.reads_variables { variables::trusted() } else { Ok(None) }
    }

    fn keyring(&self) -> Result<Keyring> {
        let given = if self.reads_variables { variables::secrets()? } else { Vec::new() };
        let trusted = match self.trusted_keys() {
            Err(Error::NotSetUp(_)) if !given.is_empty() => Err(Error::KeyVariable {
                name: variables::TRUSTED,
                cause: "it is not set, and there is no key folder; give it the text of trusted.pub"
                    .into(),
            }),
            trusted => trusted,
        };
        Keyring::new(&self.keys, trusted?, given)
    }

    async fn gate(
        &self,
        location: Location,
        keys: Keyring,
        only_agent: Option<String>,
    ) -> Result<Gate> {
        let store = Store::open(location, Arc::new(keys), self.clock.clone(), only_agent).await?;
        Ok(Gate { store: Arc::new(store), inbox: Arc::default() }.with_inbox(&self.inbox))
    }
}
