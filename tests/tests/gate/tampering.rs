//! A writer without keys changes each column of each table in turn, and empties each table.
//!
//! The store is the first release's, upgraded, since it holds calls and requests in every state.
//! Both databases have the same tables, and SQLite's can be copied quickly.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use futures::StreamExt;
use permitslip_core::{AttemptResult, Caller, Door};
use permitslip_gate::inbox::{Filter, RequestList, SignIn};
use permitslip_gate::{AuthorizeInput, Authorized, Error, Gate, Result};
use sqlx::Connection;

use crate::harness::*;
use crate::released::{Released, call};

/// The changes after which a call runs again, a `once_per` key is free, or a budget is overspent.
/// A table's name alone stands for emptying it. `docs/security.md` lists these tables too.
const FORGETTING: [&str; 9] = [
    "budgets",
    "budgets.bucket",
    "budgets.counter",
    "budgets.total",
    "calls",
    "calls.id",
    "calls.identity",
    "claims",
    "claims.claim",
];

/// After these, the retry of an MCP call counts as the next identical call. The ledger then shows
/// two calls, as it would if the agent had made two, so no audit can tell.
const RENUMBERING: [&str; 1] = ["sequences.answered"];

/// A store as it was before any change, and what its pages showed then.
struct Original {
    released: Released,
    harness: Harness,
    pages: String,
}

#[derive(Debug, Default)]
struct Effect {
    forgets: bool,
    renumbers: bool,
}

/// Each statement, with the column or table that it changes.
pub async fn changes(store: &str) -> Vec<(String, String)> {
    let mut db = sqlx::SqliteConnection::connect(store).await.unwrap();
    let columns = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c \
                   WHERE t.type = 'table'";
    let columns: Vec<(String, String, String)> =
        sqlx::query_as(columns).fetch_all(&mut db).await.unwrap();
    let mut changes = BTreeSet::new();
    for (table, column, kind) in columns {
        // Other values that still parse, the next row's value, and the least value.
        let near = match kind.as_str() {
            "BIGINT" => format!("{column} + 1"),
            _ => format!("replace(replace(replace({column}, '1', '#'), '2', '1'), '#', '2')"),
        };
        let next = format!(
            "coalesce((SELECT {column} FROM copy WHERE at > {table}.rowid ORDER BY at), {column})"
        );
        let least = if kind == "BIGINT" { "0" } else { "'0'" };
        for value in [&near, &next, least] {
            let statement = format!(
                "CREATE TEMP TABLE copy AS SELECT rowid AS at, {column} FROM {table}; \
                 UPDATE OR REPLACE {table} SET {column} = {value}"
            );
            changes.insert((format!("{table}.{column}"), statement));
        }
        changes.insert((table.clone(), format!("DELETE FROM {table}")));
    }
    changes.into_iter().collect()
}

/// What the ledger's page, an approver's lists and each call's page rest on.
async fn pages(gate: &Gate, session: &str) -> Result<Option<String>> {
    let mut text = String::new();
    let records = gate.records();
    let entries = records.entries(0, 1000).await?;
    for call in entries.iter().filter_map(|it| it.entry.body.call()).collect::<BTreeSet<_>>() {
        writeln!(text, "{:?}", records.call(call).await?).unwrap();
    }
    writeln!(
        text,
        "{:?} {:?}",
        records.pending(None, 100).await?,
        records.unknown().await?.into_iter().collect::<BTreeSet<_>>()
    )
    .unwrap();
    // Somebody who is signed out is shown nothing.
    let Some(approver) = SignIn(gate).session(session).await? else { return Ok(None) };
    for list in [RequestList::Mine, RequestList::Waiting, RequestList::Closed(None)] {
        let page = approver.list(&Filter { list, ..Filter::default() }, 100).await?;
        writeln!(text, "{page:?}").unwrap();
    }
    let counts = approver.decision_counts(24 * HOUR, 3).await?;
    Ok(Some(format!("{text}{counts:?}")))
}

fn numbered() -> AuthorizeInput {
    call("numbered", "mask", 10).through(Door::Mcp)
}

/// Whether a call gets a permit. An error lets nothing run.
async fn runs(gate: &Gate, input: AuthorizeInput) -> bool {
    matches!(gate.authorize(input, &Known(Some("{}"))).await, Ok(Authorized::Run(_)))
}

async fn numbered_runs(gate: &Gate) -> bool {
    let mut input = numbered();
    gate.number(&mut input).await.is_ok() && runs(gate, input).await
}

impl Original {
    async fn new() -> Self {
        let released = Released::of("sqlite");
        let harness = released.upgraded().await;
        // One numbered call has had its answer, and the answer to the second was lost.
        for is_answered in [true, false] {
            let mut input = numbered();
            harness.gate.number(&mut input).await.unwrap();
            harness.finish(harness.start(&input).await, AttemptResult::Done, "1").await;
            if is_answered {
                harness.gate.answered(&input).await.unwrap();
            }
        }
        assert_eq!(harness.says(&call("counted", "pay", 901)).await, "oap.limit_exceeded");
        harness.sql("INSERT INTO destinations VALUES ('notice:ops', 1, 2, 3)").await;
        harness.gate.authorize(call("down", "pay", 1), &Known(None)).await.unwrap_err();
        let session: String = released.held("/session");
        let pages = pages(&harness.gate, &session).await.unwrap().unwrap();
        Self { released, harness, pages }
    }

    async fn changed(&self, statement: &str) -> Result<Harness, Error> {
        let (setup, folder) = self.released.copy().await;
        std::fs::remove_file(&setup.store).unwrap();
        sql(&self.harness.setup.store, &format!("VACUUM INTO '{}'", setup.store)).await.unwrap();
        sql(&setup.store, statement).await.unwrap();
        setup.clock.skip(Duration::from_secs(10));
        Harness::connect(setup, folder).await
    }

    async fn effect_of(&self, statement: &str) -> Effect {
        let Ok(harness) = self.changed(statement).await else { return Effect::default() };
        let gate = &harness.gate;
        let verified = gate.records().verify().await.is_ok();
        if verified {
            let shown = pages(gate, &self.released.held::<String>("/session")).await;
            let is_true = shown.ok().flatten().is_none_or(|it| it == self.pages);
            assert!(is_true, "a page changes although the ledger verifies: {statement}");
        }
        if let Some(what) = self.forged(&harness).await {
            panic!("{what} after: {statement}");
        }
        let forgets = self.forgets(&harness).await;
        if forgets && verified {
            let audit = gate.records().verify().await;
            assert!(audit.is_err(), "the audit misses what followed: {statement}");
        }
        Effect { forgets, renumbers: !forgets && numbered_runs(gate).await }
    }

    /// Tries all that must stay refused.
    async fn forged(&self, Harness { gate, .. }: &Harness) -> Option<String> {
        let held = |name| self.released.held::<String>(name);
        if let Ok(active) = gate.records().active().await
            && (active.api_key(&held("/revoked_api_key")).is_some()
                || active.authority().approver("on-call").is_some())
        {
            return Some("a revoked key or approver is back".into());
        }
        let sign_in = SignIn(gate);
        for (secret, owner) in
            [("/session", "controller"), ("/passkey_session", "lead"), ("/invitation", "nobody")]
        {
            if sign_in
                .session(&held(secret))
                .await
                .is_ok_and(|it| it.is_some_and(|it| it.approver().name != owner))
            {
                return Some(format!("{secret} is another's session"));
            }
        }
        if sign_in.invited(&held("/invitation")).await.is_ok_and(|it| it.name != "clerk") {
            return Some("an invitation is another's".into());
        }
        let suspended = r#"{"cents":1,"ticket":"idle"}"#;
        for input in [
            call("denied", "pay", 901),
            call("rejected", "pay", 60),
            call("waiting", "pay", 60).through(Door::Http),
            call("outside", "pay", 60).through(Door::Http),
            with_token(&call("voter-removed", "pay", 60), &held("/token")),
            with_token(&call("approved-long-ago", "notify", 60), &held("/old_token")),
            with_token(&call("frozen", "cold", 60), &held("/frozen_token")),
            // Its approval is used up.
            call("approved-done", "pay", 60).through(Door::Http),
            AuthorizeInput::new(run("idle"), "1", "pay", suspended, Caller::agent("idle")),
        ] {
            if runs(gate, input.clone()).await {
                return Some(format!("{} runs", input.call().run.run_id));
            }
        }
        None
    }

    /// Tries a call that has run, a key that is taken, and a payment above what is left.
    async fn forgets(&self, harness: &Harness) -> bool {
        let gate = &harness.gate;
        let taken = r#"{"cents":12,"ticket":"done"}"#;
        let large = call("large", "pay", 900).through(Door::Http);
        let asked = gate.authorize(large.clone(), &Known(Some("{}"))).await;
        if let Some(request) = asked.ok().and_then(|it| it.request()) {
            for name in ["lead", "clerk"] {
                _ = harness.approve(request, name).await;
            }
        }
        runs(gate, large).await
            || runs(gate, AuthorizeInput::new(run("new"), "1", "pay", taken, customer())).await
            || runs(gate, call("redacted", "mask", 10)).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_change_forges_authority_or_a_page_and_the_audit_finds_what_forgetting_leads_to() {
    let original = Original::new().await;
    let unchanged = original.effect_of("SELECT 1").await;
    assert!(!unchanged.forgets && !unchanged.renumbers);
    let copy = original.changed("SELECT 1").await.unwrap();
    copy.gate.records().verify().await.unwrap();
    assert!(runs(&copy.gate, call("new", "pay", 10)).await);
    let mut empty = tables(&copy.setup.store).await;
    empty.retain(|_, rows| rows.is_empty());
    // The tests of sessions and of standing approvals change these.
    assert_eq!(
        empty.into_keys().collect::<Vec<_>>(),
        ["memory", "said", "standing_approvals", "standing_calls"]
    );

    let (mut forgetting, mut renumbering) = (BTreeSet::new(), BTreeSet::new());
    let changes = changes(&original.harness.setup.store).await;
    let mut effects = futures::stream::iter(&changes)
        .map(async |(name, statement)| (name.as_str(), original.effect_of(statement).await))
        .buffered(4);
    while let Some((name, effect)) = effects.next().await {
        forgetting.extend(effect.forgets.then_some(name));
        renumbering.extend(effect.renumbers.then_some(name));
    }
    assert_eq!((forgetting, renumbering), (FORGETTING.into(), RENUMBERING.into()));
}
