//! Connecting to the store and migrating it: all that differs between the two databases.

use std::path::{Path, PathBuf};
use std::time::Duration;

use permitslip_core::{Head, is_loopback, json};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};

use crate::{Error, Result};

/// Each step takes the store from the format of its position to the next.
const MIGRATIONS: &[&str] = &[include_str!("0001.sql")];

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
    /// Counts the tables named `$1`.
    has_table: &'static str,
    /// Starts a transaction that no other migration runs beside.
    begin_migration: &'static str,
    /// Starts a transaction, locks the ledger's head and reads it.
    pub begin: &'static str,
    /// Whether several statements with parameters can go in one trip.
    pub joins: bool,
    /// Drops the older copies of changed rows. Its first column is 0 if that worked.
    pub scrub: Option<&'static str>,
}

const SQLITE: Dialect = Dialect {
    // Calls touch index pages at random. A larger cache and log read and copy each less often.
    prepare: "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
              PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; \
              PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 8192",
    has_table: "SELECT count(*) FROM sqlite_schema WHERE name = $1",
    begin_migration: "BEGIN IMMEDIATE",
    begin: "BEGIN IMMEDIATE; SELECT state, changed FROM head",
    joins: true,
    scrub: Some("PRAGMA wal_checkpoint(TRUNCATE)"),
};

const POSTGRES: Dialect = Dialect {
    // A frozen worker must not keep the lock, and a commit must be on disk whatever the server's default.
    prepare: "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s'; \
              SET client_min_messages = warning; \
              SELECT set_config('synchronous_commit', 'on', false) \
              WHERE current_setting('synchronous_commit') = 'off'",
    has_table: "SELECT count(to_regclass($1))",
    begin_migration: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1 FROM pg_advisory_xact_lock(7065726)",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT state, changed FROM head FOR UPDATE",
    joins: false,
    scrub: None,
};

impl Location {
    pub fn parse(store: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        match store.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self { options: with_tls(store.parse()?)?, file: None, dialect: &POSTGRES })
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

    /// With its password.
    pub(super) fn url(&self) -> &str {
        self.options.database_url.as_str()
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    pub(super) async fn connect(&self) -> Result<AnyConnection> {
        let mut db = self.connect_even_if_moved().await?;
        match self.moved(&mut db).await? {
            Some((destination, _)) => Err(Error::Moved(destination)),
            None => Ok(db),
        }
    }

    /// Where the store was moved to, and whether it is known to have arrived.
    pub(super) async fn moved(&self, db: &mut AnyConnection) -> Result<Option<(String, bool)>> {
        if self.file.is_none() || !self.has_table(db, "moved").await? {
            return Ok(None);
        }
        let query = sqlx::query_as("SELECT destination, arrived FROM moved");
        let (destination, arrived): (String, i64) = query.fetch_one(db).await?;
        Ok(Some((destination, arrived != 0)))
    }

    async fn has_table(&self, db: &mut AnyConnection, name: &str) -> Result<bool> {
        let found: i64 =
            sqlx::query_scalar(self.dialect.has_table).bind(name).fetch_one(db).await?;
        Ok(found != 0)
    }

    pub(super) async fn connect_even_if_moved(&self) -> Result<AnyConnection> {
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
        // The pool's own check of a returned connection would wait for ever on a silent one.
        let pool = pool.after_release(|db, _| {
            Box::pin(async move {
                let answer = tokio::time::timeout(CONNECT_TIMEOUT, db.ping()).await;
                answer.map_err(|_| sqlx::Error::PoolTimedOut)?.map(|()| true)
            })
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
        if !self.has_table(&mut db, "formats").await? {
            return Err(Self::empty());
        }
        if format(&mut db).await? != MIGRATIONS.len() as i64 {
            self.migrate().await?;
        }
        Ok(db.close().await?)
    }

    /// Brings the store to this program's format, all at once or not at all.
    pub(super) async fn migrate(&self) -> Result<AnyConnection> {
        let mut db = self.connect().await?;
        db.execute(self.dialect.begin_migration).await?;
        db.execute("CREATE TABLE IF NOT EXISTS formats (format BIGINT PRIMARY KEY)").await?;
        let found = format(&mut db).await?;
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

pub(super) async fn format(db: &mut AnyConnection) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT count(*) FROM formats").fetch_one(db).await?)
}

/// PostgreSQL's own default checks no certificate, and falls back to plain text. Unless a mode is
/// named, a server on another machine must prove that it is the one in the URL.
fn with_tls(mut options: AnyConnectOptions) -> Result<AnyConnectOptions> {
    let url = &mut options.database_url;
    let server = PgConnectOptions::from_url(url)?;
    let host = server.get_host();
    let is_local = server.get_socket().is_some() || host.starts_with('/') || is_loopback(host);
    let is_named = url.query_pairs().any(|(key, _)| key == "sslmode" || key == "ssl-mode")
        || std::env::var("PGSSLMODE").is_ok_and(|mode| mode.parse::<PgSslMode>().is_ok());
    if !is_local && !is_named {
        url.query_pairs_mut().append_pair("sslmode", "verify-full");
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_another_machine_is_verified_unless_a_mode_is_named() {
        let is_verified = |url| {
            let options = Location::parse(url).unwrap().options;
            let mode = PgConnectOptions::from_url(&options.database_url).unwrap().get_ssl_mode();
            matches!(mode, PgSslMode::VerifyFull)
        };
        assert!(is_verified("postgres://db.example/gate"));
        assert!(is_verified("postgres://localhost/gate?host=db.example"));
        assert!(!is_verified("postgres://db.example/gate?sslmode=disable"));
        for local in ["postgres://localhost/a", "postgres://[::1]/a", "postgres:///a?host=/run/pg"]
        {
            assert!(!is_verified(local), "{local}");
        }
    }
}
