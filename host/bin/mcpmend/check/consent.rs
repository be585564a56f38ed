//! Asking before `check` runs what a project's own files name, and nobody has approved.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, ensure};
use mcpmend::Invocation;
use mcpmend::internal::config::unapproved;
use mcpmend::internal::text::printable;

/// With no terminal there is nobody to ask, and `check` goes on as `claude -p` does.
pub fn ask(cli: &Invocation) -> Result<()> {
    let has_terminal = stdin().is_terminal() && stderr().is_terminal();
    let lines = if has_terminal { unapproved(cli) } else { Vec::new() };
    if lines.is_empty() {
        return Ok(());
    }
    let list: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    write!(
        stderr(),
        "This project's files name these, and nobody has approved them in Claude Code:\n\n{list}\nRun them? [y/N] "
    )?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
        "nothing was started; approve them in `claude`, or give `--yes`"
    );
    Ok(())
}
