//! What a sync has done, in words.

use mcpmend::launch::{Catalog, Row};

use super::Folder;
use super::agents::Loaded;
use crate::output::{BAD, BUSY, GOOD, count, indented, paint, plain};

pub fn describe(folder: &Folder, rows: &[&Row], reloads: bool) -> String {
    let Folder { file, synced, retired, panes, .. } = folder;
    let verb = match (folder.changed, folder.dry_run) {
        (false, _) => "Nothing to change in",
        (true, true) => "Would change",
        (true, false) => "Changed",
    };
    let lists = [
        ("added", synced.added.clone()),
        ("replaced", synced.replaced.clone()),
        ("pruned", retired.pruned.iter().cloned().collect()),
        ("kept (dropped from the catalog, but edited here)", retired.kept.iter().cloned().collect()),
        ("unchanged", synced.unchanged.clone()),
        ("skipped (a reserved name, or a config that is not an object)", synced.skipped.clone()),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let lists = lists.map(|(label, names)| indented(&plain(format!("{label}: {}", names.join(", ")))));

    let is_private = |name: &String| rows.iter().any(|row| row.name == *name && row.owner.is_some());
    let later = [
        (synced.added.iter().any(is_private), "Private rows are loaded at an agent's next start."),
        (!retired.pruned.is_empty(), "A running agent keeps a pruned server until it ends."),
    ];
    let later =
        later.into_iter().filter(|(applies, _)| *applies && !panes.is_empty()).map(|(_, it)| indented(it));
    let lines: String = lists.chain(later).chain(panes.iter().map(|pane| outcome(pane, reloads))).collect();
    format!("{verb} {}\n{lines}", plain(file))
}

pub fn left_out(catalog: &Catalog, rows: &[&Row]) -> Option<String> {
    let others = Some(catalog.servers.len() - rows.len()).filter(|others| *others > 0)?;
    Some(indented(&format!("not for this agent: {} (see --agent and --container)", count(others, "row"))))
}

fn outcome(pane: &Loaded, reloads: bool) -> String {
    let of = |style, names: &[String], before: &str, after: &str| {
        (!names.is_empty()).then(|| paint(style, format!("{before}{}{after}", names.join(", "))))
    };
    let why = if reloads { " (in a call, or ignored)" } else { " (see --reload)" };
    let parts = [
        of(GOOD, &pane.reloaded, "reloaded ", ""),
        of(BUSY, &pane.outdated, "still on the old config: ", if pane.error.is_some() { "" } else { why }),
        match &pane.error {
            Some(error) => Some(paint(BAD, error)),
            None => of(BAD, &pane.missing, "needs a restart to load ", "")
                .or(Some(paint(GOOD, "nothing is missing"))),
        },
    ];
    format!("Agent {}: {}\n", plain(&pane.id), Vec::from_iter(parts.into_iter().flatten()).join("; "))
}
