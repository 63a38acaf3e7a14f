//! The servers that the other tests stand on.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use permitslip::testing::DevServer;
use permitslip::testing::watched::Watched;
use permitslip_tests::{Postgres, temporal};
use sqlx::{Connection, PgConnection};
use temporalio_client::{Client, WorkflowStartOptions};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult};

#[workflow]
#[derive(Default)]
struct Double;

#[workflow_methods]
impl Double {
    #[run]
    async fn run(_ctx: &mut WorkflowContext<Self>, number: u32) -> WorkflowResult<u32> {
        Ok(2 * number)
    }
}

/// Starts a workflow, then does `meanwhile`, and only then lets a worker run it.
async fn double(client: Client, number: u32, meanwhile: impl Future<Output = ()>) -> u32 {
    let start = WorkflowStartOptions::new("double", "double").build();
    let handle = client.start_workflow(Double::run, number, start).await.unwrap();
    meanwhile.await;
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    let options = WorkerOptions::new("double").register_workflow::<Double>().unwrap().build();
    let mut worker = Worker::new(&runtime, client, options).unwrap();
    tokio::select! {
        ended = worker.run() => panic!("the worker ended: {ended:?}"),
        result = handle.get_result(Default::default()) => result.unwrap(),
    }
}

#[tokio::test]
async fn the_shared_temporal_server_runs_a_workflow() {
    let client = temporal().await.client().await.unwrap();
    assert_eq!(double(client, 21, async {}).await, 42);
}

#[tokio::test]
async fn a_workflow_outlasts_a_restart_of_a_server_with_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = DevServer::start_in(folder.path().join("a new folder")).await.unwrap();
    let client = server.client().await.unwrap();
    let crash = async {
        server.stop();
        assert!(TcpStream::connect(server.address()).is_err());
        server.restart().await.unwrap();
    };
    assert_eq!(double(client, 4, crash).await, 8);
}

#[tokio::test]
async fn each_postgres_database_starts_empty() {
    for url in futures::future::join_all([Postgres::database(), Postgres::database()]).await {
        let mut db = PgConnection::connect(&url).await.unwrap();
        sqlx::query("CREATE TABLE word AS SELECT '返金' AS text").execute(&mut db).await.unwrap();
        let lengths = sqlx::query_scalar::<_, i32>("SELECT length(text) FROM word");
        assert_eq!(lengths.fetch_all(&mut db).await.unwrap(), [2]);
    }
}

#[tokio::test]
async fn a_server_that_cannot_start_is_quoted() {
    let mut command = Watched::command(Path::new("sh"), "KILL", None);
    command.args(["-c", "echo port in use >&2"]);
    let error = Watched::start(command, "ready").await.unwrap_err();
    assert_eq!(error.to_string(), "the server did not start. It printed: port in use");
}

/// The test runs itself again as the owner, which reports its servers and then kills its whole
/// process group.
#[tokio::test]
async fn no_server_outlives_an_owner_that_is_killed() {
    const NAME: &str = "servers::no_server_outlives_an_owner_that_is_killed";
    const REPORT: &str = "PERMITSLIP_TEST_OWNER_REPORT";
    if let Some(report) = std::env::var_os(REPORT) {
        let mut db = PgConnection::connect(&Postgres::database().await).await.unwrap();
        let query = "SELECT inet_server_port() || E'\\n' || current_setting('data_directory')";
        let postgres: String = sqlx::query_scalar(query).fetch_one(&mut db).await.unwrap();
        let temporal = temporal().await.address();
        std::fs::write(report, format!("{temporal}\n127.0.0.1:{postgres}")).unwrap();
        Command::new("sh").args(["-c", "kill -s KILL 0"]).status().unwrap();
    }

    let report = tempfile::NamedTempFile::new().unwrap();
    let mut owner = Command::new(std::env::current_exe().unwrap());
    owner.args(["--exact", NAME]).env(REPORT, report.path()).process_group(0);
    let owner = owner.output().unwrap();
    assert_eq!(owner.status.code(), None, "{owner:?}");

    let report = std::fs::read_to_string(report).unwrap();
    let [temporal, postgres, data] = report.lines().collect::<Vec<_>>()[..] else { panic!() };
    let listens = |address| TcpStream::connect(address).is_ok();
    let killed = Instant::now();
    while listens(temporal) || listens(postgres) || Path::new(data).exists() {
        assert!(killed.elapsed() < Duration::from_secs(60), "one of these is left: {report}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
