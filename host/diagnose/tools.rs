//! Tools that a server has, and the model never gets.

use std::collections::BTreeMap;

use super::{Case, Problem};
use crate::claude::servers::{LONGEST_TOOL_NAME, tool_name, tool_prefix};
use crate::status::ServerStatus;
use crate::text::shorten;

/// How many of one server's dropped tools get a problem each.
const MOST_SHOWN: usize = 20;

/// The tools that the model gets, by both of their names, and a problem for each of the others.
pub fn sort(case: &Case<'_>) -> (Vec<(String, String)>, Vec<Problem>) {
    const SCHEMA: &str = "Have the server correct that tool's `inputSchema`, or update the server.";
    let full = |tool: &str| tool_name(&case.server.name, tool);
    let mut dropped = BTreeMap::new();
    for (tool, why) in &case.log.dropped_tools {
        let why = case.cleaned(why).unwrap_or_else(|| "the CLI rejects it".into());
        dropped.insert(tool, (shorten(why.trim_end_matches('.'), 300), SCHEMA));
    }
    let listed: BTreeMap<_, _> = case.tools.iter().map(|tool| (full(tool), tool)).collect();
    for (tool, is_typed) in case.observations.last().iter().flat_map(|seen| &seen.tools) {
        let found = match listed.get(&full(tool)) {
            Some(twin) if *twin == tool || (case.tools.len() > listed.len() && case.tools.contains(tool)) => {
                continue;
            }
            _ if !is_typed => ("its `inputSchema` lacks \"type\": \"object\" at the root".into(), SCHEMA),
            Some(twin) => (
                format!("to the model, it has the same name as `{}`", case.facts.secrets.clean(twin, 200)),
                "Have the server name its tools with only letters, digits, `-` and `_`.",
            ),
            None => continue,
        };
        dropped.entry(tool).or_insert(found);
    }
    for tool in case.tools.iter().filter(|tool| full(tool).len() > LONGEST_TOOL_NAME) {
        let why = format!(
            "with the server's, its name has {} characters, of at most {LONGEST_TOOL_NAME}",
            full(tool).len()
        );
        dropped.insert(tool, (why, "Give the tool or the server a shorter name."));
    }
    let given =
        case.tools.iter().filter(|tool| !dropped.contains_key(tool)).map(|tool| (tool.clone(), full(tool)));
    let problem = |(tool, (why, fix)): (&&String, &(String, &str))| {
        let tool = case.facts.secrets.clean(tool, 200);
        case.problem("tool_dropped", format!("The model never gets its tool `{tool}`: {why}."), *fix)
    };
    (given.collect(), dropped.iter().take(MOST_SHOWN).map(problem).collect())
}

pub fn cut_off(case: &Case<'_>) -> Option<Problem> {
    Some(case.problem(
        "tool_dropped",
        format!(
            "It lists its tools on more than {} pages, and the model never gets those on the rest.",
            case.log.last_page?
        ),
        "Have the server put more tools on a page, or offer fewer.",
    ))
}

/// For a server that is connected, and has given the CLI none.
pub fn none(case: &Case<'_>) -> Problem {
    match &case.log.list_error {
        Some(error) => case.problem(
            "tool_list_failed",
            format!("It connects, but the agent can't get its tools.{}", case.quote("", Some(error))),
            "Mend what that error names in its answer to `tools/list`, or update the server.",
        ),
        None => case.problem(
            "no_tools",
            "It is connected, but offers no tools.",
            "Check its arguments and credentials. If it has only resources or prompts, put it in the `ignore` setting (`MCPMEND_IGNORE`).",
        ),
    }
}

/// Reported once, for the later of the two.
pub fn shared_prefix(server: &ServerStatus, all: &[ServerStatus]) -> Option<Problem> {
    let prefix = tool_prefix(&server.name);
    let twin = all
        .iter()
        .take_while(|other| other.name != server.name)
        .find(|other| tool_prefix(&other.name) == prefix)?;
    Some(Problem::new(
        "shared_tool_prefix",
        Some(&server.name),
        format!(
            "Its tools and those of \"{}\" are all named `{prefix}…`, so one can hide another.",
            twin.name
        ),
        "Rename one of the two, with only letters, digits, `-` and `_`.",
    ))
}
