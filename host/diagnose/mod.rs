//! Why a server is down, and what to do about it. `docs/problems.md` lists the codes.

mod account;
mod case;
mod dialect;
mod entry;
mod files;
mod http;
mod outage;
mod program;
mod remote;
mod repeats;
mod tools;
mod trial;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use account::KeptOut;
pub(crate) use account::{NOT_LOADED, account};

pub use dialect::Dialect;
pub use http::{hand_back, problem_of, row_of};
pub use repeats::{hidden_servers, repeated_servers};
pub use trial::{Outcome, Trial};

use self::account::Account;
use self::case::Case;
use crate::claude::config::{Configs, Listed, MCP_JSON};
use crate::claude::logs::Log;
use crate::claude::{Invocation, Secrets, Status};
use crate::mcp::observation::Observation;
use crate::settings::Settings;
use crate::status::{Cause, Notice, PaneStatus, Phase, Problem};

impl Problem {
    #[doc(hidden)]
    pub fn new(code: &str, server: Option<&str>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code: code.into(), server: server.map(Into::into), message: message.into(), fix: fix.into() }
    }
}

/// What a pane knows beyond its status.
pub(crate) struct Facts {
    /// With the entries in rising order of precedence.
    pub configs: Configs,
    /// With the variables that the CLI's settings add.
    pub invocation: Invocation,
    pub settings: Arc<Settings>,
    pub prefix_set: bool,
    pub secrets: Secrets,
}

impl Facts {
    /// Adds the configs on disk. Those that it has were given by the client, and go before them.
    pub fn with(mut self, mut configs: Configs) -> Self {
        configs.entries.append(&mut self.configs.entries);
        let all =
            configs.entries.iter().map(|it| &it.config).chain(configs.listed.iter().map(|it| &it.config));
        all.for_each(|config| self.secrets.learn(config, &|name| self.invocation.var(name)));
        Self { configs, ..self }
    }
}

/// What `check` has seen, beyond what a pane does.
#[derive(Default)]
pub struct Watched {
    /// Of the stdio servers' processes, the oldest first.
    pub observations: Vec<Observation>,
    /// The names of each server's tools, as the CLI lists them.
    pub tools: BTreeMap<String, Vec<String>>,
    /// Whether each server's first start was seen, which had all the time that the CLI allows.
    pub is_from_the_start: bool,
    /// Asks a URL, with no credentials, and gives the other origin that it redirects to.
    pub redirect_of: Option<fn(&str) -> Option<String>>,
}

/// All that was found.
pub struct Diagnosis {
    /// With the errors and the counts of tools that the evidence gives.
    pub pane: PaneStatus,
    /// Every one.
    pub problems: Vec<Problem>,
    /// The entries that are not loaded, on purpose.
    pub kept_out: Vec<KeptOut>,
    /// Where the CLI looks for servers.
    pub looked_in: Vec<PathBuf>,
    /// Those of [`Watched::tools`] that the model gets: each as its server names it, and as the model knows it.
    pub tools: Vec<(String, String)>,
}

/// `log` is given a server's name, and whether its stderr is worth waiting for.
pub(crate) fn diagnose(
    mut pane: PaneStatus,
    facts: &Facts,
    watched: &Watched,
    log: impl Fn(&str, bool) -> Log,
) -> Diagnosis {
    let (listed, account) = take_stock(&pane, facts);
    let (mut problems, mut servers, mut tools) = (account.problems, pane.servers.clone(), Vec::new());

    for server in servers.iter_mut().filter(|server| !server.is(Status::Disabled)) {
        let case =
            Case::new(server.clone(), account.in_force.get(&*server.name).copied(), facts, watched, &log);
        let (given, dropped) = tools::sort(&case);
        let shared = tools::shared_prefix(server, &pane.servers);
        let mut own = entry::problems(&case);
        // The CLI lists no tools for the second of two servers that share a prefix.
        own.extend(outage::problem(&case, &own, &pane).filter(|_| {
            case.is_down() || server.phase == Phase::Checking || (shared.is_none() && dropped.is_empty())
        }));
        if let Some(first) = own.first_mut() {
            first.message.extend(account::precedence(&server.name, &account.in_force, listed));
        }
        problems.extend(own.into_iter().chain(dropped).chain(tools::cut_off(&case)).chain(shared));

        server.last_error = program::last_error(&case).or(server.last_error.take());
        server.tools -= server.tools.min(case.tools.len() - given.len());
        if !case.is_down() {
            tools.extend(given.into_iter().filter(|(tool, _)| !facts.configs.denies(&server.name, tool)));
        } else if !server.is_down() {
            (server.phase, server.cause) = (Phase::GaveUp, Some(Cause::Unreachable));
        }
    }
    problems.extend(absent(&pane, &facts.settings.required, &account.kept_out));
    problems.extend(troubles(&pane));
    problems.retain(|problem| problem.server.as_ref().is_none_or(|name| !facts.settings.leaves_alone(name)));
    pane.servers = servers;
    Diagnosis {
        pane,
        problems,
        kept_out: account.kept_out,
        looked_in: facts.configs.looked_in.clone(),
        tools,
    }
}

/// The one problem that a notice is about. Its fix begins with those for the server's entry.
pub(crate) fn explain(
    notice: &Notice,
    pane: &PaneStatus,
    facts: &Facts,
    log: impl Fn(&str, bool) -> Log,
) -> Option<Problem> {
    let (name, (_, account)) = (&*notice.server, take_stock(pane, facts));
    if notice.episode == 0 {
        let is_meant = |problem: &Problem| problem.server.as_deref().unwrap_or(MCP_JSON) == name;
        return if notice.step == "policy" {
            troubles(pane).next()
        } else {
            account.problems.into_iter().find(is_meant)
        };
    }
    let server = pane.servers.iter().find(|server| server.name == name && server.is_down())?;
    let watched = Watched::default();
    let case = Case::new(server.clone(), account.in_force.get(name).copied(), facts, &watched, log);
    let mut problems = entry::problems(&case);
    problems.extend(outage::problem(&case, &problems, pane));
    let fix = problems.iter().map(|problem| &*problem.fix).collect::<Vec<_>>().join(" ");
    Some(Problem { fix, ..problems.pop()? })
}

/// The entries that a CLI with these configs will try, and what is wrong with those that it will drop without a word.
pub fn before_start(configs: &Configs) -> (Vec<(&str, &serde_json::Value)>, Vec<Problem>) {
    let sound = configs.listed.iter().filter(|entry| entry.flaw.is_none() && entry.kept_out_by.is_none());
    let loaded: Vec<_> = sound.map(|entry| (&*entry.name, entry.scope.word())).collect();
    let Account { in_force, problems, .. } = account(&configs.listed, &configs.unloaded, &loaded);
    (in_force.into_iter().map(|(name, entry)| (name, &entry.config)).collect(), problems)
}

/// The entries that the CLI should have loaded by now, and what has become of them.
fn take_stock<'a>(pane: &PaneStatus, facts: &'a Facts) -> (&'a [Listed], Account<'a>) {
    let loaded: Vec<_> = pane.servers.iter().map(|server| (&*server.name, &*server.source)).collect();
    let listed = if pane.reported { &facts.configs.listed[..] } else { &[] };
    (listed, account(listed, &facts.configs.unloaded, &loaded))
}

/// The servers that the agent should have, and the CLI does not try.
fn absent(pane: &PaneStatus, required: &[String], kept_out: &[KeptOut]) -> Vec<Problem> {
    let lacking = |name: &String| {
        let server = pane.servers.iter().find(|server| server.name == *name);
        let (why, fix) = match (server, kept_out.iter().rfind(|entry| entry.server == *name)) {
            (Some(server), _) if !server.is(Status::Disabled) => return None,
            (Some(_), _) => ("is disabled".into(), "Run `claude`, and enable it under `/mcp`."),
            (None, Some(entry)) => {
                (format!("is kept out by {}", entry.by), "Let it in there, or don't require it.")
            }
            (None, None) => (
                "the CLI has no such server".into(),
                "Add it to `.mcp.json`, or correct the name where it is required.",
            ),
        };
        Some(Problem::new("required_absent", Some(name), format!("It is required, but {why}."), fix))
    };
    let unloaded = |name: &String| {
        let message = "It is in the catalog, but the running CLI did not load it.";
        Problem::new(
            "needs_restart",
            Some(name),
            message,
            "Restart the agent, without `--strict-mcp-config`.",
        )
    };
    required
        .iter()
        .filter(|_| pane.reported)
        .filter_map(lacking)
        .chain(pane.missing.iter().map(unloaded))
        .collect()
}

fn troubles(pane: &PaneStatus) -> impl Iterator<Item = Problem> {
    let all = [
        (
            "policy",
            &pane.policy_trouble,
            "Run `mcpmend policy rollback`, or swap in a good one. `mcpmend policy replay --policy FILE` runs a failed step again.",
        ),
        (
            "policy_settings",
            &pane.settings_trouble,
            "Correct the settings file. Running agents read `[policy-settings]` again within two seconds.",
        ),
    ];
    all.into_iter()
        .filter_map(|(code, trouble, fix)| Some(Problem::new(code, None, sentence(trouble.as_ref()?), fix)))
}

fn sentence(clause: &str) -> String {
    let mut chars = clause.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).chain(['.']).collect()
}
