//! What the library does to the program that embeds it.

use mcpmend::launch::{Catalog, overlay_mcp_servers};
use serde_json::{Value, json};

#[test]
fn only_the_commands_change_the_order_of_json_keys_and_new_entries_keep_theirs_either_way() {
    let object: Value = serde_json::from_str(r#"{"b":1,"a":2}"#).unwrap();
    assert_eq!(object.to_string().starts_with(r#"{"b""#), cfg!(feature = "cli"));

    let rows =
        ["b", "a"].map(|name| json!({ "name": name, "config": { "command": name }, "all_agents": true }));
    let catalog = Catalog::parse(json!({ "servers": rows }).to_string().as_bytes()).unwrap();
    let text = overlay_mcp_servers(r#"{"mcpServers":{}}"#, &Vec::from_iter(&catalog.servers)).unwrap();
    assert_eq!(text, r#"{"mcpServers":{"b":{"command":"b"},"a":{"command":"a"}}}"#);
}

#[cfg(unix)]
#[tokio::test]
async fn a_swap_says_what_a_supervisor_with_no_policy_file_lacks() {
    use mcpmend::internal::supervisor::control::Peer;

    let (supervisor, folder) = (crate::supervisor::start(|_| {}).await, tempfile::tempdir().unwrap());
    supervisor.serve(&folder.path().join("run")).unwrap();
    let peer = Peer::all(&folder.path().join("run")).unwrap().remove(0);
    assert!(peer.reload_policy(false).await.unwrap_err().to_string().contains("`Options::policy_file`"));
}
