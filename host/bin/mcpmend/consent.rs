//! Asking the person for a yes.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::Result;

pub fn has_terminal() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// Anything but a yes is a no.
pub fn ask(question: &str) -> Result<bool> {
    write!(stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
