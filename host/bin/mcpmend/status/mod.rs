//! `mcpmend status`: each running agent with its servers, trouble first.

mod text;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use mcpmend::internal::unix;
use mcpmend::status::Counters;
use serde_json::{Value, json};

pub use self::text::overview;
use crate::agents::{Agent, Row, Survey};
use crate::output::{Output, plain, write_raw};
use crate::peers::is_inside_agent;

pub async fn status(watch: bool, output: &Output) -> Result<ExitCode> {
    let redraws = watch && !output.json && std::io::stdout().is_terminal();
    loop {
        let survey = Survey::of_all().await?;
        let is_well = |agent: &Agent| agent.down().next().is_none() && agent.troubles().next().is_none();
        let is_all_well = survey.unreachable.is_empty() && survey.agents.iter().all(is_well);
        if redraws {
            let now = jiff::Timestamp::now().strftime("%T");
            write_raw(format!("\x1b[H\x1b[J{now} UTC. Ctrl-C ends this.\n").as_bytes())?;
        }
        let rows = redraws.then(unix::terminal_rows).flatten();
        let code = output
            .report(is_all_well, &output.json.then(|| to_json(&survey)), || text::describe(&survey, rows))?;
        if !watch || unix::stdout_is_closed() {
            return Ok(code);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn to_json(Survey { agents, unreachable }: &Survey) -> Value {
    let panes: Vec<_> = agents.iter().flat_map(|agent| &agent.panes).map(|(_, pane)| pane).collect();
    let total = |figure: fn(&Counters) -> u32| {
        panes.iter().map(|pane| u64::from(figure(&pane.counters))).sum::<u64>()
    };
    let counters = json!({ "episodes": total(|c| c.episodes), "repairs": total(|c| c.repairs), "give_ups": total(|c| c.give_ups) });
    let agent = |agent: &Agent| {
        json!({
            "id": agent.id(), "kind": agent.kind(), "cwd": agent.cwd.to_string_lossy(), "pid": agent.pid,
            "suspended": agent.is_suspended, "servers": Vec::from_iter(agent.servers.iter().map(Row::to_json)),
        })
    };
    json!({ "agents": Vec::from_iter(agents.iter().map(agent)), "panes": panes, "counters": counters, "unreachable": unreachable })
}

/// It exits 0 whatever it finds, as a status bar may drop the line of a command that fails.
pub async fn short() -> Result<ExitCode> {
    let own = Survey::of_own().await?;
    let Survey { agents, unreachable } =
        if own.agents.is_empty() && !is_inside_agent() { Survey::of_all().await? } else { own };
    let down = agents.iter().flat_map(Agent::down).map(|row| format!("{} {}", row.state.mark(), row.name));
    let policy = agents.iter().any(|agent| agent.troubles().next().is_some()).then(|| "! policy".into());
    let silent = (!unreachable.is_empty()).then(|| format!("! {} not answering", unreachable.len()));
    let parts: Vec<_> = BTreeSet::from_iter(down).into_iter().chain(policy).chain(silent).collect();
    if !parts.is_empty() {
        write_raw(format!("MCP {}\n", plain(parts.join(" "))).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
