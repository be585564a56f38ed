//! An edit of `.mcp.json` changes exactly the entries that it is given, and a second one changes nothing.

#![no_main]

use mcpmend::internal::config::McpJson;
use mcpmend::launch::{Catalog, Row, overlay_mcp_servers};
use serde_json::{Value, json};

fn parse(text: &str) -> Value {
    serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text)).unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (Catalog::parse(bytes), McpJson::parse(bytes).map(|file| file.dropped()));
    let Ok(text) = str::from_utf8(bytes) else { return };
    let rows = ["a", "n\"ew"].map(|name| Row::for_all(name, json!({ "command": "x", "args": ["\n"] })));
    let Ok(edited) = overlay_mcp_servers(text, &rows.each_ref()) else { return };

    let mut expected = parse(text);
    rows.iter().for_each(|row| expected["mcpServers"][&row.name] = row.config.clone());
    assert_eq!(parse(&edited).to_string(), expected.to_string());
    assert_eq!(overlay_mcp_servers(&edited, &rows.each_ref()).unwrap(), edited);
});
