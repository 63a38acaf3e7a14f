//! Statements over many rows. Each statement is a round trip, which costs more than its rows do.

use sqlx::any::AnyArguments;
use sqlx::{AnyConnection, Arguments, AssertSqlSafe};

use crate::Result;

/// The most rows in one statement.
const MAX_ROWS: usize = 32;

/// One column of one row.
pub(super) enum Cell {
    Number(Option<i64>),
    Text(Option<String>),
}

impl Cell {
    pub fn number(number: i64) -> Self {
        Self::Number(Some(number))
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(Some(text.into()))
    }
}

/// Inserts rows into `table`. `conflict` is the statement's last clause.
pub(super) async fn insert<const N: usize>(
    db: &mut AnyConnection,
    table: &'static str,
    conflict: &'static str,
    rows: Vec<[Cell; N]>,
) -> Result<()> {
    let mut rows = rows.into_iter();
    // Powers of two make few statements, which all stay prepared.
    while let Some(count) = rows.len().min(MAX_ROWS).checked_ilog2().map(|log| 1 << log) {
        let values: Vec<_> = (0..count).map(|row| placeholders(row * N, N)).collect();
        let sql = format!("INSERT INTO {table} VALUES {} {conflict}", values.join(","));
        let cells = arguments(rows.by_ref().take(count).flatten())?;
        sqlx::query_with(AssertSqlSafe(sql), cells).execute(&mut *db).await?;
    }
    Ok(())
}

/// A list of `count` parameters, which follow `after` others.
fn placeholders(after: usize, count: usize) -> String {
    let names: Vec<_> = (after + 1..=after + count).map(|number| format!("${number}")).collect();
    format!("({})", names.join(","))
}

/// An `IN` list of these keys, which join `cells`. They repeat until they fill a power of two.
pub(super) fn list(keys: &[String], cells: &mut Vec<Cell>) -> String {
    let (after, count) = (cells.len(), keys.len().next_power_of_two());
    cells.extend(keys.iter().cycle().take(count).map(Cell::text));
    placeholders(after, count)
}

pub(super) fn arguments(cells: impl IntoIterator<Item = Cell>) -> Result<AnyArguments> {
    let mut arguments = AnyArguments::default();
    for cell in cells {
        match cell {
            Cell::Number(number) => arguments.add(number),
            Cell::Text(text) => arguments.add(text),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}
