//! What `check` has found, as text and as JSON.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use mcpmend::Problem;
use mcpmend::internal::evidence::{Diagnosis, KeptOut, Observation};
use mcpmend::internal::text::shorten;
use mcpmend::status::ServerStatus;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::output::{GOOD, Output, STRONG, count, paint, section};
use crate::report;
use crate::shared::suggestion;
use crate::state::State;

/// Those about one agent.
#[derive(Default, Serialize)]
pub struct Findings {
    pub agent: &'static str,
    #[serde(skip)]
    pub title: &'static str,
    pub servers: Vec<ServerStatus>,
    /// For each server, its state and what has happened to it.
    #[serde(skip)]
    pub rows: BTreeMap<String, (State, String)>,
    pub safe_profile: bool,
    pub problems: Vec<Problem>,
    pub kept_out: Vec<KeptOut>,
    pub not_tried: Vec<NotTried>,
    pub looked_in: Vec<String>,
    pub starts: BTreeMap<String, Start>,
    /// Each as its server names it, and as the model knows it.
    #[serde(serialize_with = "full_names")]
    pub tools: Vec<(String, String)>,
    /// Why the stdio servers' own side could not be seen.
    pub unwatched: Option<String>,
    #[serde(skip)]
    pub remark: Option<String>,
}

#[derive(Serialize)]
pub struct NotTried {
    pub server: String,
    pub reason: String,
}

fn full_names<S: Serializer>(tools: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tools.iter().map(|(_, full)| full))
}

/// The phases of a stdio server's last start.
#[derive(Serialize)]
pub struct Start {
    handshake_ms: Option<u64>,
    tools_ms: Option<u64>,
    exit_code: Option<i32>,
    signal: Option<i32>,
}

impl Start {
    fn of(seen: &Observation) -> Self {
        Self {
            handshake_ms: seen.handshake_ms,
            tools_ms: seen.tools_ms.map(|ms| ms.saturating_sub(seen.handshake_ms.unwrap_or(0))),
            exit_code: seen.exit.and_then(|exit| exit.code),
            signal: seen.exit.and_then(|exit| exit.signal),
        }
    }

    fn in_words(&self) -> String {
        let phase = |(name, ms): (&str, Option<u64>)| Some(format!("{name} {:.1} s", ms? as f64 / 1000.0));
        let phases = [("handshake", self.handshake_ms), ("tools", self.tools_ms)];
        phases.into_iter().filter_map(phase).collect::<Vec<_>>().join(", ")
    }
}

impl Findings {
    pub fn for_claude_code() -> Self {
        Self { agent: "claude", title: "Claude Code", ..Self::default() }
    }

    pub fn of_claude_code(diagnosis: Diagnosis, observations: &[Observation]) -> Self {
        let Diagnosis { pane, problems, kept_out, looked_in, tools } = diagnosis;
        let is_loaded = |seen: &&Observation| pane.servers.iter().any(|server| server.name == seen.server);
        let row = |server: &ServerStatus| {
            (server.name.clone(), (State::of(server, &pane), report::story(&pane, server)))
        };
        Self {
            rows: pane.servers.iter().map(row).collect(),
            starts: observations
                .iter()
                .filter(is_loaded)
                .map(|seen| (seen.server.clone(), Start::of(seen)))
                .collect(),
            looked_in: looked_in.iter().map(|path| path.display().to_string()).collect(),
            safe_profile: pane.safe_profile,
            servers: pane.servers,
            problems,
            kept_out,
            tools,
            ..Self::for_claude_code()
        }
    }

    /// For another agent's server, which has listed these `tools`.
    pub fn add_server(&mut self, server: ServerStatus, observations: &[Observation], tools: Vec<String>) {
        let (name, state) = (&server.name, if server.is_down() { State::Down } else { State::Connected });
        self.rows
            .insert(name.clone(), (state, shorten(server.last_error.as_deref().unwrap_or_default(), 80)));
        self.starts.extend(observations.last().map(|seen| (name.clone(), Start::of(seen))));
        self.tools.extend(
            tools
                .into_iter()
                .filter(|_| !server.is_down())
                .map(|tool| (tool.clone(), format!("mcp__{name}__{tool}"))),
        );
        self.servers.push(server);
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
            && self.problems.is_empty()
            && self.kept_out.is_empty()
            && self.not_tried.is_empty()
    }

    /// For another agent's servers. Claude Code's diagnosis knows which are required.
    pub fn require_servers(&mut self, required: &[String]) {
        let absent = required.iter().filter(|name| !self.rows.contains_key(*name)).map(|name| {
            let message = format!("It is required, but was not started for {}.", self.title);
            Problem::new(
                "required_absent",
                Some(name),
                message,
                "Mend what keeps it out, or correct the name.",
            )
        });
        self.problems.extend(absent);
    }

    /// A tool may be named as its server has it, or as the model does.
    pub fn require_tools(&mut self, required: &[String]) {
        let names = || self.tools.iter().flat_map(|(own, full)| [&**own, &**full]);
        let absent = |tool: &String| {
            let help = suggestion(tool.rsplit("__").next().unwrap_or(tool), names())
                .map_or_else(String::new, |guess| format!("; {guess}"));
            let end = if help.is_empty() { "." } else { "" };
            Problem::new(
                "required_tool_absent",
                None,
                format!("The tool `{tool}` is required, but the model gets none of that name{help}{end}"),
                "Mend its server, lift a rule that denies it, or correct the name. `mcpmend check --json` lists the tools.",
            )
        };
        let absent: Vec<_> =
            required.iter().filter(|tool| names().all(|name| name != *tool)).map(absent).collect();
        self.problems.extend(absent);
    }

    /// All but the problems.
    fn overview(&self) -> String {
        let row = |server: &ServerStatus| {
            let (state, story) = &self.rows[&server.name];
            let times = self.starts.get(&server.name).filter(|_| story.is_empty()).map(Start::in_words);
            (*state, times.unwrap_or_else(|| story.clone()))
        };
        let servers = match &self.servers[..] {
            [] if self.not_tried.is_empty() && self.problems.is_empty() => {
                format!("{} has no MCP servers here.\n", self.title)
            }
            [] => "No server was started.\n".into(),
            servers => report::servers(servers, row),
        };
        let reason = |KeptOut { server, file, by }: &_| format!("{server}, of {file}: by {by}");
        let places = self
            .looked_in
            .iter()
            .filter(|_| self.servers.is_empty() && self.kept_out.is_empty() && self.not_tried.is_empty());
        [
            servers,
            if self.safe_profile { "\nClaude Code was restarted without its shell prefix.\n" } else { "" }
                .into(),
            section("Worth knowing", self.remark.clone().filter(|_| !self.servers.is_empty())),
            section("Kept out", self.kept_out.iter().map(reason)),
            section(
                "Not tried",
                self.not_tried.iter().map(|NotTried { server, reason }| format!("{server}: {reason}")),
            ),
            section("Looked in", places.cloned()),
            section(
                "Stdio servers were not watched",
                self.unwatched.clone().filter(|_| !self.servers.is_empty()),
            ),
        ]
        .concat()
    }
}

/// There is at least one agent. `own` is a problem of mcpmend's own.
pub fn report(all: &[Findings], own: Option<Problem>, output: &Output) -> Result<ExitCode> {
    let agents = serde_json::to_value(all)?;
    let each = |key: &'static str| agents.as_array().into_iter().flatten().map(move |agent| &agent[key]);
    let mut json =
        json!({ "safe_profile": all[0].safe_profile, "unwatched": all[0].unwatched, "agents": agents });
    for key in ["servers", "problems", "kept_out", "not_tried", "looked_in", "tools"] {
        let own = own.iter().filter(|_| key == "problems").map(|problem| json!(problem));
        json[key] = each(key).filter_map(Value::as_array).flatten().cloned().chain(own).collect();
    }
    json["starts"] = each("starts")
        .rev()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, start)| (name, start.clone()))
        .collect();

    let is_well = own.is_none() && all.iter().all(|findings| findings.problems.is_empty());
    output.report(is_well, &json, || {
        let part = |findings: &Findings| {
            let is_only_claude = all.len() == 1 && findings.agent == "claude";
            let title = if is_only_claude { String::new() } else { paint(STRONG, findings.title) + "\n" };
            let problems = if findings.problems.is_empty() {
                String::new()
            } else {
                report::problems(&findings.problems)
            };
            title + &findings.overview() + &problems
        };
        let end = match (own.as_slice(), all.iter().map(|findings| findings.not_tried.len()).sum::<usize>()) {
            ([], _) if !is_well => String::new(),
            ([], untried @ 1..) => format!(
                "\n{}, but did not try {}.\n",
                paint(GOOD, "Found no problem"),
                count(untried, "server")
            ),
            (own, _) => report::problems(own),
        };
        Vec::from_iter(all.iter().map(part)).join("\n") + &end
    })
}
