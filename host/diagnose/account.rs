//! Each entry of each config is loaded, kept out on purpose, or a problem.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Problem, files};
use crate::claude::config::{Listed, Scope, Unloaded, takes_user_config};

/// The code for an entry that is not loaded, for no reason that we know.
pub const NOT_LOADED: &str = "entry_not_loaded";

/// An entry that somebody has chosen not to load.
#[derive(Debug, Serialize)]
pub struct KeptOut {
    /// Its name.
    pub server: String,
    /// Where it is.
    pub file: String,
    /// The flag, setting or other entry that keeps it out.
    pub by: String,
}

/// The entry that each loaded server comes from.
pub type InForce<'a> = BTreeMap<&'a str, &'a Listed>;

pub struct Account<'a> {
    pub in_force: InForce<'a>,
    pub kept_out: Vec<KeptOut>,
    pub problems: Vec<Problem>,
}

/// `loaded` has the name and the source of each server that the CLI reports.
pub fn account<'a>(listed: &'a [Listed], unloaded: &[Unloaded], loaded: &[(&str, &str)]) -> Account<'a> {
    let loaded: BTreeMap<_, _> = loaded.iter().copied().collect();
    let in_force = in_force(listed, &loaded);
    let names: BTreeSet<_> = listed.iter().map(|entry| &entry.name).collect();
    let is_news = |unloaded: &&Unloaded| match unloaded {
        Unloaded::Flawed { .. } | Unloaded::Absent { .. } | Unloaded::Repeated { .. } => true,
        Unloaded::Misplaced { is_foreign: true, .. } => loaded.is_empty() && listed.is_empty(),
        Unloaded::Misplaced { server, .. }
        | Unloaded::InSettings { server, .. }
        | Unloaded::Outside { server, .. } => !loaded.contains_key(&**server) && !names.contains(server),
    };
    let mut problems: Vec<_> = unloaded.iter().filter(is_news).map(files::explain).collect();

    let broken_manifests: BTreeSet<_> = listed
        .iter()
        .filter(|it| it.is_in_manifest() && it.flaw.is_some())
        .filter_map(Listed::plugin)
        .collect();
    // The CLI leaves out a plugin's server if another is started in the same way.
    let starts: BTreeMap<_, _> = in_force.values().map(|entry| (&entry.start, &entry.name)).collect();
    let mut kept_out = Vec::new();
    for entry in listed {
        let rival = in_force.get(&*entry.name);
        let twin = starts.get(&entry.start).filter(|_| entry.scope == Scope::Plugin);
        let by = match (&entry.kept_out_by, &entry.flaw, rival, twin) {
            (.., Some(rival), _) if std::ptr::eq(*rival, entry) => continue,
            (Some(by), ..) => by.clone(),
            (_, Some(flaw), ..) if rival.is_none_or(|rival| rival.scope <= entry.scope) => {
                problems.push(files::dropped(entry, flaw, rival.copied()));
                continue;
            }
            (.., Some(rival), _) => format!("the entry of that name in {}", rival.file),
            _ if loaded.contains_key(&*entry.name) => "the CLI's other server of that name".into(),
            (.., Some(twin)) => format!("\"{twin}\", which is the same server"),
            _ => {
                problems
                    .push(unexplained(entry, entry.plugin().is_some_and(|it| broken_manifests.contains(it))));
                continue;
            }
        };
        kept_out.push(KeptOut { server: entry.name.clone(), file: entry.file.clone(), by });
    }
    Account { in_force, kept_out, problems }
}

/// The CLI's word on the source beats what we make of an entry.
fn in_force<'a>(listed: &'a [Listed], loaded: &BTreeMap<&str, &str>) -> InForce<'a> {
    let claim = |entry: &'a Listed| {
        let source = *loaded.get(&*entry.name)?;
        let fits = entry.scope == Scope::Plugin || source.is_empty() || source == entry.scope.word();
        fits.then_some(((entry.flaw.is_none(), entry.kept_out_by.is_none()), entry))
    };
    let mut claims: Vec<_> = listed.iter().filter_map(claim).collect();
    claims.sort_by_key(|(strength, _)| *strength);
    claims.into_iter().map(|(_, entry)| (&*entry.name, entry)).collect()
}

fn unexplained(entry: &Listed, manifest_is_broken: bool) -> Problem {
    let (why, fix) = match () {
        _ if manifest_is_broken => {
            (" Another entry in its manifest costs the whole plugin.", "Correct that entry.")
        }
        _ if takes_user_config(&entry.config) => (
            " It takes `${user_config.…}`, of which a value may be missing.",
            "Run `claude`, and configure the plugin under `/plugin`.",
        ),
        _ => (
            "",
            "Run `claude mcp list` for the CLI's own warnings. An administrator's settings may also keep it out.",
        ),
    };
    let message = format!("It is in {}, but the CLI has not loaded it.{why}", entry.file);
    Problem::new(NOT_LOADED, Some(&entry.name), message, fix)
}

/// Whoever mends a server must know which of its entries counts.
pub fn precedence(server: &str, in_force: &InForce<'_>, listed: &[Listed]) -> Option<String> {
    let used = in_force.get(server)?;
    let other = listed.iter().rfind(|it| it.name == server && it.config != used.config)?;
    Some(format!(
        "\nThe CLI uses its {} entry, in {}, and not the {} one, in {}.",
        used.scope.word(),
        used.file,
        other.scope.word(),
        other.file
    ))
}
