//! A text that a command is given: a file, or standard input.

use std::convert::Infallible;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use permitslip_core::{Args, Passport};

/// A path on the command line, where `-` means standard input.
#[derive(Debug, Clone)]
pub enum Input {
    Stdin,
    File(PathBuf),
}

impl Input {
    /// Reads the whole text, but never more than `limit` bytes of it.
    pub fn read(&self, limit: usize) -> Result<String> {
        self.text(limit).with_context(|| format!("cannot read {self}"))
    }

    /// Reads arguments or facts.
    pub fn args(&self) -> Result<Args> {
        Args::parse(&self.read(Args::MAX_BYTES)?).with_context(|| self.to_string())
    }

    /// Reads a passport. This checks no signature.
    pub fn passport(&self) -> Result<Passport> {
        Passport::parse(&self.read(Passport::MAX_BYTES)?).with_context(|| self.to_string())
    }

    fn text(&self, limit: usize) -> Result<String> {
        let source: Box<dyn Read> = match self {
            Self::Stdin => Box::new(io::stdin()),
            Self::File(path) => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, "text passes the limit of {limit} bytes");
        String::from_utf8(bytes).context("it must be saved as UTF-8")
    }
}

impl FromStr for Input {
    type Err = Infallible;

    fn from_str(path: &str) -> Result<Self, Infallible> {
        Ok(if path == "-" { Self::Stdin } else { Self::File(path.into()) })
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
