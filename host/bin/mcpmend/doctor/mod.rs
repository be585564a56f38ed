//! `mcpmend doctor`: one pane in depth, or all of them.

mod find;
mod text;
mod visit;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use mcpmend::HealOutcome;
use mcpmend::internal::supervisor::control::PeerError;
use serde_json::json;

use self::visit::Visit;
use crate::args::Doctor;
use crate::output::{Output, STRONG, count, indented, paint, plain, spinner, warnings};
use crate::{peers, report};

pub async fn doctor(args: Doctor, output: &Output) -> Result<ExitCode> {
    let own = peers::own_pane();
    ensure!(
        !args.accept_changes || own.is_none(),
        "`--accept-changes` is for a person to give; run it outside the agent"
    );
    let is_for_others = args.all || args.pane.is_some() && args.pane != own;
    ensure!(
        !(args.force && own.is_some() && is_for_others),
        "an agent may not cut another's calls; run `--force` outside it"
    );
    if args.all {
        return rounds(args, output).await;
    }
    let (peer, pane) = find::find(args.pane.clone().or(own), args.server.as_deref()).await?;
    let visit = Visit::pay(peer, pane, args, spinner()).await?;
    output.report(visit.problems.is_empty(), &visit, || text::describe(&visit))
}

async fn rounds(args: Doctor, output: &Output) -> Result<ExitCode> {
    let peers::Census { mut panes, mut unreachable } = peers::census().await?;
    if let Some(name) = &args.server {
        panes.retain(|(_, pane)| pane.servers.iter().any(|server| server.name == *name));
        ensure!(
            !panes.is_empty() || !unreachable.is_empty(),
            "no running pane has a server `{name}`; `mcpmend status` lists them"
        );
    }
    let spinner = spinner().with_message(count(panes.len(), "pane"));
    let visits = panes.into_iter().map(|(peer, pane)| {
        let (id, visit) = (pane.id.clone(), Visit::pay(peer, pane, args.clone(), ProgressBar::hidden()));
        async { (id, visit.await) }
    });
    let mut paid = Vec::new();
    for (id, visit) in peers::at_once(visits).await {
        match visit {
            Ok(visit) => paid.push(visit),
            Err(error) if matches!(error.downcast_ref(), Some(PeerError::Gone)) => {}
            Err(error) => unreachable.push(format!("pane {id}: {error:#}")),
        }
    }
    drop(spinner);

    let ill = paid.iter().filter(|visit| !visit.problems.is_empty()).count();
    output.report(
        ill == 0 && unreachable.is_empty(),
        &json!({ "panes": paid, "unreachable": unreachable }),
        || {
            let is_news =
                |visit: &&Visit| !visit.problems.is_empty() || visit.heal == Some(HealOutcome::Started);
            let news: String = paid.iter().filter(is_news).map(in_short).collect();
            format!("{news}{}, {ill} with problems\n{}", count(paid.len(), "pane"), warnings(&unreachable))
        },
    )
}

fn in_short(visit: &Visit) -> String {
    let Visit { pane, problems, .. } = visit;
    let title = paint(STRONG, format!("Pane {}", pane.id));
    let heal = text::heal(visit).map(indented).unwrap_or_default();
    let problems = if problems.is_empty() { String::new() } else { report::problems(problems) };
    format!("{title} in {}\n{heal}{problems}\n", plain(pane.cwd.display()))
}
