//! A client's requests, by what they do to a server.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::json::texts;

pub const PROTOCOL: &str = "io.modelcontextprotocol/protocolVersion";
const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// The *envelope*: the members of `_meta` in which every request of the new era describes its client.
const ENVELOPE: [&str; 3] = [PROTOCOL, CLIENT, CAPABILITIES];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Initialize,
    Discover,
    List(List),
    Ping,
    SetLevel,
    Subscribe,
    Unsubscribe,
    /// `subscriptions/listen`, which is answered only when the subscription ends.
    Listen,
    ToolCall,
    /// Any other request. It is treated as a call, as it may have an effect.
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Kind {
    pub fn of(method: &str) -> Self {
        match method {
            "tools/call" => Self::ToolCall,
            "initialize" => Self::Initialize,
            "server/discover" => Self::Discover,
            "tools/list" => Self::List(List::Tools),
            "prompts/list" => Self::List(List::Prompts),
            "resources/list" => Self::List(List::Resources),
            "resources/templates/list" => Self::List(List::Templates),
            "ping" => Self::Ping,
            "logging/setLevel" => Self::SetLevel,
            "resources/subscribe" => Self::Subscribe,
            "resources/unsubscribe" => Self::Unsubscribe,
            "subscriptions/listen" => Self::Listen,
            _ => Self::Call,
        }
    }

    /// Whether it is a *call*: a request that could do harm if it were sent twice.
    pub fn is_call(self) -> bool {
        matches!(self, Self::ToolCall | Self::Call)
    }

    pub fn is_handshake(self) -> bool {
        matches!(self, Self::Initialize | Self::Discover)
    }
}

impl List {
    /// The member of a result that has the items.
    pub fn member(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    /// The list's name in a `list_changed` notification, and in a subscription to those.
    pub fn topic(self) -> &'static str {
        if self == Self::Templates { Self::Resources } else { self }.member()
    }
}

#[derive(Clone)]
pub struct Request {
    pub id: Value,
    pub kind: Kind,
    /// The line as the client wrote it. It is emptied when a call is sent, so that the call can't be sent again.
    pub line: Vec<u8>,
    /// The client wants a task back, in place of a result.
    pub wants_task: bool,
}

/// The parameters that a shim needs. A call's arguments are left out, as they may be large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    #[serde(rename = "_meta")]
    meta: Value,
    protocol_version: Option<String>,
    client_info: Value,
    capabilities: Value,
    /// The tool's name, in a tool call.
    pub name: Option<String>,
    task: Option<IgnoredAny>,
    pub cursor: Option<String>,
    pub uri: Option<String>,
    /// What a `subscriptions/listen` asks for.
    pub notifications: Value,
}

impl Request {
    pub fn new(id: Value, kind: Kind, line: Vec<u8>) -> Self {
        let mut request = Self { id, kind, line, wants_task: false };
        // Searching for the word first spares most calls a second parse.
        request.wants_task = kind == Kind::ToolCall
            && memchr::memmem::find(&request.line, b"\"task\"").is_some()
            && request.params().task.is_some();
        request
    }

    pub fn params(&self) -> Params {
        #[derive(Deserialize)]
        struct Line {
            params: Params,
        }
        serde_json::from_slice::<Line>(&self.line).map(|line| line.params).unwrap_or_default()
    }

    /// One argument of a tool call.
    pub fn argument(&self, name: &str) -> Option<Value> {
        memchr::memmem::find(&self.line, name.as_bytes())?;
        let mut line: Value = serde_json::from_slice(&self.line).ok()?;
        line.get_mut("params")?.get_mut("arguments")?.get_mut(name).map(Value::take)
    }
}

impl Params {
    /// The version of the protocol. Only `initialize` and the requests of the new era name one.
    pub fn protocol(&self) -> Option<&str> {
        self.meta[PROTOCOL].as_str().or(self.protocol_version.as_deref())
    }

    /// What the client calls itself. Only `initialize` and the requests of the new era say that.
    pub fn client_name(&self) -> Option<&str> {
        self.meta[CLIENT]["name"].as_str().or(self.client_info["name"].as_str())
    }

    /// A value that the client has put into the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<&Value> {
        self.meta.get(key)
    }

    /// What the client can do, as it says in the same requests.
    pub fn capabilities(&self) -> &Value {
        self.meta.get(CAPABILITIES).unwrap_or(&self.capabilities)
    }

    /// The resources that a `subscriptions/listen` is for.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        texts(&self.notifications["resourceSubscriptions"])
    }

    pub fn progress_token(&self) -> Option<&Value> {
        self.meta.get("progressToken")
    }

    /// The members of `_meta` that describe the client. None unless the request is of the new era.
    pub fn envelope(&self) -> Option<Map<String, Value>> {
        let member = |key: &str| Some((key.into(), self.meta.get(key)?.clone()));
        self.meta.get(PROTOCOL).map(|_| ENVELOPE.into_iter().filter_map(member).collect())
    }
}
