//! The status, in words.

use std::collections::BTreeSet;

use crate::agents::{Agent, Row, Survey};
use crate::output::{BAD, FAINT, GOOD, STRONG, count, paint, warnings};
use crate::state::State;

/// With a limit on `rows`, the healthiest agents are left out.
pub fn describe(Survey { agents, unreachable }: &Survey, rows: Option<usize>) -> String {
    let troubles: BTreeSet<_> = agents.iter().flat_map(Agent::troubles).chain(unreachable).collect();
    let troubles = warnings(troubles.into_iter().take(5));
    if agents.is_empty() {
        return "No agent is running under mcpmend.\n".to_owned() + &troubles;
    }
    let footer = summary(agents) + &troubles;
    let body: String = agents.iter().map(|agent| overview(agent) + "\n").collect();
    let mut lines: Vec<_> = body.lines().map(String::from).collect();
    let room = rows.map_or(usize::MAX, |rows| rows.saturating_sub(footer.lines().count() + 2).max(3));
    if lines.len() > room {
        let hidden = lines.split_off(room - 1).len();
        lines.push(paint(FAINT, format!("… and {hidden} more lines")));
    }
    lines.join("\n") + "\n" + &footer
}

/// An agent's title and the table of its servers.
pub fn overview(agent: &Agent) -> String {
    let servers = match &agent.servers[..] {
        [] if agent.is_suspended => String::new(),
        [] if agent.panes.iter().any(|(_, pane)| !pane.reported) => {
            "It has not reported its servers yet.\n".into()
        }
        [] => "It has no MCP servers.\n".into(),
        rows => Row::table(rows),
    };
    format!("{}\n{servers}", paint(STRONG, agent.title()))
}

/// It never says that none is down without saying how many it can't tell of.
fn summary(agents: &[Agent]) -> String {
    let servers = || agents.iter().flat_map(|agent| &agent.servers);
    let down = servers().filter(|row| row.state.is_down()).count();
    let mut parts = vec![if down == 0 { paint(GOOD, "0 down") } else { paint(BAD, format!("{down} down")) }];
    for state in [
        State::Exited,
        State::Silent,
        State::Starting,
        State::NotStarted,
        State::Suspended,
        State::NotWatched,
    ] {
        let many = servers().filter(|row| row.state == state).count();
        parts.extend((many > 0).then(|| format!("{many} {}", state.word())));
    }
    let is_explained = down > 0 || servers().any(|row| matches!(row.state, State::Exited | State::Silent));
    let advice = if is_explained { " `mcpmend doctor` says more." } else { "" };
    format!(
        "{}, {}: {}.{advice}\n",
        count(agents.len(), "agent"),
        count(servers().count(), "server"),
        parts.join(", ")
    )
}
