//! Asking the person at the terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};

/// Whether somebody can both read a question and answer it.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks, and fails unless the answer is yes. The question is the program's own text.
pub fn confirm(question: &str) -> Result<()> {
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .context("cannot ask at the terminal")?;
    let agreed = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agreed, "the answer was not `y`, so nothing was changed");
    Ok(())
}
