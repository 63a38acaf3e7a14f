//! A server process that cannot outlive its owner.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Its standard input is a pipe that only the owner holds open, so `read` returns however the
/// owner ends. TERM follows the chosen signal because `sh` starts a job with QUIT ignored, and the
/// server may not have set up its handler yet.
const WATCHDOG: &str = r#"
signal=$1 scratch=$2
shift 2
exec 3<&0
"$@" 3<&- &
server=$!
{ read -r _ <&3; kill -s "$signal" $server; kill $server; } 2>/dev/null &
watcher=$!
wait $server
kill $watcher 2>/dev/null
wait
[ -z "$scratch" ] || rm -rf "$scratch"
"#;

/// Far above the second or two that a start takes, since a build may be using every core.
const START_WITHIN: Duration = Duration::from_secs(120);

/// A running server. Dropping it stops the server and waits until it is gone.
#[derive(Debug)]
pub struct Watched(Child);

impl Watched {
    /// The command that runs `program` under the watchdog; add the program's arguments to it.
    ///
    /// `signal` names the signal that stops it, and `scratch` a folder to remove after that.
    pub fn command(program: &Path, signal: &str, scratch: Option<&Path>) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG, "watchdog", signal]);
        command.arg(scratch.unwrap_or(Path::new(""))).arg(program);
        // In a group of its own, the watchdog survives a Ctrl-C or a kill of the owner's group.
        command.process_group(0).stdin(Stdio::piped());
        command
    }

    /// Starts a [`Watched::command`], and waits until the server prints `ready`.
    ///
    /// An answer on its port would prove less: it could come from another process.
    pub async fn start(mut command: Command, ready: &str) -> io::Result<Self> {
        let log = NamedTempFile::new()?;
        let mut reader = log.reopen()?;
        let log = log.into_file();
        let mut server = Self(command.stdout(log.try_clone()?).stderr(log).spawn()?);
        let (started, mut printed) = (Instant::now(), Vec::new());
        loop {
            let ended = server.0.try_wait()?.is_some();
            reader.read_to_end(&mut printed)?;
            let printed = String::from_utf8_lossy(&printed);
            if ended || started.elapsed() > START_WITHIN {
                let message = format!("the server did not start. It printed: {}", printed.trim());
                return Err(io::Error::other(message));
            }
            if printed.contains(ready) {
                return Ok(server);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        _ = self.0.wait();
    }
}

/// A free loopback port. It lies below those that the system hands out by itself, so no outgoing
/// connection takes it while its server starts or is stopped.
pub fn free_port() -> io::Result<u16> {
    let random = RandomState::new();
    (0..1000)
        .map(|attempt| 10_000 + (random.hash_one(attempt) % 22_000) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .ok_or_else(|| io::Error::other("no loopback port is free"))
}
