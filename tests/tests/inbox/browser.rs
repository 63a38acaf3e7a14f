//! Chromium, through `tests/browser/driver.js`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{Mutex, MutexGuard};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/browser");

/// The one browser that runs at a time. It ends when its input closes, however the test ends.
pub struct Browser {
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    _turn: MutexGuard<'static, ()>,
}

/// Somebody with cookies and passkeys of their own.
pub struct Person<'a> {
    pub browser: &'a Browser,
    pub name: &'a str,
    pub site: String,
}

impl Browser {
    pub async fn start() -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        let _turn = TURN.lock().await;
        let installed = std::path::Path::new(FOLDER).join("node_modules").exists();
        assert!(installed, "run `npm ci` in tests/browser first");
        let mut node = Command::new("node");
        node.arg("driver.js").current_dir(FOLDER).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut node = node.spawn().expect("Node.js on PATH");
        let output = BufReader::new(node.stdout.take().unwrap()).lines();
        Self { pipes: Mutex::new((node.stdin.take().unwrap(), output)), _turn }
    }

    pub async fn send(&self, command: Value) -> Value {
        let (input, output) = &mut *self.pipes.lock().await;
        input.write_all(format!("{command}\n").as_bytes()).await.unwrap();
        let line = output.next_line().await.unwrap().expect("a driver that runs");
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        if let Some(error) = answer["error"].as_str() {
            panic!("{command}: {error}");
        }
        answer["ok"].take()
    }
}

impl Person<'_> {
    pub async fn does(&self, command: &str, first: impl Into<Value>) -> Value {
        self.browser.send(json!([self.name, command, first.into()])).await
    }

    /// Opens a page of the inbox, and gives its status.
    pub async fn opens(&self, path: &str) -> u64 {
        self.does("open", format!("{}{path}", self.site)).await.as_u64().unwrap()
    }

    pub async fn clicks(&self, text: &str) {
        self.does("click", text).await;
    }

    pub async fn presses(&self, key: &str) {
        self.does("press", key).await;
    }

    pub async fn fills(&self, label: &str, text: &str) {
        self.browser.send(json!([self.name, "fill", label, text])).await;
    }

    pub async fn chooses(&self, label: &str, option: &str) {
        self.browser.send(json!([self.name, "choose", label, option])).await;
    }

    /// Waits until the page shows this text.
    pub async fn sees(&self, text: &str) {
        self.does("sees", text).await;
    }

    /// The text of each element that a selector finds now.
    pub async fn reads(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.does("texts", selector).await).unwrap()
    }
}
