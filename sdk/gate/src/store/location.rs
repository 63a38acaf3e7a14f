//! Connecting to the store and migrating it: all that differs between the two databases.

use std::path::{Path, PathBuf};
use std::time::Duration;

use permitslip_core::{Head, json};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};

use crate::{Error, Result};

/// Each step takes the store from the format of its position to the next.
const MIGRATIONS: &[&str] = &[include_str!("0001.sql")];

const FORMAT: &str = "SELECT count(*) FROM formats";

/// How long to wait for a connection before the store counts as down.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Location {
    options: AnyConnectOptions,
    file: Option<PathBuf>,
    dialect: &'static Dialect,
}

pub(super) struct Dialect {
    /// Sets up a new connection.
    prepare: &'static str,
    /// Counts the tables named `formats`.
    has_formats: &'static str,
    /// Starts a transaction that no other migration runs beside.
    begin_migration: &'static str,
    /// Starts a transaction, locks the ledger's head and reads it.
    pub begin: &'static str,
}

const SQLITE: Dialect = Dialect {
    prepare: "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
              PRAGMA fullfsync = ON; PRAGMA secure_delete = ON",
    has_formats: "SELECT count(*) FROM sqlite_schema WHERE name = 'formats'",
    begin_migration: "BEGIN IMMEDIATE",
    begin: "BEGIN IMMEDIATE; SELECT state, changed FROM head",
};

const POSTGRES: Dialect = Dialect {
    // A frozen worker must not keep the lock, and a commit must be on disk whatever the server's default.
    prepare: "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s'; \
              SET client_min_messages = warning; \
              SELECT set_config('synchronous_commit', 'on', false) \
              WHERE current_setting('synchronous_commit') = 'off'",
    has_formats: "SELECT count(to_regclass('formats'))",
    begin_migration: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1 FROM pg_advisory_xact_lock(7065726)",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT state, changed FROM head FOR UPDATE",
};

impl Location {
    pub fn parse(store: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        match store.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self { options: store.parse()?, file: None, dialect: &POSTGRES })
            }
            Some((scheme, _)) => Err(Error::Store(format!(
                "{scheme}:// is not supported; give a postgres:// URL or the path of a SQLite file"
            ))),
            None => {
                let file =
                    std::path::absolute(store).map_err(|error| Error::Store(error.to_string()))?;
                // The URL is decoded once, and building it leaves percent signs as they are.
                let escaped = file.to_string_lossy().replace('%', "%25");
                let url = SqliteConnectOptions::new().filename(escaped).to_url_lossy();
                Ok(Self {
                    options: AnyConnectOptions::from_url(&url)?,
                    file: Some(file),
                    dialect: &SQLITE,
                })
            }
        }
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn name(&self) -> String {
        let url = &self.options.database_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server =
            || format!("postgres://{}{port}{}", url.host_str().unwrap_or_default(), url.path());
        self.file().map_or_else(server, |file| file.display().to_string())
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    pub(super) async fn connect(&self) -> Result<AnyConnection> {
        if let Some(file) = self.file().filter(|file| !file.exists()) {
            return Err(Error::NotSetUp(file.into()));
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.options.connect()).await;
        let mut db = connected.map_err(|_| Error::Store("it does not answer".into()))??;
        db.execute(self.dialect.prepare).await?;
        Ok(db)
    }

    pub(super) fn pool(&self) -> AnyPool {
        let prepare = self.dialect.prepare;
        let pool = AnyPoolOptions::new().max_connections(4).acquire_timeout(CONNECT_TIMEOUT);
        let pool = pool.after_connect(move |db, _| {
            Box::pin(async move { db.execute(prepare).await.map(drop) })
        });
        pool.connect_lazy_with(self.options.clone())
    }

    /// Whether the store holds no ledger yet.
    pub async fn is_empty(&self) -> Result<bool> {
        let mut db = self.migrate().await?;
        Ok(super::head(&mut db).await?.0.size() == 0)
    }

    /// What opening a store without a ledger gives.
    pub fn empty() -> Error {
        Error::Invalid(
            "the store holds no ledger; check PERMITSLIP_STORE, or run `permitslip init`".into(),
        )
    }

    /// Migrates a store of an older format. A current one is only read, so read access is enough.
    pub(super) async fn upgrade(&self) -> Result<()> {
        let mut db = self.connect().await?;
        if count(&mut db, self.dialect.has_formats).await? == 0 {
            return Err(Self::empty());
        }
        if count(&mut db, FORMAT).await? != MIGRATIONS.len() as i64 {
            self.migrate().await?;
        }
        Ok(db.close().await?)
    }

    /// Brings the store to this program's format, all at once or not at all.
    async fn migrate(&self) -> Result<AnyConnection> {
        let mut db = self.connect().await?;
        db.execute(self.dialect.begin_migration).await?;
        db.execute("CREATE TABLE IF NOT EXISTS formats (format BIGINT PRIMARY KEY)").await?;
        let found = count(&mut db, FORMAT).await?;
        if found > MIGRATIONS.len() as i64 {
            return Err(Error::NewerStore(found));
        }
        for (format, steps) in (1_i64..).zip(MIGRATIONS).skip(found as usize) {
            db.execute(*steps).await?;
            sqlx::query("INSERT INTO formats VALUES ($1)").bind(format).execute(&mut db).await?;
        }
        if found == 0 {
            let head = json::text_of(&Head::default());
            sqlx::query("INSERT INTO head VALUES ($1, -1)").bind(head).execute(&mut db).await?;
        }
        db.execute("COMMIT").await?;
        Ok(db)
    }
}

async fn count(db: &mut AnyConnection, sql: &'static str) -> Result<i64> {
    Ok(sqlx::query_scalar(sql).fetch_one(db).await?)
}
