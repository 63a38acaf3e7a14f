//! `permitslip ledger`: what the gate has recorded, and whether it still verifies.

use std::process::ExitCode;

use anyhow::Result;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use permitslip_core::{Time, visible};
use permitslip_gate::{Filter, Listed, Records};
use serde_json::Value;

use crate::audit::{self, Anchors};
use crate::output::Output;
use crate::project;

/// How many entries are read at once.
const WINDOW: u64 = 512;

const COLUMNS: [&str; 12] = [
    "index",
    "time",
    "kind",
    "code",
    "call",
    "tool",
    "agent",
    "user",
    "workflow_id",
    "run_id",
    "actor",
    "message",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List entries, oldest first: as a table, as JSON Lines with --json, or as CSV
    List(Box<List>),
    /// Audit the store in place, as `audit verify` does a bundle
    Verify(Anchors),
}

#[derive(clap::Args)]
pub struct List {
    /// Only calls by this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only calls made for this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only calls with this workflow id or run id
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only calls that this person voted on
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
    /// Only entries of this kind, such as `permit`, `denial` or `vote`
    #[arg(long)]
    kind: Option<String>,
    /// Only entries with this code, such as `oap.limit_exceeded` or `rejected`
    #[arg(long)]
    code: Option<String>,
    /// Only entries from this time on: a date (UTC), an RFC 3339 time, or an age such as `2h`
    #[arg(long, value_name = "TIME", value_parser = past)]
    since: Option<Time>,
    /// Only entries before this time
    #[arg(long, value_name = "TIME", value_parser = past)]
    until: Option<Time>,
    /// Only the newest N of them
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Print CSV, in which a spreadsheet finds no formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;
        match self {
            Self::List(list) => list.run(gate.records(), out).await?,
            Self::Verify(anchors) => {
                let (anchored, bar) = (anchors.checkpoints().await?, audit::progress_bar());
                let audit = gate.records().audit(anchored, audit::reporter(&bar)).await?;
                bar.finish_and_clear();
                audit::report(&audit, out)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl List {
    async fn run(self, records: Records<'_>, out: Output) -> Result<()> {
        let Self { agent, user, tool, run, approver, kind, code, since, until, last, csv } = self;
        let filter = Filter { agent, user, tool, run, approver, kind, code, since, until };
        let size = records.head().await?.size();
        let start = match last {
            Some(count) => start_of_last(records, &filter, count, size).await?,
            None => 0,
        };
        if csv {
            out.exact(&csv_line(COLUMNS.map(String::from))?)?;
        } else if !out.json {
            out.line(&table_line(["ENTRY", "TIME", "KIND", "CODE", "CALL", "TOOL", "BY"]))?;
        }
        for from in (start..size).step_by(WINDOW as usize) {
            for item in records.list(from..size.min(from + WINDOW), &filter).await? {
                if csv {
                    let fields = serde_json::to_value(&item)?;
                    out.exact(&csv_line(COLUMNS.map(|name| cell(fields.get(name))))?)?;
                } else if out.json {
                    out.value(&item)?;
                } else {
                    out.line(&row(&item))?;
                }
            }
        }
        Ok(())
    }
}

/// The index from which `count` entries fit the filter.
async fn start_of_last(
    records: Records<'_>,
    filter: &Filter,
    mut count: usize,
    mut end: u64,
) -> Result<u64> {
    while count > 0 && end > 0 {
        let found = records.list(end.saturating_sub(WINDOW)..end, filter).await?;
        if let Some(first) = found.iter().nth_back(count - 1) {
            return Ok(first.index);
        }
        (count, end) = (count - found.len(), end.saturating_sub(WINDOW));
    }
    Ok(end)
}

/// A time as people type it: with an offset, in UTC without one, or as an age.
pub fn past(text: &str) -> Result<Time, &'static str> {
    let text = text.trim();
    let in_utc = || text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::UTC);
    let ago = || {
        let age = text.to_lowercase().parse::<Span>()?.abs();
        Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(age)
    };
    let time = text.parse().or_else(|_| in_utc().or_else(|_| ago()).map(|it| it.timestamp()));
    time.map(|time| Time(time.as_millisecond()))
        .map_err(|_| "write a date such as 2027-01-31, a time such as 2027-01-31T09:30Z, or an age such as 90d")
}

fn row(item: &Listed) -> String {
    let call = item.call.map(|call| format!("{call:.8}"));
    let by = item.actor.as_ref().or(item.agent.as_ref());
    let [code, call, tool, by] = [item.code.as_ref(), call.as_ref(), item.tool.as_ref(), by]
        .map(|text| text.map_or("-", String::as_str));
    table_line([&item.index.to_string(), &item.time, item.kind, code, call, tool, by])
}

/// The widths are fixed, so that a ledger of any length is printed as it is read.
fn table_line([index, time, kind, code, call, tool, by]: [&str; 7]) -> String {
    format!("{index:>6}  {time:20}  {kind:10}  {code:24}  {call:8}  {tool:14}  {by}")
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => {
            let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
            format!("{}{}", if is_formula { "'" } else { "" }, visible(text))
        }
        Some(number) => number.to_string(),
    }
}

fn csv_line(cells: [String; COLUMNS.len()]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}
