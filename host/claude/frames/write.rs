//! The lines that a pane writes itself.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::NOTE_ID;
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
        format!("{{\"type\":\"control_request\",\"request_id\":{},\"request\":{request}}}\n", json!(id))
    }
}

/// The line that gives the CLI a prompt. Its type comes first, so that a pane need not parse it.
pub fn user_message(text: &str) -> String {
    let message = format!(r#"{{"role":"user","content":{}}}"#, json!(text));
    format!("{{\"type\":\"user\",\"message\":{message},\"parent_tool_use_id\":null,\"session_id\":\"\"}}\n")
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

/// A note as a message of its own, which starts no turn. A turn that is running takes it in with its next tool result.
/// Each `number` must be new to the conversation.
pub fn note_message(text: &str, number: u64) -> String {
    let id = format!("{NOTE_ID}{:04x}-{:012x}", 0x8000 | number >> 50, number & 0xffff_ffff_ffff);
    let message = json!({
        "type": "user", "message": { "role": "user", "content": text }, "parent_tool_use_id": null, "session_id": "",
        // It is not the user's, and an `@` or a `/` in it must be taken as text.
        "uuid": id, "shouldQuery": false, "isSynthetic": true, "client_composed": true,
    });
    format!("{message}\n")
}

const HEALTH: &str = "agentmux_mcp_health";

impl Notice {
    /// The `system` frame that shows this notice on the client's stream, with its newline.
    pub fn frame(&self) -> String {
        system_frame(HEALTH, self)
    }

    /// AgentMux's interface takes each frame of the usual subtype to be about its own server.
    pub(crate) fn frame_about_another_server(&self) -> String {
        system_frame("mcpmend_health", self)
    }

    pub(crate) fn frame_for_agentmux(&self, episode: &str, step: u32) -> String {
        let mut fields = json!(self);
        (fields["episode"], fields["step"]) = (episode.into(), step.into());
        system_frame(HEALTH, &fields)
    }
}

fn system_frame(subtype: &str, fields: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Frame<'a, T> {
        r#type: &'a str,
        subtype: &'a str,
        provider: &'a str,
        #[serde(flatten)]
        fields: T,
    }
    let frame = Frame { r#type: "system", subtype, provider: "claude", fields };
    serde_json::to_string(&frame).expect("a notice is plain data") + "\n"
}
