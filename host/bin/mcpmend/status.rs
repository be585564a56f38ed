//! `mcpmend status`: a line for each pane, trouble first.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use mcpmend::internal::unix;
use mcpmend::status::{Cause, Counters, ServerStatus};
use mcpmend::{PaneStatus, Phase};
use serde_json::json;
use textwrap::core::display_width;

use crate::output::{
    BAD, BUSY, FAINT, GOOD, Output, count, paint, plain, span, tail, warnings, width, write_raw,
};
use crate::{peers, report};

/// The widest that the first two columns get.
const ID_WIDTH: usize = 16;
const FOLDER_WIDTH: usize = 22;

pub async fn status(watch: bool, output: &Output) -> Result<ExitCode> {
    let redraws = watch && !output.json && std::io::stdout().is_terminal();
    loop {
        let peers::Census { panes, unreachable } = peers::census().await?;
        let mut panes: Vec<_> = panes.into_iter().map(|(_, pane)| pane).collect();
        panes.sort_by_key(|pane| Reverse(severity(pane)));

        let total = |figure: fn(&Counters) -> u32| {
            panes.iter().map(|pane| u64::from(figure(&pane.counters))).sum::<u64>()
        };
        let counters = json!({ "episodes": total(|c| c.episodes), "repairs": total(|c| c.repairs), "give_ups": total(|c| c.give_ups) });
        let is_well = |pane: &PaneStatus| {
            troubles(pane).next().is_none() && !pane.servers.iter().any(ServerStatus::is_down)
        };
        let json = json!({ "panes": panes, "counters": counters, "unreachable": unreachable });
        if redraws {
            write_raw(
                format!("\x1b[H\x1b[J{} UTC. Ctrl-C ends this.\n", jiff::Timestamp::now().strftime("%T"))
                    .as_bytes(),
            )?;
        }
        let rows = redraws.then(unix::terminal_rows).flatten();
        let code = output.report(unreachable.is_empty() && panes.iter().all(is_well), &json, || {
            text(&panes, &unreachable, rows)
        })?;
        if !watch || unix::stdout_is_closed() {
            return Ok(code);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// It exits 0 whatever it finds, as a status bar may drop the line of a command that fails.
pub async fn short() -> Result<ExitCode> {
    let peers::Census { panes, unreachable } = peers::census().await?;
    let down = panes.iter().flat_map(|(_, pane)| &pane.servers).filter(|server| server.is_down());
    let down: BTreeSet<_> =
        down.map(|server| format!("{} {}", report::state(server).1, server.name)).collect();
    let policy = panes.iter().any(|(_, pane)| troubles(pane).next().is_some()).then(|| "! policy".into());
    let silent = (!unreachable.is_empty()).then(|| format!("! {} silent", unreachable.len()));
    let parts: Vec<_> = down.into_iter().chain(policy).chain(silent).collect();
    if !parts.is_empty() {
        write_raw(format!("MCP {}\n", plain(parts.join(" "))).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn troubles(pane: &PaneStatus) -> impl Iterator<Item = &String> {
    pane.policy_trouble.iter().chain(&pane.settings_trouble)
}

fn silent_servers(pane: &PaneStatus) -> impl Iterator<Item = String> {
    let is_silent =
        |server: &&ServerStatus| server.phase == Phase::Checking && server.cause == Some(Cause::Frozen);
    pane.servers.iter().filter(is_silent).map(|server| {
        format!(
            "{} gives no sign of life; `mcpmend doctor {} --heal` restarts it, unless it is in a call, which only `--force` cuts",
            server.name, pane.id
        )
    })
}

fn severity(pane: &PaneStatus) -> (usize, usize, bool) {
    let gave_up = pane.servers.iter().filter(|server| server.phase == Phase::GaveUp).count();
    let down = pane.servers.iter().filter(|server| server.is_down()).count();
    (
        gave_up,
        down,
        troubles(pane).next().is_some() || !pane.long_calls.is_empty() || !pane.missing.is_empty(),
    )
}

/// With a limit on `rows`, the healthiest panes are left out.
fn text(panes: &[PaneStatus], unreachable: &[String], rows: Option<usize>) -> String {
    let troubles: BTreeSet<_> = panes.iter().flat_map(troubles).chain(unreachable).collect();
    let silent: Vec<_> = panes.iter().flat_map(silent_servers).collect();
    let troubles = warnings(troubles.into_iter().chain(&silent).take(5));
    if panes.is_empty() {
        return "No agent is running under mcpmend.\n".to_owned() + &troubles;
    }
    let servers = || panes.iter().flat_map(|pane| &pane.servers);
    let down = match servers().filter(|server| server.is_down()).count() {
        0 => paint(GOOD, "none down"),
        down => {
            paint(BAD, format!("{down} down"))
                + if panes.len() == 1 {
                    "; `mcpmend doctor` says why"
                } else {
                    "; `mcpmend doctor PANE` says why"
                }
        }
    };
    let footer = format!(
        "\n{}, {}, {down}\n{troubles}",
        count(panes.len(), "pane"),
        count(servers().count(), "server")
    );

    let names: Vec<_> =
        panes.iter().map(|pane| (plain(&pane.id), tail(&plain(pane.cwd.display()), FOLDER_WIDTH))).collect();
    let id_width = names.iter().map(|(id, _)| display_width(id)).fold(4, usize::max).min(ID_WIDTH);
    let folder_width = names.iter().map(|(_, folder)| display_width(folder)).fold(6, usize::max);
    let mut lines = vec![paint(FAINT, format!("{:id_width$}  {:folder_width$}  SERVERS", "PANE", "FOLDER"))];
    for (pane, (id, folder)) in panes.iter().zip(&names) {
        let start = format!("{id:id_width$}  {folder:folder_width$} ");
        lines.extend(rows_of(pane, start));
    }
    let room = rows.map_or(usize::MAX, |rows| rows.saturating_sub(footer.lines().count() + 2).max(3));
    if lines.len() > room {
        let hidden = lines.split_off(room - 1).len();
        lines.push(paint(FAINT, format!("… and {hidden} more")));
    }
    lines.join("\n") + "\n" + &footer
}

/// Every server that is in trouble, on as many lines as that takes, and of the others as many as fit.
fn rows_of(pane: &PaneStatus, start: String) -> Vec<String> {
    let (down, up): (Vec<_>, Vec<_>) = pane.servers.iter().partition(|server| server.is_down());
    let mark = |server: &ServerStatus| {
        let (style, mark, word) = report::state(server);
        let detail = if server.is_down() || matches!(word, "exited" | "unsupervised") {
            format!(" ({word})")
        } else {
            String::new()
        };
        paint(style, format!("{mark} {}{detail}", server.name))
    };
    let stuck = pane
        .long_calls
        .iter()
        .map(|call| paint(BUSY, format!("! {} (call, {})", call.server, span(call.seconds))));
    let missing = pane.missing.iter().map(|name| paint(BUSY, format!("? {name} (missing)")));
    let mut all: Vec<_> = down.into_iter().map(mark).chain(stuck).chain(missing).collect();
    let troubled = all.len();
    all.extend(up.into_iter().map(mark));
    if all.is_empty() {
        all.push(paint(FAINT, if pane.reported { "none" } else { "starting" }));
    }
    let (margin, mut lines, mut line) = (display_width(&start), Vec::new(), start);
    for (index, mark) in all.iter().enumerate() {
        let needed = display_width(mark) + if index + 1 < all.len() { " +999".len() } else { 0 };
        if display_width(&line) + 2 + needed <= width() {
            line += if index == 0 { " " } else { "  " };
        } else if index < troubled {
            let indent = (margin + 1).min(width().saturating_sub(needed));
            lines.push(std::mem::replace(&mut line, " ".repeat(indent)).trim_end().into());
        } else {
            line += &format!(" {}", paint(FAINT, format!("+{}", all.len() - index)));
            break;
        }
        line += mark;
    }
    lines.push(line);
    lines
}
