//! All that the command prints goes through here, so that no text of a user's can steer a terminal
//! and no closed pipe causes a panic.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use permitslip_core::visible;
use serde::Serialize;

/// Standard output, and the form that the user asked for.
#[derive(Debug, Clone, Copy)]
pub struct Output {
    /// Whether `--json` was given.
    pub json: bool,
}

impl Output {
    /// Whether a person is reading, and not a pipe or a file.
    pub fn is_terminal(self) -> bool {
        io::stdout().is_terminal()
    }

    /// Prints one line. Hidden characters in it, line feeds too, are spelt out.
    pub fn line(self, text: &str) -> Result<()> {
        self.exact(&format!("{}\n", visible(text)))
    }

    /// Prints a value as one line of JSON.
    pub fn value(self, value: &impl Serialize) -> Result<()> {
        self.line(&serde_json::to_string(value)?)
    }

    /// Prints these very bytes, which is safe only when no terminal reads them.
    pub fn exact(self, text: &str) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            // The reader has seen enough. The command still ends with its own exit code.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        }
    }
}

/// Prints a message of one or more lines on standard error.
pub fn note(text: &str) {
    for line in text.lines() {
        // If standard error is gone, there is nowhere left to say so.
        _ = writeln!(io::stderr(), "{}", visible(line));
    }
}
