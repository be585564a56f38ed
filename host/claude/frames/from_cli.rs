//! What a line of the CLI's means to a pane.

use std::borrow::Cow;

use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Init, NOTE_ID, first_value, leading_type};

#[derive(Debug, PartialEq)]
pub enum FromCli<'a> {
    /// Nothing that concerns a pane, or nothing readable.
    Other,
    /// An answer to the request with this id, be that ours or the client's.
    Answer(Cow<'a, str>),
    /// The CLI asks the client.
    Request(Cow<'a, str>),
    Cancel(Cow<'a, str>),
    Init(Box<Init>),
    PermissionMode(Cow<'a, str>),
    /// `host_only` frames exist only because somebody set the variable that asks for them.
    State {
        idle: bool,
        host_only: bool,
        session: Option<Cow<'a, str>>,
    },
    BackgroundTasks {
        any: bool,
    },
    /// The model spoke, perhaps to call MCP tools.
    Assistant(Vec<ToolCall<'a>>),
    /// Tool results, or an echo of the client's message.
    User,
    Result {
        is_error: bool,
    },
    /// The progress of a note that a pane has sent as a message, or the empty turn that follows if the note came too late.
    AboutNote,
}

/// The tool that moves the CLI's process, and with it the project, to another folder.
const ENTER_WORKTREE: &str = "EnterWorktree";

/// The most calls that are read from one line.
const MOST_CALLS: usize = 256;

/// A call of a tool, be it a server's or the CLI's own.
#[derive(Debug, PartialEq)]
pub struct ToolCall<'a> {
    pub id: &'a str,
    pub tool: &'a str,
}

impl ToolCall<'_> {
    pub fn is_mcp_call(&self) -> bool {
        self.tool.starts_with("mcp__")
    }

    pub fn moves_the_cli(&self) -> bool {
        self.tool == ENTER_WORKTREE
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(default, borrow)]
    subtype: Cow<'a, str>,
    request_id: Option<Cow<'a, str>>,
    #[serde(borrow)]
    response: Option<Addressed<'a>>,
    #[serde(default)]
    is_error: bool,
}

/// Which messages a frame is about.
#[derive(Deserialize)]
struct Marked {
    command_uuid: Option<String>,
    #[serde(default)]
    user_message_uuids: Vec<String>,
    #[serde(default)]
    num_turns: u64,
}

#[derive(Deserialize)]
pub(super) struct Addressed<'a> {
    #[serde(borrow)]
    pub request_id: Cow<'a, str>,
}

#[derive(Deserialize)]
struct System<'a> {
    state: Option<Cow<'a, str>>,
    #[serde(default)]
    sdk_host_only: bool,
    session_id: Option<Cow<'a, str>>,
    #[serde(rename = "permissionMode")]
    permission_mode: Option<Cow<'a, str>>,
    #[serde(default)]
    tasks: Vec<IgnoredAny>,
}

impl<'a> FromCli<'a> {
    pub fn parse(line: &'a [u8]) -> Self {
        if is_bulk(line) {
            return Self::glance(line);
        }
        let Ok(frame) = serde_json::from_slice::<Envelope>(line) else { return Self::Other };
        match (&*frame.r#type, frame.request_id, frame.response) {
            ("control_response", _, Some(response)) => Self::Answer(response.request_id),
            ("control_request", Some(id), _) => Self::Request(id),
            ("control_cancel_request", Some(id), _) => Self::Cancel(id),
            ("command_lifecycle" | "result", ..) if is_about_note(line) => Self::AboutNote,
            ("system", ..) if frame.subtype == "init" && is_about_note(line) => Self::AboutNote,
            ("system", ..) => Self::system(&frame.subtype, line).unwrap_or(Self::Other),
            ("assistant", ..) => Self::Assistant(tool_calls(line)),
            ("user", ..) => Self::User,
            ("result", ..) => Self::Result { is_error: frame.is_error },
            _ => Self::Other,
        }
    }

    /// What can be told from the start of a line, without parsing it.
    pub fn glance(head: &'a [u8]) -> Self {
        let id = || first_value(head, "request_id").map(Cow::Borrowed);
        match leading_type(head) {
            Some(b"assistant") => Self::Assistant(tool_calls(head)),
            Some(b"user") => Self::User,
            Some(b"control_response") => id().map_or(Self::Other, Self::Answer),
            Some(b"control_request") => id().map_or(Self::Other, Self::Request),
            _ => Self::Other,
        }
    }

    fn system(subtype: &str, line: &'a [u8]) -> Option<Self> {
        let fields = || serde_json::from_slice::<System>(line).ok();
        match subtype {
            "init" => Init::parse(line).map(|init| Self::Init(init.into())),
            "status" => fields()?.permission_mode.map(Self::PermissionMode),
            "background_tasks_changed" => Some(Self::BackgroundTasks { any: !fields()?.tasks.is_empty() }),
            "session_state_changed" => {
                let System { state, sdk_host_only, session_id, .. } = fields()?;
                Some(Self::State { idle: state? == "idle", host_only: sdk_host_only, session: session_id })
            }
            _ => None,
        }
    }
}

/// Whether a frame is only about notes that a pane has sent. A turn in which the model has run belongs to the client, even if
/// a note has joined it.
fn is_about_note(line: &[u8]) -> bool {
    let marked =
        memmem::find(line, NOTE_ID.as_bytes()).and_then(|_| serde_json::from_slice::<Marked>(line).ok());
    marked.is_some_and(|Marked { command_uuid, user_message_uuids, num_turns }| {
        let mut ids = command_uuid.iter().chain(&user_message_uuids).peekable();
        num_turns == 0 && ids.peek().is_some() && ids.all(|id| id.starts_with(NOTE_ID))
    })
}

/// Most lines are deltas, which say nothing to a pane.
pub fn is_delta(line: &[u8]) -> bool {
    line.starts_with(br#"{"type":"stream_event""#)
}

/// Whether the rest of a line that starts like this has nothing to tell. A failed call's result has its id last.
pub fn may_stream(head: &[u8]) -> bool {
    let start = &head[..head.len().min(256)];
    is_bulk(head) && memmem::find(start, br#"{"type":"tool_result","content":"#).is_none()
}

/// Whether the line is conversation, which is never taken out.
fn is_bulk(line: &[u8]) -> bool {
    matches!(leading_type(line), Some(b"stream_event" | b"assistant" | b"user"))
}

/// The Messages API begins a call with `{"type":"tool_use","id":"…","name":"…"`, so it is found with no parsing, even in the start
/// of a long line. A line that only quotes such a block has its quotes escaped.
fn tool_calls(line: &[u8]) -> Vec<ToolCall<'_>> {
    let mut calls = Vec::new();
    for at in memmem::find_iter(line, br#""type":"tool_use""#).take(MOST_CALLS) {
        // What follows the next brace is the call's input, which may have such keys too.
        let block =
            line[at..line.len().min(at + 1024)].split(|byte| b"{}".contains(byte)).next().unwrap_or_default();
        match first_value(block, "id").zip(first_value(block, "name")) {
            Some((id, tool)) => calls.push(ToolCall { id, tool }),
            None => return parsed_tool_calls(line).unwrap_or(calls),
        }
    }
    calls
}

/// For a gateway that writes the keys of a block in another order.
fn parsed_tool_calls(line: &[u8]) -> Option<Vec<ToolCall<'_>>> {
    #[derive(Deserialize)]
    struct Assistant<'a> {
        #[serde(borrow)]
        message: Message<'a>,
    }
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        content: Vec<Block<'a>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Block<'a> {
        r#type: &'a str,
        id: &'a str,
        name: &'a str,
    }

    let blocks = serde_json::from_slice::<Assistant>(line).ok()?.message.content.into_iter();
    let calls = blocks.filter(|block| block.r#type == "tool_use").take(MOST_CALLS);
    Some(calls.map(|block| ToolCall { id: block.id, tool: block.name }).collect())
}

/// How a call has ended.
pub enum CallResult {
    Worked,
    Failed {
        /// The JSON with which a policy is told of the failure.
        frame: String,
        /// The CLI says that the call has not reached the server.
        is_unreached: bool,
    },
    /// The line is too long to be read whole, or another call in it has failed.
    Unclear,
}

impl CallResult {
    /// None unless this `user` line holds the result of the call `id` to `server`.
    pub fn of(line: &[u8], id: &str, server: &str) -> Option<Self> {
        memmem::find(line, format!("\"{id}\"").as_bytes()).map(|_| {
            if !line.ends_with(b"\n") {
                Self::Unclear
            } else if memmem::find(line, b"\"is_error\":true").is_some() {
                failed_call(line, id, server).unwrap_or(Self::Unclear)
            } else {
                Self::Worked
            }
        })
    }
}

fn failed_call(line: &[u8], id: &str, server: &str) -> Option<CallResult> {
    #[derive(Deserialize)]
    struct User {
        message: Message,
        #[serde(default)]
        tool_result_meta: Vec<Meta>,
    }
    #[derive(Deserialize)]
    struct Message {
        content: Vec<Block>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Block {
        tool_use_id: String,
        is_error: bool,
        content: serde_json::Value,
    }
    #[derive(Deserialize)]
    struct Meta {
        id: String,
        mcp_error_source: Option<String>,
    }

    let user: User = serde_json::from_slice(line).ok()?;
    let block = user.message.content.iter().find(|block| block.is_error && block.tool_use_id == id)?;
    let mut frame = json!({ "type": "user", "server": server });
    if let Some(meta) = user.tool_result_meta.into_iter().find(|meta| meta.id == id) {
        frame["mcp_error_source"] = meta.mcp_error_source.unwrap_or_default().into();
    }
    if block.content == format!("MCP server \"{server}\" is not connected") {
        frame["text"] = block.content.clone();
    }
    let is_unreached = frame["mcp_error_source"] == "downstream_unreachable";
    Some(CallResult::Failed { frame: frame.to_string(), is_unreached })
}
