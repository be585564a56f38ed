//! What a line of the client's means to a pane.

use std::borrow::Cow;

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::from_cli::Addressed;
use super::{first_value, leading_type};
use crate::json::parse_json;

#[derive(Debug)]
pub enum FromClient<'a> {
    Message,
    Request(ClientRequest<'a>),
    /// An answer to the CLI. It `narrows` if it takes away permissions that a new CLI would have again.
    Answer {
        id: Cow<'a, str>,
        narrows: bool,
    },
    Cancel(Cow<'a, str>),
    /// A blank line, a keep-alive, or not a frame at all.
    Noise,
    /// A frame that may have changed something, for all we know.
    Unknown,
}

#[derive(Debug)]
pub struct ClientRequest<'a> {
    pub id: Cow<'a, str>,
    pub subtype: Cow<'a, str>,
    raw: Option<&'a RawValue>,
}

impl ClientRequest<'_> {
    /// The whole request, unless it was too long or too deep to read.
    pub fn body(&self) -> Option<Value> {
        parse_json(self.raw?.get().as_bytes()).ok()
    }

    /// Whether it is about the messages before it, and so must not overtake them.
    pub fn follows_messages(&self) -> bool {
        matches!(&*self.subtype, "interrupt" | "cancel_async_message" | "end_session")
    }

    pub fn is_interrupt(&self) -> bool {
        self.subtype == "interrupt"
    }

    pub fn is_initialize(&self) -> bool {
        self.subtype == "initialize"
    }

    pub fn is_call(&self) -> bool {
        self.subtype == "mcp_call"
    }

    pub fn changes_servers(&self) -> bool {
        matches!(&*self.subtype, "mcp_set_servers" | "mcp_toggle" | "mcp_reconnect" | "reload_plugins")
    }
}

impl<'a> FromClient<'a> {
    pub fn parse(line: &'a [u8]) -> Self {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            r#type: Cow<'a, str>,
            request_id: Option<Cow<'a, str>>,
            #[serde(borrow)]
            request: Option<&'a RawValue>,
            #[serde(borrow)]
            response: Option<Addressed<'a>>,
        }
        #[derive(Deserialize)]
        struct Subtype<'a> {
            #[serde(borrow)]
            subtype: Cow<'a, str>,
        }

        if is_message(line) {
            return Self::Message;
        }
        let Ok(frame) = serde_json::from_slice::<Envelope>(line) else {
            // The CLI's parser takes more than ours does, such as invalid UTF-8.
            return if leading_type(line).is_some() { Self::glance(line) } else { Self::Noise };
        };
        match (&*frame.r#type, frame.request_id, frame.request, frame.response) {
            ("user", ..) => Self::Message,
            ("control_request", Some(id), raw @ Some(request), _) => {
                match serde_json::from_str(request.get()) {
                    Ok(Subtype { subtype }) => Self::Request(ClientRequest { id, subtype, raw }),
                    Err(_) => Self::Unknown,
                }
            }
            ("control_response", _, _, Some(response)) => Self::answer(response.request_id, line),
            ("control_cancel_request", Some(id), ..) => Self::Cancel(id),
            ("keep_alive", ..) => Self::Noise,
            _ => Self::Unknown,
        }
    }

    /// What can be told from the start of a line, without parsing it.
    pub fn glance(head: &'a [u8]) -> Self {
        let value = |key| first_value(head, key).map(Cow::Borrowed);
        match (value("type").as_deref(), value("request_id"), value("subtype")) {
            (Some("control_request"), Some(id), Some(subtype)) => {
                Self::Request(ClientRequest { id, subtype, raw: None })
            }
            (Some("control_response"), Some(id), _) => Self::answer(id, head),
            (Some("control_request" | "control_response"), ..) => Self::Unknown,
            _ => Self::Message,
        }
    }

    pub fn is_control(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Answer { .. } | Self::Cancel(_))
    }

    fn answer(id: Cow<'a, str>, line: &[u8]) -> Self {
        let has = |word: &str| memmem::find(line, word.as_bytes()).is_some();
        let narrows = has("\"updatedPermissions\"")
            && ["\"removeRules\"", "\"replaceRules\"", "\"removeDirectories\""].into_iter().any(has);
        Self::Answer { id, narrows }
    }
}

/// Whether the line plainly begins as a user message.
pub fn is_message(head: &[u8]) -> bool {
    leading_type(head) == Some(b"user")
}
