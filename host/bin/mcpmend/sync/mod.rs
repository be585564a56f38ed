//! `mcpmend sync`: a catalog into `.mcp.json` files, and from there into the agents that run on them.

mod agents;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::config::MCP_JSON;
use mcpmend::internal::files::{self, Audience, Retired, Syncing};
use mcpmend::launch::Catalog;
use mcpmend::launch::Synced;
use serde::Serialize;
use serde_json::json;

use self::agents::Loaded;
use crate::args::Sync;
use crate::output::{Output, warnings};
use crate::shared::{say, state_folder};

/// What came of it in one folder.
#[derive(Serialize)]
struct Folder {
    #[serde(skip)]
    path: PathBuf,
    file: String,
    changed: bool,
    dry_run: bool,
    #[serde(flatten)]
    synced: Synced,
    #[serde(flatten)]
    retired: Retired,
    panes: Vec<Loaded>,
}

pub async fn sync(args: Sync, output: &Output) -> Result<ExitCode> {
    let read = || anyhow::Ok(Catalog::parse(&files::read_bounded(&args.catalog, MAX_FILE_BYTES)?)?);
    let catalog = read().with_context(|| format!("catalog {}", args.catalog.display()))?;
    let syncing = Syncing {
        catalog: &catalog,
        audience: Audience { agent: args.agent, container: args.container },
        receipts: state_folder("synced"),
        prune: args.prune,
        dry_run: args.dry_run,
    };
    let (is_one, mut folders, mut failed) = (args.dirs.len() == 1, Vec::new(), Vec::new());
    for dir in &args.dirs {
        match Folder::sync(dir, &syncing) {
            Ok(folder) => folders.push(folder),
            Err(error) if is_one => return Err(error),
            Err(error) => {
                say(&format!("{error:#}"));
                failed.push(json!({ "dir": dir.to_string_lossy(), "error": format!("{error:#}") }));
            }
        }
    }
    let rows = syncing.audience.rows(&catalog);
    let unreachable =
        if args.dry_run { Vec::new() } else { agents::load(&mut folders, &rows, args.reload).await? };

    let mut json = if is_one { json!(folders[0]) } else { json!({ "folders": folders, "failed": failed }) };
    json["unreachable"] = json!(unreachable);
    let is_done = folders.iter().flat_map(|folder| &folder.panes).all(|pane| pane.is_done(args.reload));
    let code = output.report(is_done, &json, || {
        let each = folders.iter().map(|folder| text::describe(folder, &rows, args.reload));
        each.chain(text::left_out(&catalog, &rows)).collect::<String>() + &warnings(&unreachable)
    })?;
    Ok(if failed.is_empty() { code } else { ExitCode::from(2) })
}

impl Folder {
    fn sync(dir: &Path, syncing: &Syncing<'_>) -> Result<Self> {
        let path = dir.canonicalize().with_context(|| format!("can't use the folder {}", dir.display()))?;
        let warn = |error| say(&format!("`--prune` won't know what this has written: {error}"));
        let (synced, retired) = syncing.run(&path, warn)?;
        let changed = synced.added.len() + synced.replaced.len() + retired.pruned.len() > 0;
        let file = path.join(MCP_JSON).to_string_lossy().into_owned();
        Ok(Self { path, file, changed, dry_run: syncing.dry_run, synced, retired, panes: Vec::new() })
    }
}
