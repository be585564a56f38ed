//! Settings that can be read, but seem not to do what their author meant.

use std::collections::BTreeSet;

use mcpmend::{Problem, Settings};

use crate::output::plain;
use crate::shared::closest;

pub const CODE: &str = "setting_has_no_effect";

/// `servers` are those of the running agents. These are no problems, as the settings may be meant for other agents.
pub fn notes(settings: &Settings, servers: &BTreeSet<&str>) -> Vec<Problem> {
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
            let message = format!("`{key}` names `{}`, and no running agent has such a server.", plain(name));
            notes.push(Problem::new(CODE, Some(meant), message, format!("Did you mean `{}`?", plain(meant))));
        }
    }
    if settings.lazy.iter().all(|name| name.starts_with('!')) {
        let fix = r#"Add a server's name, or "*", to `lazy`."#;
        let messages = [
            (!settings.lazy.is_empty()).then_some("`lazy` only leaves servers out, so none is lazy."),
            (settings.idle_seconds > 0)
                .then_some("`idle-seconds` stops only lazy servers, and none is lazy."),
        ];
        notes.extend(messages.into_iter().flatten().map(|message| Problem::new(CODE, None, message, fix)));
    }
    notes
}
