//! What `check` has found, as text and as JSON.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use mcpmend::Problem;
use mcpmend::internal::evidence::{Diagnosis, KeptOut, Observation};
use serde::Serialize;
use serde_json::json;

use crate::output::{Output, section};
use crate::report;
use crate::shared::suggestion;

pub struct Findings {
    diagnosis: Diagnosis,
    starts: BTreeMap<String, Start>,
}

/// The phases of a stdio server's last start.
#[derive(Serialize)]
struct Start {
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
    pub fn new(diagnosis: Diagnosis, observations: &[Observation]) -> Self {
        let is_loaded =
            |seen: &&Observation| diagnosis.pane.servers.iter().any(|server| server.name == seen.server);
        let starts = observations
            .iter()
            .filter(is_loaded)
            .map(|seen| (seen.server.clone(), Start::of(seen)))
            .collect();
        Self { diagnosis, starts }
    }

    /// A tool may be named as its server has it, or as the model does.
    pub fn requiring(mut self, required: &[String]) -> Self {
        let names = || self.diagnosis.tools.iter().flat_map(|(own, full)| [&**own, &**full]);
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
        self.diagnosis.problems.extend(absent);
        self
    }

    pub fn and(mut self, problem: Option<Problem>) -> Self {
        self.diagnosis.problems.extend(problem);
        self
    }

    /// `unwatched` is why the stdio servers' own side could not be seen.
    pub fn report(&self, unwatched: Option<anyhow::Error>, output: &Output) -> Result<ExitCode> {
        let Diagnosis { pane, problems, kept_out, looked_in, tools } = &self.diagnosis;
        let unwatched = unwatched.map(|why| format!("{why:#}"));
        let json = json!({
            "servers": pane.servers,
            "safe_profile": pane.safe_profile,
            "problems": problems,
            "kept_out": kept_out,
            "looked_in": Vec::from_iter(looked_in.iter().map(|path| path.display().to_string())),
            "starts": self.starts,
            "tools": Vec::from_iter(tools.iter().map(|(_, full)| full)),
            "unwatched": unwatched,
        });
        let reason = |KeptOut { server, file, by }: &_| format!("{server}, of {file}: by {by}");
        let places = looked_in.iter().filter(|_| pane.servers.is_empty() && kept_out.is_empty());
        output.report(problems.is_empty(), &json, || {
            [
                report::servers(pane, |name| self.starts.get(name).map(Start::in_words)),
                section("Kept out", kept_out.iter().map(reason)),
                section("Looked in", places.map(|path| path.display().to_string())),
                section("Stdio servers were not watched", unwatched.filter(|_| !pane.servers.is_empty())),
                report::problems(problems),
            ]
            .concat()
        })
    }
}
