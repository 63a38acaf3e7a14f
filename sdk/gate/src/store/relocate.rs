//! Moving a SQLite store into PostgreSQL. At no moment can both decide.
//!
//! The copy is made and compared under both stores' locks. The old store is retired before the
//! copy is committed, so a crash in between leaves neither in use, and the same move finishes it.

use futures::TryStreamExt;
use permitslip_core::{Digest, Head, json};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row};

use super::location::format;
use super::{Location, from_json, head};
use crate::{Error, Result, Setup};

/// The most values, and about the most bytes, in one statement.
const MAX_VALUES: usize = 4000;
const MAX_BYTES: usize = 4 << 20;

/// Without its head no process can lock the store, even over a connection that it has open.
const RETIRE: &str = "ALTER TABLE head RENAME TO moved; \
    ALTER TABLE moved ADD destination TEXT; ALTER TABLE moved ADD arrived BIGINT DEFAULT 0";

/// A table as the SQLite store describes it, so that none can be forgotten here.
struct Table {
    name: String,
    /// Each column's name, and whether it holds numbers. The others hold text.
    columns: Vec<(String, bool)>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Cell {
    Number(Option<i64>),
    Text(Option<String>),
}

/// A digest of rows that does not depend on their order.
#[derive(Default, PartialEq)]
struct Checksum(u128);

impl Setup {
    /// Verifies this SQLite store, moves it whole into an empty PostgreSQL database, and leaves it
    /// unusable. Gives the ledger's head. After any failure, calling this again is safe.
    pub async fn move_store(&self, url: &str) -> Result<Head> {
        let (from, to) = (Location::parse(&self.store)?, Location::parse(url)?);
        if from.file().is_none() || to.file().is_some() {
            return Err(Error::Invalid(
                "a store moves from a SQLite file to a postgres:// URL".into(),
            ));
        }
        let mut old = from.connect_even_if_moved().await?;
        let interrupted = match from.moved(&mut old).await? {
            None => self.connect().await?.records().verify().await.map(|_| false)?,
            Some((destination, false)) if destination == to.name() => true,
            Some((destination, _)) => return Err(Error::Moved(destination)),
        };
        let mut new = to.migrate().await?;
        new.execute(to.dialect().begin).await?;
        let is_empty = head(&mut new).await?.0.size() == 0;
        let is_ours = is_empty || (interrupted && last_of(&mut old, &mut new).await?);
        if !is_ours {
            return Err(Error::AlreadySetUp(to.name()));
        }
        old.execute("BEGIN IMMEDIATE").await?;
        if !interrupted {
            self.refuse_running_calls(&mut old).await?;
            old.execute(RETIRE).await?;
            sqlx::query("UPDATE moved SET destination = $1")
                .bind(to.name())
                .execute(&mut old)
                .await?;
        }
        let query = sqlx::query_as("SELECT state, changed FROM moved");
        let (state, changed): (String, i64) = query.fetch_one(&mut old).await?;
        if is_empty {
            copy(&mut old, &mut new).await?;
            let update = sqlx::query("UPDATE head SET state = $1, changed = $2");
            update.bind(&state).bind(changed).execute(&mut new).await?;
        }
        old.execute("COMMIT").await?;
        new.execute("COMMIT").await?;
        old.execute("UPDATE moved SET arrived = 1").await?;
        from_json(&state)
    }

    /// Their workers could report to neither store.
    async fn refuse_running_calls(&self, db: &mut AnyConnection) -> Result<()> {
        let query = sqlx::query_scalar("SELECT count(*) FROM calls WHERE due > $1");
        match query.bind(self.clock.now().0).fetch_one(db).await? {
            0_i64 => Ok(()),
            running => Err(Error::Invalid(format!(
                "tools are still running ({running}); stop the workers, or run `permitslip freeze` and wait"
            ))),
        }
    }
}

/// Whether the new store holds the old one's last entry.
async fn last_of(old: &mut AnyConnection, new: &mut AnyConnection) -> Result<bool> {
    let query = sqlx::query_as("SELECT idx, sig FROM entries ORDER BY idx DESC LIMIT 1");
    let (index, sig): (i64, String) = query.fetch_one(old).await?;
    let query = sqlx::query("SELECT idx FROM entries WHERE idx = $1 AND sig = $2");
    Ok(query.bind(index).bind(sig).fetch_optional(new).await?.is_some())
}

async fn copy(old: &mut AnyConnection, new: &mut AnyConnection) -> Result<()> {
    if format(old).await? != format(new).await? {
        return Err(Error::Invalid("finish this move with the version that began it".into()));
    }
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' \
               AND name NOT IN ('formats', 'moved') AND name NOT LIKE 'sqlite%' ORDER BY rowid";
    for name in sqlx::query_scalar(sql).fetch_all(&mut *old).await? {
        let table = Table::read(old, name).await?;
        if table.copy(old, new).await? != table.checksum(new).await? {
            return Err(Error::Store(format!(
                "the copy of `{}` differs; nothing was moved",
                table.name
            )));
        }
    }
    Ok(())
}

impl Table {
    async fn read(db: &mut AnyConnection, name: String) -> Result<Self> {
        let query = sqlx::query_as("SELECT name, type FROM pragma_table_info($1) ORDER BY cid");
        let columns: Vec<(String, String)> = query.bind(&name).fetch_all(db).await?;
        let columns = columns.iter().map(|(name, kind)| (quoted(name), kind == "BIGINT"));
        Ok(Self { name, columns: columns.collect() })
    }

    async fn copy(&self, old: &mut AnyConnection, new: &mut AnyConnection) -> Result<Checksum> {
        let (mut sum, mut batch, mut bytes) = (Checksum::default(), Vec::new(), 0);
        let mut rows = sqlx::query(self.select()).fetch(old);
        while let Some(row) = rows.try_next().await? {
            let cells = self.cells(&row)?;
            bytes += sum.add(&cells);
            batch.extend(cells);
            if batch.len() >= MAX_VALUES || bytes >= MAX_BYTES {
                self.insert(new, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            self.insert(new, batch).await?;
        }
        Ok(sum)
    }

    async fn checksum(&self, db: &mut AnyConnection) -> Result<Checksum> {
        let (mut sum, mut rows) = (Checksum::default(), sqlx::query(self.select()).fetch(db));
        while let Some(row) = rows.try_next().await? {
            sum.add(&self.cells(&row)?);
        }
        Ok(sum)
    }

    async fn insert(&self, db: &mut AnyConnection, cells: Vec<Cell>) -> Result<()> {
        let places: Vec<_> = (1..=cells.len()).map(|place| format!("${place}")).collect();
        let rows: Vec<_> = places.chunks(self.columns.len()).map(|row| row.join(", ")).collect();
        let (table, names) = (quoted(&self.name), self.names());
        let sql = format!("INSERT INTO {table} ({names}) VALUES ({})", rows.join("), ("));
        let bound =
            cells.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, cell| match cell {
                Cell::Number(number) => query.bind(number),
                Cell::Text(text) => query.bind(text),
            });
        Ok(bound.execute(db).await.map(drop)?)
    }

    fn select(&self) -> AssertSqlSafe<String> {
        AssertSqlSafe(format!("SELECT {} FROM {}", self.names(), quoted(&self.name)))
    }

    fn names(&self) -> String {
        self.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn cells(&self, row: &AnyRow) -> Result<Vec<Cell>> {
        let cell = |(at, &(_, is_number)): (usize, &(String, bool))| {
            Ok(if is_number {
                Cell::Number(row.try_get(at)?)
            } else {
                Cell::Text(row.try_get(at)?)
            })
        };
        self.columns.iter().enumerate().map(cell).collect()
    }
}

impl Checksum {
    /// Adds a row, and gives its size.
    fn add(&mut self, cells: &[Cell]) -> usize {
        let text = json::text_of(&cells);
        let digest = Digest::labelled("permitslip/row/1", &text).0;
        self.0 =
            self.0.wrapping_add(u128::from_le_bytes(*digest.first_chunk().unwrap_or(&[0; 16])));
        text.len()
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
