//! A gate with approvers, and short ways to call it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use permitslip_core::{
    Approver, Args, Attempt, AttemptResult, Caller, CastVote, Choice, Credential, Digest, Outcome,
    Output, RequestId, Run, SecretKey, WaitReason,
};
use permitslip_gate::{
    AuthorizeInput, Authorized, Error, Facts, FactsError, Gate, Permit, PolicyFile, Request, Setup,
};
use permitslip_protocol::{Advanced, Event};
use serde::Deserialize;
use tempfile::TempDir;

pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// Payments above 50 wait, those above 900 are denied, and a day's are capped at 1000.
pub const POLICY: &str = r#"
[agents.payer]
tools = ["pay"]

[tools.pay]
escalate_when = "cents > 50"
deny_when = "cents > 900"
counters.today = { sum = "cents", window = "day" }
rules = [{ condition = "usage.today + cents > 1000", deny_code = "oap.limit_exceeded" }]
"#;

pub fn policy_with(lines: &str) -> String {
    format!("{POLICY}{lines}\n")
}

#[derive(Debug, Deserialize)]
pub struct Payment {
    pub cents: u64,
    pub ticket: Option<String>,
}

pub type Answer = Authorized<Payment>;

pub struct Harness {
    pub gate: Gate,
    pub setup: Setup,
    pub folder: TempDir,
}

/// The same facts for every call, or a source that is down.
pub struct Known(pub Option<&'static str>);

impl Facts<Payment> for Known {
    async fn read(&self, _: &Payment) -> Result<Args, FactsError> {
        Ok(Args::parse(self.0.ok_or(FactsError::Unavailable("down".into()))?)?)
    }
}

pub fn key(name: &str) -> SecretKey {
    SecretKey::from_seed(&Digest::labelled("test key", name).0)
}

pub fn approver(name: &str, groups: &[&str], keys: &[&str]) -> Approver {
    let credentials = keys.iter().map(|name| Credential::Ed25519(key(name).public())).collect();
    Approver {
        name: name.into(),
        groups: groups.iter().map(|&it| it.into()).collect(),
        credentials,
    }
}

pub fn run(id: &str) -> Run {
    Run { namespace: "default".into(), workflow_id: format!("workflow-{id}"), run_id: id.into() }
}

pub fn customer() -> Caller {
    Caller::agent("payer").for_user("customer")
}

pub fn pay(step: u32, cents: u64) -> AuthorizeInput {
    AuthorizeInput::new(
        run("a"),
        &step.to_string(),
        "pay",
        &format!(r#"{{"cents":{cents}}}"#),
        customer(),
    )
}

pub fn with_token(ask: &AuthorizeInput, token: &str) -> AuthorizeInput {
    let mut ask = ask.clone();
    ask.token = Some(token.into());
    ask
}

pub fn idempotent(mut ask: AuthorizeInput) -> AuthorizeInput {
    ask.idempotent = true;
    ask
}

/// An answer in one word: a refusal's code, or its kind.
pub fn word(answer: &Answer) -> String {
    match answer {
        Authorized::Run(_) => "run".into(),
        Authorized::Waiting(wait) => match wait.reason {
            WaitReason::Approval { .. } => "escalated".into(),
            WaitReason::Thaw => "frozen".into(),
            WaitReason::Running { .. } => "running".into(),
        },
        Authorized::NeedsFacts(_) => "needs facts".into(),
        Authorized::Ended(outcome) => outcome_word(outcome),
    }
}

pub fn outcome_word(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Done(Output { result, .. }) => {
            format!("done {}", result.clone().unwrap_or_else(|why| format!("{why:?}")))
        }
        Outcome::Refused(why) => why.code.clone(),
        Outcome::Failed(error) => format!("failed: {error}"),
        Outcome::Unknown(_) => "unknown".into(),
    }
}

/// Runs statements on a store, as a writer without keys could.
pub async fn sql(store: &str, statements: &str) -> sqlx::Result<()> {
    use sqlx::{Connection, Executor};
    sqlx::any::install_default_drivers();
    let url = if store.contains("://") { store.into() } else { format!("sqlite://{store}") };
    let mut db = sqlx::AnyConnection::connect(&url).await?;
    db.execute(sqlx::AssertSqlSafe(statements)).await?;
    db.close().await
}

/// The rows of every table of a store, whichever tables it has, as sorted texts.
pub async fn tables(store: &str) -> BTreeMap<String, Vec<String>> {
    use sqlx::{Connection, Row};
    sqlx::any::install_default_drivers();
    let (url, names) = match store.contains("://") {
        true => (store.into(), "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'"),
        false => {
            (format!("sqlite://{store}"), "SELECT name FROM sqlite_schema WHERE type = 'table'")
        }
    };
    let (mut db, mut tables) = (sqlx::AnyConnection::connect(&url).await.unwrap(), BTreeMap::new());
    for name in sqlx::query_scalar::<_, String>(names).fetch_all(&mut db).await.unwrap() {
        let all = sqlx::query(sqlx::AssertSqlSafe(format!("SELECT * FROM {name}")));
        let text = |row: &sqlx::any::AnyRow| -> String {
            let number = |at: usize| row.try_get::<i64, _>(at).map(|it| it.to_string());
            let cell = |at: usize| row.try_get::<String, _>(at).or_else(|_| number(at));
            (0..row.len()).map(|at| cell(at).unwrap_or_default() + "|").collect()
        };
        let mut rows: Vec<_> = all.fetch_all(&mut db).await.unwrap().iter().map(text).collect();
        rows.sort();
        tables.insert(name, rows);
    }
    tables
}

impl Harness {
    pub async fn open(url: Option<String>, policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut setup = Setup::in_project(&folder);
        setup.store = url.unwrap_or(setup.store);
        let gate = setup.create("operator").await.unwrap();
        // Start just after midnight, so that no test straddles two days' budgets.
        setup.clock.skip(Duration::from_millis((86_400_000 - gate.now().0 % 86_400_000) as u64));
        let harness = Self { gate, setup, folder };
        harness.apply(policy).await;
        for (name, group) in
            [("lead", "finance"), ("clerk", "Finance"), ("on-call", "ops"), ("Customer", "finance")]
        {
            harness
                .gate
                .admin("operator")
                .set_approver(approver(name, &[group], &[name]))
                .await
                .unwrap();
        }
        harness
    }

    pub fn file(policy: &str) -> PolicyFile {
        PolicyFile::parse(policy, Path::new("")).unwrap()
    }

    pub async fn apply(&self, policy: &str) {
        self.gate.admin("operator").apply(&Self::file(policy)).await.unwrap();
    }

    pub fn skip(&self, duration: Duration) {
        self.setup.clock.skip(duration);
    }

    pub async fn ask(&self, ask: &AuthorizeInput) -> Answer {
        self.gate.authorize(ask.clone(), &Known(Some("{}"))).await.unwrap()
    }

    pub async fn says(&self, ask: &AuthorizeInput) -> String {
        word(&self.ask(ask).await)
    }

    pub async fn permit(&self, ask: &AuthorizeInput) -> Box<Permit<Payment>> {
        match self.ask(ask).await {
            Authorized::Run(permit) => permit,
            other => panic!("expected a permit, got {other:?}"),
        }
    }

    pub async fn start(&self, ask: &AuthorizeInput) -> Attempt {
        self.permit(ask).await.attempt()
    }

    /// Reports, and gives the call's answer in one word.
    pub async fn finish(
        &self,
        attempt: Attempt,
        report: fn(String) -> AttemptResult,
        text: &str,
    ) -> String {
        let outcome = self.gate.finish(attempt, report(text.into())).await.unwrap();
        outcome.as_ref().map_or("again".into(), outcome_word)
    }

    /// Escalates a call and opens its request, as a workflow does.
    pub async fn request(&self, ask: &AuthorizeInput) -> RequestId {
        let Some(request) = self.ask(ask).await.request() else { panic!("not escalated") };
        self.advance(request, Event::Opened).await;
        request
    }

    pub async fn advance(&self, request: RequestId, event: Event) -> Advanced {
        self.gate.advance(request, event).await.unwrap()
    }

    pub async fn read(&self, request: RequestId) -> Request {
        self.gate.records().request(request).await.unwrap()
    }

    pub async fn cast(
        &self,
        request: RequestId,
        name: &str,
        key: &SecretKey,
        choice: Choice,
        reason: &str,
    ) -> CastVote {
        let vote = self
            .read(request)
            .await
            .draft(name, key.id(), choice, reason, self.gate.now())
            .unwrap();
        CastVote { reason: reason.into(), signed: vote.sign(key) }
    }

    pub async fn approve(&self, request: RequestId, name: &str) -> Result<Request, Error> {
        self.gate.vote(self.cast(request, name, &key(name), Choice::Approve, "").await).await
    }

    pub async fn reject(&self, request: RequestId, name: &str, reason: &str) {
        self.gate
            .vote(self.cast(request, name, &key(name), Choice::Reject, reason).await)
            .await
            .unwrap();
    }

    pub async fn token(&self, request: RequestId) -> String {
        match self.advance(request, Event::Timer).await {
            Advanced::Approved(token) => token,
            other => panic!("expected a token, got {other:?}"),
        }
    }

    /// The call with the token that one approval gives it.
    pub async fn approved(&self, ask: &AuthorizeInput) -> AuthorizeInput {
        let request = self.request(ask).await;
        self.approve(request, "lead").await.unwrap();
        with_token(ask, &self.token(request).await)
    }

    pub async fn sql(&self, statement: &str) {
        sql(&self.setup.store, statement).await.unwrap();
    }
}
