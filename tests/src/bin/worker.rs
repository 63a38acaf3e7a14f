//! A worker in a process of its own, for tests that kill it.

#[tokio::main(flavor = "current_thread")]
async fn main() {
    permitslip_tests::WorkerProcess::main().await;
}
