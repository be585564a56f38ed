//! An agent's entry for a server at a URL, and the stdio entry that reaches the same server through a shim.
//!
//! In most, the URL and the headers move into the entry's variables as they are written, so the agent still fills in its own.

use anyhow::{Result, anyhow, bail};
use mcpmend::internal::http::{Endpoint, NETWORK_VARIABLES, Rules};
use serde_json::{Map, Value, json};

use super::{Adapter, Place, Server, Source, Unstarted, gemini};
use crate::address::{Address, not_set};

const URL_VARIABLE: &str = "MCP_URL";

/// Followed by a number.
const HEADER_VARIABLE: &str = "MCP_HEADER_";

/// The keys, of any agent's, that say how a server is reached. All others stay as they are.
pub const TRANSPORT_KEYS: [&str; 13] = [
    "type",
    "url",
    "httpUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "command",
    "args",
    "cwd",
    "env",
    "environment",
    "env_vars",
];

/// How one agent writes such entries.
pub struct Form {
    /// Whether `wrap` converts them. That takes a test with the real agent.
    pub converts: bool,
    /// How the agent picks a proxy and checks certificates.
    pub rules: Rules,
    /// The keys that may have the URL. The first is written when a server is handed back.
    pub url_keys: &'static [&'static str],
    pub headers_key: &'static str,
    pub env_key: &'static str,
    /// The `type` of a remote entry and of a stdio one, if the agent wants one.
    pub types: Option<[&'static str; 2]>,
    /// Whether the URL and the headers stay where they are, and the shim reads them there. opencode merges entries key by key,
    /// so a project's own program of the same name would get this one's variables.
    pub keeps_address: bool,
    /// Whether a header can come from a variable by name. The agent then passes on only those in `env_vars`.
    pub names_variables: bool,
    /// The other keys that mean the same for a stdio server.
    pub neutral_keys: &'static [&'static str],
    /// Why a shim might not get the URL and the headers that the agent would use for this entry.
    pub obstacle: fn(&Place, &Value) -> Option<&'static str>,
    /// The files of projects elsewhere that the agent is known to lay over the user's.
    pub other_projects: fn(&Place) -> Vec<Source>,
}

/// For an agent of which no more is known.
pub static USUAL_FORM: Form = Form {
    converts: false,
    rules: Rules::Usual,
    url_keys: &["url"],
    headers_key: "headers",
    env_key: "env",
    types: Some(["http", "stdio"]),
    keeps_address: false,
    names_variables: false,
    neutral_keys: &["description", "version", "gallery", "envFile"],
    obstacle: |_, _| None,
    other_projects: |_| Vec::new(),
};

impl Form {
    /// The members that take the place of a remote entry's [`TRANSPORT_KEYS`], or why a shim can't do what the entry asks for.
    pub fn converted(&self, name: &str, entry: &Value, program: &str) -> Result<Map<String, Value>, String> {
        self.check_keys(entry)?;
        let with_variables = self.with_variables(name, entry, program)?;
        let command = json!([program, "shim", format!("--name={name}"), "--url-of=opencode"]);
        let own = [("type".into(), json!("local")), ("command".into(), command)];
        Ok(if self.keeps_address {
            own.into_iter().chain(self.address_of(entry)).collect()
        } else {
            with_variables
        })
    }

    fn address_of(&self, entry: &Value) -> impl Iterator<Item = (String, Value)> {
        [self.url_keys[0], self.headers_key]
            .into_iter()
            .filter_map(|key| Some((key.into(), entry.get(key)?.clone())))
    }

    /// The members of a stdio entry that has the URL and the headers in its variables.
    fn with_variables(&self, name: &str, entry: &Value, program: &str) -> Result<Map<String, Value>, String> {
        let odd = || "its agent can't read its URL or its headers".to_owned();
        let url = self
            .url_keys
            .iter()
            .find_map(|key| entry.get(key))
            .filter(|url| url.is_string())
            .ok_or_else(odd)?;
        let pairs = |key| match &entry[key] {
            Value::Null => Ok(Vec::new()),
            table => {
                let all = table.as_object().ok_or_else(odd)?.iter();
                all.map(|(name, value)| Ok((name, value.as_str().ok_or_else(odd)?)))
                    .collect::<Result<_, String>>()
            }
        };
        let mut args = vec!["shim".into(), format!("--name={name}"), format!("--url-env={URL_VARIABLE}")];
        let (mut env, mut named) = (Map::from_iter([(URL_VARIABLE.into(), url.clone())]), Vec::new());
        for (number, (header, value)) in (1..).zip(pairs(self.headers_key)?) {
            args.push(format!("--header-env={header}={HEADER_VARIABLE}{number}"));
            env.insert(format!("{HEADER_VARIABLE}{number}"), value.into());
        }
        for (header, variable) in pairs("env_http_headers")? {
            args.push(format!("--header-env={header}={variable}"));
            named.push(variable);
        }
        if let Some(variable) = entry.get("bearer_token_env_var") {
            named.push(variable.as_str().ok_or_else(odd)?);
            args.push(format!("--bearer-env={}", named[named.len() - 1]));
        }
        named.extend(NETWORK_VARIABLES.into_iter().filter(|_| self.names_variables));
        let members = [
            ("type", self.types.map(|[_, stdio]| json!(stdio))),
            ("command", Some(json!(program))),
            ("args", Some(json!(args))),
            (self.env_key, Some(env.into())),
            ("env_vars", (!named.is_empty()).then(|| json!(named))),
        ];
        Ok(members.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }

    /// A key that is not known may be for a sign-in, a helper or another transport.
    fn check_keys(&self, entry: &Value) -> Result<(), String> {
        let from_variables = self.names_variables.then_some(["env_http_headers", "bearer_token_env_var"]);
        let known = [
            self.url_keys,
            self.neutral_keys,
            &["type", self.headers_key],
            from_variables.as_ref().map_or(&[], |it| it),
        ]
        .concat();
        let is_http = |kind: &Value| {
            ["http", "remote", "streamable-http", "streamableHttp"].iter().any(|it| kind == it)
        };
        let is_unknown = |(key, value): &(&String, &Value)| {
            !(known.contains(&key.as_str()) || (*key == "oauth" && **value == false))
        };
        match entry.as_object().into_iter().flatten().find(is_unknown) {
            _ if entry.get("type").is_some_and(|kind| !is_http(kind)) => {
                Err("its `type` is not Streamable HTTP".into())
            }
            Some((key, _)) => Err(format!("only its agent can act on its `{key}`")),
            None => Ok(()),
        }
    }

    /// The members that take the place of a converted entry's [`TRANSPORT_KEYS`]. None if the agent has no way to say the same.
    pub fn handed_back(&self, entry: &Value) -> Option<Map<String, Value>> {
        let (address, env) = (address_in(entry).filter(|it| it.header_file.is_none())?, &entry[self.env_key]);
        if address.url_of.is_some() {
            return Some(
                [("type".into(), json!("remote"))].into_iter().chain(self.address_of(entry)).collect(),
            );
        }
        let url =
            address.url.clone().map(Value::from).or_else(|| env.get(address.url_env.as_ref()?).cloned())?;
        let (mut written, mut named) = (Map::new(), Map::new());
        for (header, variable) in address.header_variables().ok()? {
            match env.get(variable) {
                Some(value) => written.insert(header.into(), value.clone()),
                None => named.insert(header.into(), variable.into()),
            };
        }
        let mut bearer = address.bearer_env.clone();
        if let Some(token) = bearer.as_ref().and_then(|variable| env[variable].as_str()) {
            written.insert("Authorization".into(), format!("Bearer {token}").into());
            bearer = None;
        }
        if (!named.is_empty() || bearer.is_some()) && !self.names_variables {
            return None;
        }
        let table = |table: Map<_, _>| (!table.is_empty()).then(|| table.into());
        let members = [
            ("type", self.types.map(|[remote, _]| json!(remote))),
            (self.url_keys[0], Some(url)),
            (self.headers_key, table(written)),
            ("env_http_headers", table(named)),
            ("bearer_token_env_var", bearer.map(Value::from)),
        ];
        Some(members.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }
}

/// None unless the entry runs a shim for a server at a URL.
pub fn address_in(entry: &Value) -> Option<Address> {
    let words = super::server::words_of(entry);
    Address::in_arguments(words.split_first().filter(|(program, _)| program.ends_with("mcpmend"))?.1)
}

/// The entry, with these `members` in place of its [`TRANSPORT_KEYS`].
pub fn with_transport(entry: &Value, members: Map<String, Value>) -> Value {
    let others =
        entry.as_object().into_iter().flatten().filter(|(key, _)| !TRANSPORT_KEYS.contains(&key.as_str()));
    others.map(|(key, value)| (key.clone(), value.clone())).chain(members).collect()
}

impl Adapter {
    /// The URL and the headers that a shim has for this server, or would have if its entry were converted.
    /// The inner error says why only the agent can reach it.
    pub fn endpoint_of(&self, place: &Place, server: &Server) -> Result<Result<Endpoint, String>> {
        let (form, mut entry) = (self.remote, server.entry.clone());
        if server.is_remote() || address_in(&entry).is_some_and(|address| address.url_of.is_some()) {
            let known = if server.is_remote() { form.check_keys(&entry) } else { Ok(()) };
            match known.and_then(|()| form.with_variables(&server.name, &entry, "mcpmend")) {
                Ok(members) => entry = with_transport(&entry, members),
                Err(why) => return Ok(Err(why)),
            }
        }
        let start = match (self.start)(place, &Server { entry, ..server.clone() }) {
            Ok(start) => start,
            Err(Unstarted::OutOfReach(why)) => return Ok(Err(why.into())),
            Err(Unstarted::Flawed(message, _)) => bail!("{}", message.trim_end_matches('.')),
        };
        // A converted entry goes on as its agent would, which takes such a variable for empty.
        if let Some(variable) = start.unset.first().filter(|_| server.is_remote()) {
            bail!(not_set(variable));
        }
        let address = Address::in_arguments(&start.words[1..])
            .ok_or_else(|| anyhow!("its shim's options can't be read; see `mcpmend shim --help`"))?;
        let given = |name: &str| start.env.get(name).or(start.inherited.get(name)).cloned();
        let agent = if form.rules == Rules::Gemini { &gemini::with_own_network(place, &[]) } else { place };
        address.endpoint(form.rules, &|name| given(name).or_else(|| agent.network_setting(name))).map(Ok)
    }
}
