//! `mcpmend sync`: a catalog into `.mcp.json`, and from there into the agents that run on it.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use mcpmend::config::MAX_FILE_BYTES;
use mcpmend::launch::{Catalog, MCP_JSON, Row};
use mcpmend::supervisor::PANE_VARIABLE;
use mcpmend::supervisor::control::PeerError;
use mcpmend::supervisor::files::{self, Synced};
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;

use crate::args::Sync;
use crate::output::{BAD, GOOD, Output, count, indented, paint, plain};
use crate::peers;

#[derive(Serialize)]
struct Report<'a> {
    file: &'a str,
    changed: bool,
    dry_run: bool,
    #[serde(flatten)]
    synced: &'a Synced,
    panes: &'a [Loaded],
    unreachable: &'a [String],
}

/// What came of it for one running pane.
#[derive(Serialize)]
struct Loaded {
    id: String,
    missing: Vec<String>,
    error: Option<String>,
}

pub async fn sync(args: Sync, output: &Output) -> Result<ExitCode> {
    let read = || anyhow::Ok(Catalog::parse(&files::read_bounded(&args.catalog, MAX_FILE_BYTES)?)?);
    let catalog = read().with_context(|| format!("catalog {}", args.catalog.display()))?;
    let folder =
        args.dir.canonicalize().with_context(|| format!("can't use the folder {}", args.dir.display()))?;
    let rows = catalog.effective(args.agent.as_deref(), args.container);

    let synced = files::sync(&folder, &rows, args.dry_run)?;
    let (panes, unreachable) = if args.dry_run { Default::default() } else { load(&folder, &rows).await? };

    let (file, left_out) = (folder.join(MCP_JSON), catalog.servers.len() - rows.len());
    let changed = !synced.added.is_empty() || !synced.replaced.is_empty();
    let json = json!(Report {
        file: &file.to_string_lossy(),
        changed,
        dry_run: args.dry_run,
        synced: &synced,
        panes: &panes,
        unreachable: &unreachable
    });
    output.report(panes.iter().all(|pane| pane.missing.is_empty() && pane.error.is_none()), &json, || {
        let verb = match (changed, args.dry_run) {
            (false, _) => "Nothing to change in",
            (true, true) => "Would change",
            (true, false) => "Changed",
        };
        let others = (left_out > 0).then(|| {
            indented(&format!("not for this agent: {} (see --agent and --container)", count(left_out, "row")))
        });
        let is_private = |name: &String| rows.iter().any(|row| row.name == *name && row.owner.is_some());
        let later = (!panes.is_empty() && synced.added.iter().any(is_private))
            .then(|| indented("Private rows are loaded at an agent's next start."));
        let panes =
            panes.iter().map(outcome).chain(unreachable.iter().map(|line| indented(&format!("! {line}"))));
        format!(
            "{verb} {}\n{}{}",
            plain(file.display()),
            lists(&synced),
            others.into_iter().chain(later).chain(panes).collect::<String>()
        )
    })
}

async fn load(folder: &Path, rows: &[&Row]) -> Result<(Vec<Loaded>, Vec<String>)> {
    let census = peers::census().await?;
    let here = census
        .panes
        .into_iter()
        .filter(|(_, pane)| !pane.is_shim && pane.cwd.canonicalize().is_ok_and(|cwd| cwd == folder));
    let is_in_agent = std::env::var_os(PANE_VARIABLE).is_some_and(|own| !own.is_empty());
    let loads = here.map(|(peer, pane)| {
        let loading = peer.load_missing(&pane.id, rows);
        async move {
            let loaded = if is_in_agent {
                Err(PeerError::Refused(
                    "an agent can't approve servers, its own or another's; run `sync` outside it".into(),
                ))
            } else {
                loading.await
            };
            match loaded {
                Ok(missing) => Loaded { id: pane.id, missing, error: None },
                Err(error) => Loaded { id: pane.id, missing: Vec::new(), error: Some(error.to_string()) },
            }
        }
    });
    let mut panes = JoinSet::from_iter(loads).join_all().await;
    panes.sort_by(|a, b| a.id.cmp(&b.id));
    Ok((panes, census.unreachable))
}

fn lists(synced: &Synced) -> String {
    let lists = [
        ("added", &synced.added),
        ("replaced (a running server keeps its old config until it is reconnected)", &synced.replaced),
        ("unchanged", &synced.unchanged),
        ("skipped (a reserved name, or a config that is not an object)", &synced.skipped),
    ];
    let filled = lists.into_iter().filter(|(_, names)| !names.is_empty());
    filled.map(|(label, names)| indented(&plain(format!("{label}: {}", names.join(", "))))).collect()
}

fn outcome(pane: &Loaded) -> String {
    let words = match (&pane.error, &pane.missing[..]) {
        (Some(error), _) => paint(BAD, error),
        (None, []) => paint(GOOD, "nothing is missing"),
        (None, missing) => paint(BAD, format!("needs a restart to load {}", missing.join(", "))),
    };
    format!("Pane {}: {words}\n", plain(&pane.id))
}
