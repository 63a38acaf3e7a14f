//! `permitslip args`: the canonical text of a call's arguments, and its digest.

use std::process::ExitCode;

use anyhow::Result;
use permitslip_core::Args;
use serde_json::json;

use crate::input::Input;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the canonical text (RFC 8785) of JSON arguments
    ///
    /// A pipe or a file gets exactly the bytes that are hashed, with no line feed after them. At a
    /// terminal, hidden characters are spelt out as escapes.
    Canonical(Source),
    /// Print the digest of JSON arguments
    ///
    /// It is SHA-256 over the recipe id, a line feed and the canonical text.
    Hash(Source),
}

#[derive(clap::Args)]
pub struct Source {
    /// A JSON file, or `-` for standard input
    #[arg(default_value = "-")]
    file: Input,
}

impl Command {
    pub fn run(self, out: Output) -> Result<ExitCode> {
        let (Self::Canonical(Source { file }) | Self::Hash(Source { file })) = &self;
        let args = file.args()?;
        match self {
            Self::Canonical(_) if out.json => out.value(&json!({ "canonical": args })),
            Self::Canonical(_) if out.is_terminal() => out.line(args.text()),
            Self::Canonical(_) => out.exact(args.text()),
            Self::Hash(_) if out.json => {
                out.value(&json!({ "digest": args.digest(), "recipe": Args::RECIPE }))
            }
            Self::Hash(_) => out.line(&args.digest().to_string()),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
