//! Runs the built `permitslip` in a folder of its own.

use std::fs;
use std::io::{BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// An empty folder, which is also the user's home.
pub struct Folder(TempDir, Vec<(&'static str, String)>);

/// What a run printed, and its exit code.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), Vec::new())
    }

    /// Sets a variable for every command that runs here.
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.1.push((name, value.into()));
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), content).unwrap();
    }

    /// The command, with none of the developer's own settings.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_permitslip"));
        command.args(args).current_dir(self.path()).env_clear().env("HOME", self.path());
        command.env("USER", "operator").envs(self.1.iter().cloned());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.feed(args, "")
    }

    /// Runs at a pseudo-terminal of 60 columns and 24 rows, where `typed` is typed. All that the
    /// terminal shows is in `stdout`.
    pub fn at_terminal(&self, args: &[&str], typed: &str) -> Ran {
        let program = self.command(args);
        let words = [program.get_program()].into_iter().chain(program.get_args());
        let line = shlex::try_join(words.map(|word| word.to_str().unwrap())).unwrap();
        let line = format!("stty cols 60 rows 24; exec {line}");
        let mut script = Command::new("script");
        if cfg!(target_os = "linux") {
            script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        } else {
            script.args(["-q", "/dev/null", "sh", "-c", &line]);
        }
        script.current_dir(self.path()).env_clear().env("PATH", "/usr/bin:/bin");
        script.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut keys, mut shown) = (child.stdin.take().unwrap(), Vec::new());
        for byte in BufReader::new(child.stdout.take().unwrap()).bytes() {
            shown.push(byte.unwrap());
            if shown.ends_with(b"[y/N] ") {
                keys.write_all(typed.as_bytes()).unwrap();
            }
        }
        let stdout = String::from_utf8(shown).unwrap().replace("\r\n", "\n");
        Ran { code: child.wait().unwrap().code().unwrap(), stdout, stderr: String::new() }
    }

    /// Runs with `input` on standard input.
    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        let output = self.command(args).stdin(stdin).output().unwrap();
        Ran {
            code: output.status.code().expect("no signal ends the command"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// The JSON that a successful run printed.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The message of a run that must have failed with this code, and printed nothing else.
    #[track_caller]
    pub fn failed(self, code: i32) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (code, ""), "{self:?}");
        self.stderr
    }
}
