//! How far each call has come. This is what makes a call run at most once.

use permitslip_core::{Call, CallId, Digest, RequestId, Salt, Time, json};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::budgets::Holds;
use super::{Tx, from_json, parsed};
use crate::keyring::random;
use crate::{Ask, Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct CallRow {
    identity: String,
    likeness: String,
    /// Only a row that is not stored yet has this at hand.
    twin: Option<String>,
    pub id: CallId,
    /// Gone once the call's texts are erased.
    salt: Option<Salt>,
    /// When the attempts that have not reported count as unknown. See [`CallRow::lapse`].
    pub due: Option<Time>,
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Progress {
    /// The step that the call was first made at.
    pub step: String,
    /// How many permits were given.
    pub attempts: u32,
    /// The attempts that have not said what they did.
    pub open: Vec<u32>,
    /// The last report that nothing happened.
    pub last_error: Option<u64>,
    /// The latest request for approval.
    pub request: Option<RequestId>,
    /// The latest permit, if its arguments are not those that were asked for.
    pub changed_args: Option<u64>,
    /// The latest amendment, whose arguments every dispatch uses.
    pub amendment: Option<u64>,
    /// A freeze made the call wait after it was approved.
    pub delayed: bool,
    /// The last attempt whose permit was redeemed.
    pub redeemed: u32,
    pub holds: Holds,
    /// The call gets no further permit.
    pub settled: bool,
    pub end: Option<End>,
}

/// A call's final answer. Its text lies beside the entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum End {
    Done {
        entry: u64,
    },
    /// A person found that it was done. No result is known.
    FoundDone,
    HandedOver,
    Failed {
        entry: u64,
    },
    Refused {
        code: String,
        entry: u64,
    },
    Repeats {
        call: CallId,
    },
}

/// The columns `identity, likeness, id, salt, due, progress`.
type Row = (String, String, String, Option<String>, Option<i64>, String);

/// The hashes that a call is looked up by.
pub(crate) struct Lookup {
    identity: String,
    /// The same for every call of one run with this tool, these arguments and this caller.
    likeness: String,
    step: String,
    twin: String,
}

impl Lookup {
    pub fn of(ask: &Ask) -> Self {
        let Call { run, step, tool, args, caller } = &ask.call;
        let (args, caller) = (args.digest(), caller.digest().to_string());
        let (twin, args) = (twin(tool, args), args.to_string());
        let fields = [&run.namespace, &run.workflow_id, &run.run_id, tool, &args, &caller];
        let likeness =
            Digest::of_fields("permitslip/likeness/1", &fields.map(String::as_str)).to_string();
        let identity = match ask.occurrence {
            Some(nth) => {
                Digest::of_fields("permitslip/occurrence/1", &[&likeness, &nth.to_string()])
            }
            None => Digest::of_fields("permitslip/identity/1", &[&likeness, step]),
        };
        Self { identity: identity.to_string(), likeness, twin, step: step.clone() }
    }
}

impl CallRow {
    fn read((identity, likeness, id, salt, due, progress): Row) -> Result<Self> {
        let (id, salt) = (parsed(&id)?, salt.as_deref().map(parsed).transpose()?);
        Ok(Self {
            identity,
            likeness,
            twin: None,
            id,
            salt,
            due: due.map(Time),
            progress: from_json(&progress)?,
        })
    }

    pub fn salt(&self) -> Result<Salt> {
        self.salt
            .ok_or_else(|| Error::Invalid(format!("the texts of call {} were erased", self.id)))
    }

    /// Makes the outcome unknown from now on. The time is negated, so that it has passed by any
    /// clock, and a repeat of the call cannot run on a worker whose clock is behind.
    pub fn lapse(&mut self, now: Time) {
        self.due = Some(Time(-now.0));
    }

    pub fn is_unknown(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }
}

impl Tx {
    /// The call's row, new if the store has none, and an unknown call of the same likeness.
    pub async fn look_up(&mut self, lookup: &Lookup) -> Result<(CallRow, Option<CallId>)> {
        let Lookup { identity, likeness, twin, step } = lookup;
        let sql = "SELECT identity, likeness, id, salt, due, progress FROM calls \
                   WHERE identity = $1 OR (likeness = $2 AND due IS NOT NULL AND due <= $3)";
        let query = sqlx::query_as(sql).bind(identity).bind(likeness).bind(self.now.0);
        let rows: Vec<Row> = query.fetch_all(&mut self.db).await?;
        let (mut own, mut others): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.0 == *identity);
        let unknown = others.pop().map(|row| parsed(&row.2)).transpose()?;
        if let Some(row) = own.pop() {
            return Ok((CallRow::read(row)?, unknown));
        }
        let (salt, identity, likeness) = (Salt(random()?), identity.clone(), likeness.clone());
        let (id, twin, progress) = (
            CallId::of(&salt),
            Some(twin.clone()),
            Progress { step: step.clone(), ..Progress::default() },
        );
        Ok((
            CallRow { identity, likeness, twin, id, salt: Some(salt), due: None, progress },
            unknown,
        ))
    }

    pub async fn save_call(&mut self, row: &CallRow) -> Result<()> {
        let unreported = row.progress.end.is_none() && !row.progress.open.is_empty();
        let sql = "INSERT INTO calls VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
                   ON CONFLICT (identity) DO UPDATE SET due = $5, progress = $6";
        sqlx::query(sql)
            .bind(&row.identity)
            .bind(row.id.to_string())
            .bind(&row.likeness)
            .bind(row.salt.map(|salt| salt.to_string()))
            .bind(row.due.filter(|_| unreported).map(|due| due.0))
            .bind(json::text_of(&row.progress))
            .bind(row.twin.as_ref().filter(|_| row.progress.request.is_none()))
            .bind(self.now.0)
            .execute(self.writing())
            .await?;
        Ok(())
    }
}

/// The same for every call of this tool with these arguments, whoever makes it and wherever.
pub(crate) fn twin(tool: &str, args: Digest) -> String {
    format!("{:.32}", Digest::of_fields("permitslip/twin/1", &[tool, &args.to_string()]))
}

pub(crate) async fn by_id(db: &mut AnyConnection, id: CallId) -> Result<CallRow> {
    let sql = "SELECT identity, likeness, id, salt, due, progress FROM calls WHERE id = $1";
    let row = sqlx::query_as(sql).bind(id.to_string()).fetch_optional(db).await?;
    CallRow::read(row.ok_or_else(|| Error::not_found("call", id))?)
}

/// The calls whose outcome is unknown, oldest first.
pub(crate) async fn unknown(db: &mut AnyConnection, now: Time) -> Result<Vec<CallId>> {
    let sql = "SELECT id FROM calls WHERE due IS NOT NULL AND due <= $1 ORDER BY abs(due)";
    let ids: Vec<String> = sqlx::query_scalar(sql).bind(now.0).fetch_all(db).await?;
    ids.iter().map(|id| parsed(id)).collect()
}
