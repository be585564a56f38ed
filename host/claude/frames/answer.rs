//! Answers and `init` frames, read and cut down to what a policy may see.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::claude::Secrets;
use crate::claude::config::prefix::unreadable;
use crate::claude::servers::{ObservedServer, Status, ToolOwners};
use crate::json::texts;
use crate::limits::{MAX_NAME_BYTES, MAX_SERVERS};
use crate::text::shorten;

/// The longest text that a policy is given, in characters.
const LONGEST_TEXT: usize = 600;

/// A `control_response`.
#[derive(Debug)]
pub struct Answer<'a>(Result<Option<&'a RawValue>, String>);

/// What concerns a pane among the CLI's own settings.
pub struct CliSettings {
    env: Box<[(String, String)]>,
    rejected: Box<[String]>,
    has_lists: bool,
    hides_files: bool,
}

impl CliSettings {
    pub fn restricts(&self) -> bool {
        self.has_lists || !self.rejected.is_empty()
    }

    /// Whether they keep the sandbox from reading anything.
    pub fn hides_files(&self) -> bool {
        self.hides_files
    }

    pub fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Whether they turn down this server of `.mcp.json`.
    pub fn rejects(&self, server: &str) -> bool {
        self.rejected.iter().any(|rejected| rejected == server)
    }
}

/// One server in a status answer.
pub struct Reported {
    pub observed: ObservedServer,
    /// Holds secrets.
    pub config: Value,
    /// The fields that are strings, numbers or booleans. Unknown ones are kept, for policies newer than this host.
    plain: Map<String, Value>,
}

impl<'a> Answer<'a> {
    pub fn parse(line: &'a [u8]) -> Self {
        #[derive(Deserialize)]
        struct Frame<'a> {
            #[serde(borrow)]
            response: Response<'a>,
        }
        #[derive(Deserialize)]
        struct Response<'a> {
            subtype: &'a str,
            #[serde(borrow)]
            response: Option<&'a RawValue>,
            #[serde(borrow)]
            error: Option<&'a RawValue>,
        }
        Self(match serde_json::from_slice(line) {
            Ok(Frame { response: Response { subtype: "success", response, .. } }) => Ok(response),
            Ok(Frame { response }) => Err(response.error.and_then(read).unwrap_or_default()),
            Err(_) => Err(String::new()),
        })
    }

    pub fn error(&self) -> Option<&str> {
        self.0.as_ref().err().map(String::as_str)
    }

    /// Whether the CLI said no, as against saying something that can't be read.
    pub fn is_refusal(&self) -> bool {
        self.error().is_some_and(|error| !error.is_empty())
    }

    /// The `response` of a success.
    pub fn body<T: Deserialize<'a>>(&self) -> Option<T> {
        read((*self.0.as_ref().ok()?)?)
    }

    /// The servers, if this answers `mcp_status`.
    pub fn servers(&self) -> Option<Vec<Reported>> {
        #[derive(Deserialize)]
        struct Body<'a> {
            #[serde(borrow, rename = "mcpServers")]
            servers: Vec<&'a RawValue>,
        }
        let servers = self.body::<Body>()?.servers.into_iter();
        Some(servers.filter_map(Reported::parse).take(MAX_SERVERS).collect())
    }

    /// The settings in force, if this answers `get_settings`.
    pub fn settings(&self) -> Option<CliSettings> {
        #[derive(Deserialize)]
        struct Body {
            effective: Effective,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Effective {
            env: Map<String, Value>,
            #[serde(rename = "disabledMcpjsonServers")]
            rejected: Box<[String]>,
            #[serde(rename = "allowedMcpServers")]
            allowed: Option<IgnoredAny>,
            #[serde(rename = "deniedMcpServers")]
            denied: Option<IgnoredAny>,
            sandbox: Value,
            permissions: Value,
        }
        let Effective { env, rejected, allowed, denied, sandbox, permissions } =
            self.body::<Body>()?.effective;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        Some(CliSettings {
            env: env.into_iter().map(|(name, value)| (name, text(value))).collect(),
            rejected,
            has_lists: allowed.or(denied).is_some(),
            hides_files: unreadable(&json!({ "sandbox": sandbox, "permissions": permissions }))
                .next()
                .is_some(),
        })
    }

    /// The CLI's version, if this answers `get_binary_version`.
    pub fn version(&self) -> Option<String> {
        Some(shorten(self.body::<Value>()?["version"].as_str()?, 30))
    }

    /// The outcome alone, for a policy.
    pub fn outline(&self, secrets: &Secrets) -> String {
        match self.error().map(|error| secrets.clean(error, LONGEST_TEXT)) {
            None => json!({ "subtype": "success" }),
            Some(error) => json!({ "subtype": "error", "error": error }),
        }
        .to_string()
    }

    /// A status, for a policy.
    pub fn status(servers: &[Reported], secrets: &Secrets) -> String {
        let servers: Vec<_> = servers.iter().map(|server| server.for_policy(secrets)).collect();
        json!({ "subtype": "success", "response": { "mcpServers": servers } }).to_string()
    }

    /// The same, as far as what was last observed tells. It has no errors, and any server that is no program is `http`.
    pub fn likely_status(servers: &[ObservedServer], is_program: impl Fn(&str) -> bool) -> String {
        let reported = |server: &ObservedServer| Reported::made_up(server.clone(), is_program(&server.name));
        Self::status(&servers.iter().map(reported).collect::<Vec<_>>(), &Secrets::default())
    }
}

impl Reported {
    /// A shim stood in front of its last start. If that has failed, the CLI's error only quotes the shim's words to the
    /// model, so the shim's own `error` takes its place.
    pub fn add_shim(&mut self, error: Option<&str>, phrases: &[String]) {
        self.plain.insert("hasShim".into(), true.into());
        if let Some(error) = error.filter(|_| self.observed.is(Status::Failed)) {
            self.plain.extend([("error".into(), error.into()), ("stderrPhrases".into(), phrases.into())]);
        }
    }

    fn made_up(observed: ObservedServer, is_program: bool) -> Self {
        let words = [("name", &observed.name), ("status", &observed.status), ("source", &observed.source)];
        let plain = words.into_iter().map(|(key, word)| (key.into(), word.as_str().into())).collect();
        Self { observed, config: json!({ "type": if is_program { "stdio" } else { "http" } }), plain }
    }

    /// Reads each field by itself, so that one that can't be read costs only itself.
    fn parse(entry: &RawValue) -> Option<Self> {
        let fields: BTreeMap<String, &RawValue> = read(entry)?;
        let text = |key: &str| fields.get(key).copied().and_then(read::<String>);
        let tools = fields.get("tools").copied().and_then(read::<Vec<IgnoredAny>>);
        let observed = ObservedServer {
            name: text("name").filter(|name| is_usable_name(name))?,
            status: text("status").unwrap_or_default(),
            source: text("source").or_else(|| text("scope")).unwrap_or_default(),
            tools: tools.map_or(0, |tools| tools.len()),
        };
        let config = fields.get("config").copied().and_then(read).unwrap_or_default();
        let plain = fields.into_iter().filter(|(_, value)| !value.get().starts_with(['{', '[', 'n']));
        Some(Self {
            observed,
            config,
            plain: plain.filter_map(|(key, value)| Some((key, read(value)?))).take(16).collect(),
        })
    }

    fn for_policy(&self, secrets: &Secrets) -> Value {
        let mut fields = self.plain.clone();
        for (key, value) in &mut fields {
            // These are the CLI's own words, or what a request has to repeat exactly.
            if let (Value::String(text), false) =
                (value, matches!(key.as_str(), "name" | "status" | "source"))
            {
                *text = secrets.clean(text, LONGEST_TEXT);
            }
        }
        fields.insert(
            "config".into(),
            json!({ "type": self.config["type"].as_str().map(|word| shorten(word, 30)) }),
        );
        fields.insert("toolCount".into(), self.observed.tools.into());
        fields.into()
    }
}

/// A `system/init` frame.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Init {
    pub session_id: String,
    pub cwd: String,
    pub model: String,
    #[serde(rename = "permissionMode")]
    pub permission_mode: String,
    capabilities: Value,
    tools: Vec<Value>,
    mcp_servers: Option<Vec<Value>>,
}

impl Init {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// Whether the CLI marks the frames that a message causes, so that those of a note can be kept from the client.
    pub fn marks_frames(&self) -> bool {
        ["msg_lifecycle_v1", "request_marker_lists_v1"]
            .iter()
            .all(|name| texts(&self.capabilities).any(|it| it == *name))
    }

    pub fn servers(&self) -> Option<Vec<ObservedServer>> {
        let server = |entry: &Value| {
            let text = |key: &str| entry[key].as_str().unwrap_or_default().to_owned();
            let name = Some(text("name")).filter(|name| is_usable_name(name))?;
            Some(ObservedServer { name, status: text("status"), source: text("source"), tools: 0 })
        };
        let mut servers: Vec<_> =
            self.mcp_servers.as_ref()?.iter().filter_map(server).take(MAX_SERVERS).collect();
        let owners = ToolOwners::among(&servers);
        let tools = self.tools.iter().filter_map(Value::as_str);
        tools.flat_map(|tool| owners.of(tool)).for_each(|index| servers[index].tools += 1);
        Some(servers)
    }

    pub fn for_policy(servers: &[ObservedServer]) -> String {
        let entry = |ObservedServer { name, status, source, tools }: &_| json!({ "name": name, "status": status, "source": source, "toolCount": tools });
        let servers: Vec<_> = servers.iter().map(entry).collect();
        json!({ "type": "system", "subtype": "init", "mcp_servers": servers }).to_string()
    }
}

fn is_usable_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

fn read<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}
