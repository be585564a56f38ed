//! The requests that `check` makes as the CLI's client, one at a time, and their answers.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ControlRequest;
use crate::json::parse_json;

const ID: &str = "check";

/// The line that asks for each server's tools.
pub fn tools_request() -> String {
    ControlRequest::Status.line(ID)
}

/// The line that has this server tried again.
pub fn reconnect_request(server: &str) -> String {
    ControlRequest::Reconnect(server).line(ID)
}

/// The names of each server's tools, as far as `line` has them. None unless it answers one of these requests.
pub fn answer_in(line: &[u8]) -> Option<BTreeMap<String, Vec<String>>> {
    fn named(list: &Value) -> impl Iterator<Item = (String, &Value)> {
        list.as_array().into_iter().flatten().filter_map(|item| Some((item["name"].as_str()?.into(), item)))
    }
    let frame = parse_json(line).ok().filter(|frame| frame["response"]["request_id"] == ID)?;
    let servers = named(&frame["response"]["response"]["mcpServers"]);
    Some(
        servers
            .map(|(name, server)| (name, named(&server["tools"]).map(|(name, _)| name).collect()))
            .collect(),
    )
}
