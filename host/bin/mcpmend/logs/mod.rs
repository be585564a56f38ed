//! `mcpmend logs`: what a shimmed server has written to its stderr, and what has happened to it.

mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use mcpmend::internal::supervisor::shim::log::{Entry, Logs};
use mcpmend::internal::unix;
use serde_json::{Value, json};
pub use text::line;

use self::text::Headings;
use crate::output::{FAINT, Output, paint};
use crate::peers::is_inside_agent;
use crate::shared::{state_folder, suggestion};
use crate::{args, when};

const USUAL_LINES: usize = 200;

/// How often `--follow` looks for more.
const PACE: Duration = Duration::from_millis(200);

pub fn folder() -> Option<Logs> {
    state_folder("logs").map(|folder| Logs::at(&folder))
}

pub async fn logs(args: args::Logs, output: &Output) -> Result<ExitCode> {
    ensure!(
        !is_inside_agent(),
        "a server's stderr may hold secrets, so it is not shown to an agent; ask the user to run this in their own terminal"
    );
    let logs = folder().context("there is no home folder; set HOME or XDG_STATE_HOME")?;
    let since = args.since.map(|text| when::since(&text, Timestamp::now())).transpose()?;
    let project = project(args.project.as_deref())?;
    let is_wanted = |entry: &Entry| {
        since.is_none_or(|since| entry.at >= since)
            && project.as_ref().is_none_or(|it| Path::new(&*entry.cwd).starts_with(it))
    };
    let most = args.lines.unwrap_or(if since.is_some() { usize::MAX } else { USUAL_LINES });
    let (mut reader, mut all, mut wanted) = (logs.reader(&args.server), 0, 0);
    let entries = reader.read(most, |entry| {
        (all, wanted) = (all + 1, wanted + usize::from(is_wanted(entry)));
        is_wanted(entry)
    });
    if all == 0 {
        let help = suggestion(&args.server, logs.servers().iter().map(String::as_str));
        let help = help.as_deref().unwrap_or("only a server that has run behind a shim has one");
        bail!("there is no log of a server `{}`; {help}", args.server);
    }
    let mut headings = Headings::default();
    let mut show = |entries: Vec<Entry>, remark: String| {
        let json = output.json.then(
            || json!({ "server": args.server, "entries": Vec::from_iter(entries.iter().map(to_json)) }),
        );
        output.report(true, &json, || {
            remark + &entries.iter().map(|entry| headings.add(entry)).collect::<String>()
        })
    };
    let remark = match wanted - entries.len() {
        _ if wanted == 0 && !args.follow => "No line of the log matches.\n".into(),
        earlier @ 1.. if args.lines.is_none() => {
            paint(FAINT, format!("{earlier} earlier lines; `--since` or `-n` shows them")) + "\n"
        }
        _ => String::new(),
    };
    show(entries, remark)?;
    while args.follow && !unix::stdout_is_closed() {
        tokio::time::sleep(PACE).await;
        let entries = reader.read(usize::MAX, is_wanted);
        if !entries.is_empty() {
            show(entries, String::new())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The value of `--project`. The folder may be gone by now.
pub fn project(folder: Option<&Path>) -> Result<Option<PathBuf>> {
    let whole = folder.map(|folder| folder.canonicalize().or_else(|_| std::path::absolute(folder)));
    whole.transpose().context("can't use `--project`")
}

pub fn to_json(Entry { at, cwd, agent, source, text, .. }: &Entry) -> Value {
    json!({ "timestamp": format!("{at:.3}"), "cwd": cwd, "agent": agent, "source": source, "text": text })
}
