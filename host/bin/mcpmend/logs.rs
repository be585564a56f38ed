//! `mcpmend logs`: how a shimmed server's processes have ended, and what each last wrote to its stderr.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::supervisor::shim::Logs;
use mcpmend::internal::text::printable;
use serde_json::json;

use crate::output::{Output, STRONG, paint};
use crate::peers::is_inside_agent;
use crate::shared::state_folder;

pub fn folder() -> Option<Logs> {
    state_folder("logs").map(|folder| Logs::at(&folder))
}

pub fn logs(server: &str, output: &Output) -> Result<ExitCode> {
    ensure!(
        !is_inside_agent(),
        "a server's stderr may hold secrets, so it is not shown to an agent; ask the user to run this in their own terminal"
    );
    let exits = folder().context("there is no home folder; set HOME or XDG_STATE_HOME")?.read(server);
    ensure!(
        !exits.is_empty(),
        "no exit of a shimmed server `{server}` is logged; `mcpmend status` lists the names"
    );
    let describe = |exit: &String| {
        let (head, stderr) = exit.split_once('\n').unwrap_or((exit, ""));
        let lines: String = stderr.lines().map(|line| format!("| {}\n", printable(line))).collect();
        format!("{}\n{lines}", paint(STRONG, head))
    };
    output.report(true, &json!({ "server": server, "exits": exits }), || exits.iter().map(describe).collect())
}
