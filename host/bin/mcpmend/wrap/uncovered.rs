//! The servers here that are in shared files and have no shim. Those files are changed only when somebody asks for that.

use mcpmend::internal::text::shell_word;
use serde::Serialize;

use super::{Change, Target};
use crate::adapters::{Adapter, Place, Scope};
use crate::output::folder;
use crate::shared::Launcher;

#[derive(Serialize)]
pub struct Uncovered {
    file: String,
    servers: Vec<String>,
    /// What the person can do, as a sentence.
    pub advice: String,
}

impl Uncovered {
    pub fn of(agent: &'static Adapter, place: &Place, launcher: &Launcher) -> Vec<Self> {
        let in_scope = |scope| {
            Target::all_of(agent, place, |source| source.scope == scope)
                .into_iter()
                .map(move |it| (scope, it))
        };
        let shared = [Scope::Project, Scope::LinkedExtension, Scope::System].into_iter().flat_map(in_scope);
        let uncovered = |(scope, target): (Scope, Target)| {
            let file = target.path.to_string_lossy().into_owned();
            let lacks_shim = |entry: &super::Entry| entry.has_command() && entry.shim().is_none();
            let change = match Change::plan(&target, Some(launcher), |entry| !lacks_shim(entry)) {
                Ok(change) => change,
                Err(error) => return Some(Self { file, servers: Vec::new(), advice: format!("{error:#}") }),
            };
            let command = match scope {
                Scope::Project => format!("mcpmend wrap {} --project", agent.word),
                _ => format!("mcpmend wrap {}", shell_word(&file)),
            };
            let servers = Vec::from_iter(change.entries.into_iter().map(|entry| entry.name));
            let advice = format!(
                "{} may be shared, so its servers have no shim yet: {}. To give them one, run `{command}`.",
                folder(&target.path),
                servers.join(", ")
            );
            (!servers.is_empty()).then_some(Self { file, servers, advice })
        };
        shared.filter_map(uncovered).collect()
    }

    /// For a file that [needs asking](Target::needs_asking). None if no server of it lacks a shim.
    pub fn in_dotfile(target: &Target) -> Option<Self> {
        let entries = Change::plan(target, None, |entry| entry.shim().is_some()).ok()?.entries;
        let servers = Vec::from_iter(entries.into_iter().map(|entry| entry.name));
        let file = target.path.to_string_lossy().into_owned();
        let advice = format!(
            "git tracks {}, and a shim's path would not work on your other machines. So its servers have no shim yet: {}. \
             If only this machine uses the file, run `mcpmend wrap {}`. Otherwise put `mcpmend shim --` in front of each command.",
            folder(&target.path),
            servers.join(", "),
            target.agent.as_ref()?.0.word
        );
        (!servers.is_empty()).then_some(Self { file, servers, advice })
    }
}
