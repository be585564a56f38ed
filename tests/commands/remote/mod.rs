//! A shim for a server at a URL, in front of a scripted one.

mod convert;
mod ledger;
mod network;
mod outages;
mod transport;

use serde_json::json;

use crate::rig::Project;
use crate::rig::mcp::Mcp;
use crate::rig::web::Web;

const TOKEN: &str = "a-secret-of-the-tests";

/// A shim that sends the token, and whose session has had a call.
fn connected(project: &mut Project) -> (Web, Mcp) {
    let web = Web::start();
    let command = project.set("DB_TOKEN", TOKEN).bridge_to(&web.port.url()).args(["--bearer-env=DB_TOKEN"]);
    let mut shim = Mcp::start(&command).connected();
    assert!(shim.can_call());
    (web, shim)
}

/// Returns the call's id.
fn send_call(shim: &mut Mcp, arguments: serde_json::Value) -> u64 {
    shim.send("tools/call", json!({ "name": "echo", "arguments": arguments }))
}
