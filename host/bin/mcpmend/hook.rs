//! `mcpmend hook`: what the person in Claude Code's terminal has yet to hear of its servers.
//!
//! The CLI shows a hook's `systemMessage` to its user, and does not send it to the model. It still has none of a server's stderr.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use mcpmend::Phase;
use mcpmend::internal::text::shell_word;
use mcpmend::status::Awaited;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::{Agent, Row, Survey};
use crate::output::{plain, write_raw};
use crate::state::State;

const TOLD_FILE: &str = "told.json";

/// What the person knows of a server.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Told {
    is_down: bool,
    state_losses: u32,
}

pub async fn hook() -> Result<ExitCode> {
    let Survey { agents, .. } = Survey::of_own().await?;
    let Some((agent, records)) = agents.first().and_then(|agent| Some((agent, agent.records.as_ref()?)))
    else {
        return Ok(ExitCode::SUCCESS);
    };
    let before: BTreeMap<String, Told> = records.read(TOLD_FILE).unwrap_or_default();
    let (mut told, mut lines) = (before.clone(), Vec::new());
    for row in &agent.servers {
        lines.extend(news(agent, row, told.entry(row.name.clone()).or_default()));
    }
    if told != before {
        records.write(TOLD_FILE, &told);
    }
    if !lines.is_empty() {
        write_raw(format!("{}\n", json!({ "systemMessage": lines.join("\n") })).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A server that is being started is left until it is known how that has ended.
fn news(agent: &Agent, row: &Row, told: &mut Told) -> Option<String> {
    let (name, logs) = (plain(&row.name), format!("`mcpmend logs {}`", shell_word(&row.name)));
    let (losses, last_exit) =
        row.status.as_ref().map_or((0, None), |it| (it.state_losses, it.last_exit.as_ref()));
    let is_starting = row.status.as_ref().is_some_and(|it| it.status == "pending");
    let heals_by_itself = row.status.as_ref().is_some_and(|it| {
        it.phase == Phase::Healing && it.awaiting.is_some_and(|wait| wait.what == Awaited::NextCall)
    });
    let sentence = match row.state {
        State::Repairing => return None,
        State::Down if is_starting => return None,
        state if state.is_down() => {
            let why = if row.note.is_empty() { String::new() } else { format!(" ({})", plain(&row.note)) };
            let is_news = !std::mem::replace(&mut told.is_down, true);
            is_news.then(|| {
                if heals_by_itself && row.state == State::Down {
                    return format!("is down{why}. {logs}, in another terminal, says why.");
                }
                let then = agent.way_back(row);
                format!("is down{why}. `mcpmend doctor`, in another terminal, says why. Once that is mended, {then}.")
            })?
        }
        State::Running => match std::mem::replace(told, Told { is_down: false, state_losses: losses }) {
            before if losses > before.state_losses => format!(
                "was restarted, and has lost what it held in memory. {logs} has more{}.",
                last_exit.map_or_else(String::new, |exit| format!(" (last exit: {exit})"))
            ),
            before => before.is_down.then(|| "is back.".into())?,
        },
        _ => return None,
    };
    Some(format!("[mcpmend] The MCP server \"{name}\" {sentence}"))
}
