//! Settings that can be read, but seem not to do what their author meant.

use std::collections::BTreeSet;

use mcpmend::{PaneStatus, Problem, Settings};

use crate::adapters::Place;
use crate::agents::configured_names;
use crate::output::{folder, plain};
use crate::program;
use crate::shared::closest;

const CODE: &str = "setting_has_no_effect";

/// `running` are the names of the running agents' servers. The notes are not problems, as the settings may be meant for other projects.
pub fn notes(settings: &Settings, running: &[&str], panes: &[&PaneStatus]) -> Vec<Problem> {
    let configured = Place::here().map(configured_names).unwrap_or_default();
    let servers = configured.iter().map(String::as_str).chain(running.iter().copied()).collect();
    let mut notes = [misspelt_names(settings, &servers), with_no_lazy_server(settings)].concat();
    // Many agents may run the same servers in one folder, whose files are then searched only once.
    let mut seen = BTreeSet::new();
    let distinct = panes.iter().filter(|pane| {
        seen.insert((&pane.cwd, Vec::from_iter(pane.servers.iter().map(|it| (&it.name, it.is_remote)))))
    });
    for note in distinct.flat_map(|pane| on_servers_of(pane, settings)) {
        notes.extend((!notes.contains(&note)).then_some(note));
    }
    notes
}

fn misspelt_names(settings: &Settings, servers: &BTreeSet<&str>) -> Vec<Problem> {
    let lists = [
        ("lazy", Vec::from_iter(settings.lazy.iter().map(|name| name.trim_start_matches('!')))),
        ("[watch]", settings.watch.keys().map(String::as_str).collect()),
        ("stateless", settings.stateless.iter().map(String::as_str).collect()),
        ("required", settings.required.iter().map(String::as_str).collect()),
        ("ignore", settings.ignore.iter().map(String::as_str).collect()),
        ("only", settings.only.iter().map(String::as_str).collect()),
    ];
    let mut notes = Vec::new();
    for (key, names) in lists {
        let unnamed = || servers.iter().copied().filter(|server| !names.contains(server));
        for name in names.iter().filter(|name| !servers.contains(*name)) {
            let Some(meant) = closest(name, unnamed()) else { continue };
            let message = format!("`{key}` names `{}`, and no agent here has such a server.", plain(name));
            notes.push(Problem::new(CODE, Some(meant), message, format!("Did you mean `{}`?", plain(meant))));
        }
    }
    notes
}

fn with_no_lazy_server(settings: &Settings) -> Vec<Problem> {
    if settings.lazy.iter().any(|name| !name.starts_with('!')) {
        return Vec::new();
    }
    let messages = [
        (!settings.lazy.is_empty()).then_some("`lazy` only leaves servers out, so none is lazy."),
        (settings.idle_seconds > 0).then_some("`idle-seconds` stops only lazy servers, and none is lazy."),
    ];
    let fix = r#"Add a server's name, or "*", to `lazy`."#;
    messages.into_iter().flatten().map(|message| Problem::new(CODE, None, message, fix)).collect()
}

fn on_servers_of(pane: &PaneStatus, settings: &Settings) -> impl Iterator<Item = Problem> {
    pane.servers.iter().filter_map(|server| {
        let (name, globs) = (plain(&server.name), settings.watch.get(&server.name));
        let (message, fix) = if server.is_remote && (globs.is_some() || settings.lazy.contains(&server.name))
        {
            (
                format!("`{name}` is a remote server, so `lazy` and `[watch]` don't apply to it."),
                "Take it out of them.",
            )
        } else if globs.is_some_and(|globs| program::matches_nothing(&pane.cwd, globs)) {
            (
                format!("The globs of `{name}` under `[watch]` match no file in {}.", folder(&pane.cwd)),
                "Correct them.",
            )
        } else {
            return None;
        };
        Some(Problem::new(CODE, Some(&server.name), message, fix))
    })
}
