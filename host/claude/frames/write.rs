//! The lines that a pane writes itself.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::status::Notice;
use crate::text::place_in;

/// Slash commands that never reach the model, so that a note would be lost with them.
const LOCAL_COMMANDS: [&str; 6] = ["/clear", "/compact", "/context", "/cost", "/model", "/usage"];

/// Every request that a pane can make of its own.
pub enum ControlRequest<'a> {
    Status,
    Reconnect(&'a str),
    /// Replaces the `env` of earlier flag settings.
    FlagEnv(&'a Map<String, Value>),
    Version,
    Settings,
    PermissionRules,
    /// One of the client's, again.
    Replay(&'a Value),
}

impl ControlRequest<'_> {
    pub fn line(&self, id: &str) -> String {
        let request = match self {
            Self::Status => json!({ "subtype": "mcp_status" }),
            Self::Reconnect(server) => json!({ "subtype": "mcp_reconnect", "serverName": server }),
            Self::FlagEnv(env) => json!({ "subtype": "apply_flag_settings", "settings": { "env": env } }),
            Self::Version => json!({ "subtype": "get_binary_version" }),
            Self::Settings => json!({ "subtype": "get_settings" }),
            Self::PermissionRules => json!({ "subtype": "list_permission_rules" }),
            Self::Replay(request) => (*request).clone(),
        };
        format!("{}\n", json!({ "type": "control_request", "request_id": id, "request": request }))
    }
}

/// The line that gives the CLI a prompt.
pub fn user_message(text: &str) -> String {
    let message = json!({ "role": "user", "content": text });
    format!(
        "{}\n",
        json!({ "type": "user", "message": message, "parent_tool_use_id": null, "session_id": "" })
    )
}

/// Puts notes before a user message's content, as text blocks, and leaves its other bytes as they are.
/// After the content they would break a slash command. None if this message can't carry notes.
pub fn splice_notes<'a>(line: &[u8], notes: impl IntoIterator<Item = &'a str>) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct User<'a> {
        #[serde(borrow)]
        message: Message<'a>,
        parent_tool_use_id: Option<String>,
    }
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        content: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Block<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        text: Option<&'a RawValue>,
    }

    let user: User = serde_json::from_slice(line).ok()?;
    let content = user.message.content.get();
    let blocks: String =
        notes.into_iter().map(|note| format!("{},", json!({ "type": "text", "text": note }))).collect();
    let (spliced, last_text) = match content.strip_prefix('[') {
        Some(rest) => {
            let theirs: Vec<Block> = serde_json::from_str(content).ok()?;
            // The API wants tool results first.
            let last = theirs.last().filter(|_| theirs.iter().all(|block| block.r#type != "tool_result"))?;
            (format!("[{blocks}{rest}"), last.text.map_or("", RawValue::get))
        }
        None if content.starts_with('"') && content != "\"\"" => {
            (format!("[{blocks}{{\"type\":\"text\",\"text\":{content}}}]"), content)
        }
        None => return None,
    };
    let first_word = last_text.split(['"', ' ', '\\']).nth(1).unwrap_or_default();
    if user.parent_tool_use_id.is_some() || LOCAL_COMMANDS.contains(&first_word) {
        return None;
    }
    let old = place_in(line, content);
    Some([&line[..old.start], spliced.as_bytes(), &line[old.end..]].concat())
}

impl Notice {
    /// The `system` frame that shows this notice on the client's stream, with its newline.
    pub fn frame(&self) -> String {
        #[derive(Serialize)]
        struct Frame<'a> {
            r#type: &'a str,
            subtype: &'a str,
            provider: &'a str,
            #[serde(flatten)]
            notice: &'a Notice,
        }
        let frame =
            Frame { r#type: "system", subtype: "agentmux_mcp_health", provider: "claude", notice: self };
        format!("{}\n", json!(frame))
    }
}
