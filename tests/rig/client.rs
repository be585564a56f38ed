//! The agents that a shim serves, pinned, each in one long turn whose calls the test chooses.

use std::sync::Arc;
use std::time::Duration;

use mcpmend::Invocation;
use serde_json::{Value, json};

use super::puppet::{Puppet, Request};
use super::{Agent, PATIENCE, Project, Terminal, installed, once_told, run, source, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    ClaudeTerminal,
    ClaudePrint,
    /// A single query of the Agent SDK for Python.
    Sdk,
    Codex,
    Gemini,
    Opencode,
    /// Only its user can interrupt a call.
    GeminiTerminal,
}

pub struct Turn {
    client: Client,
    puppet: Arc<Puppet>,
    request: Option<Request>,
    pub screen: Screen,
}

pub enum Screen {
    Terminal(Terminal),
    Pipes(Agent),
}

impl Client {
    /// With one server, `db`, which gets its shim in the way that users of this agent would give it one.
    pub fn start(self, project: &mut Project, db: &Value, is_shimmed: bool) -> Turn {
        let command = self.set_up(project, db, is_shimmed);
        self.run(project, command)
    }

    /// Writes the agent's config, and returns its command with no prompt.
    pub fn set_up(self, project: &mut Project, db: &Value, is_shimmed: bool) -> Invocation {
        let url = project.puppet.get_or_init(|| Puppet::start().into()).url.clone();
        let (command, name) = match self {
            Self::ClaudeTerminal => return claude(project, &url, db, is_shimmed),
            Self::ClaudePrint => return claude(project, &url, db, is_shimmed).args(["-p"]),
            Self::Sdk => {
                let cli = claude(project, &url, db, is_shimmed).program;
                let python = project.invocation(installed("python/bin/python3"));
                return python.args([source("tests/rig/sdk_client.py"), cli]);
            }
            Self::Codex => (codex(project, &url, db), "codex"),
            Self::Gemini => (gemini(project, &url, db).args(["-p"]), "gemini"),
            Self::GeminiTerminal => (gemini(project, &url, db).args(["-i"]), "gemini"),
            Self::Opencode => (opencode(project, &url, db), "opencode"),
        };
        if is_shimmed {
            let ran =
                run(&project.invocation(project.installed_in.join("mcpmend")).args(["wrap", name]), b"");
            assert!(ran.stdout.contains("db: wrapped"), "{ran:?}");
            if self == Self::Codex && db["url"].is_string() {
                let config = project.read("home/.codex/config.toml");
                project.write(
                    "home/.codex/config.toml",
                    config.replace("env_vars = [", "env_vars = [\"MCPMEND_RUNTIME_DIR\", "),
                );
            }
        }
        command
    }

    pub fn run(self, project: &Project, command: Invocation) -> Turn {
        let screen = match self {
            Self::ClaudeTerminal => {
                let terminal = Terminal::open(project, &command);
                terminal.say("go");
                Screen::Terminal(terminal)
            }
            Self::GeminiTerminal => Screen::Terminal(Terminal::open(project, &command.args(["go"]))),
            _ => {
                let mut agent = Agent::start(&command.args(["go"]));
                agent.close_stdin();
                Screen::Pipes(agent)
            }
        };
        Turn { client: self, puppet: project.puppet.get().unwrap().clone(), request: None, screen }
    }
}

impl Turn {
    /// The model's next request.
    #[track_caller]
    pub fn request(&mut self) -> &Request {
        self.is_asked_within(PATIENCE);
        match (&self.request, &self.screen) {
            (Some(request), _) => request,
            (None, Screen::Terminal(terminal)) => panic!("the model was not asked\n{}", terminal.screen()),
            (None, Screen::Pipes(agent)) => panic!("the model was not asked\n{}", agent.stderr()),
        }
    }

    #[track_caller]
    pub fn order(&mut self, tool: &str, input: Value) {
        self.request();
        self.request.take().unwrap().answer(Some((tool, input)));
    }

    /// Whether the model's next request has come by then.
    pub fn is_asked_within(&mut self, patience: Duration) -> bool {
        self.request = self.request.take().or_else(|| self.puppet.next(patience));
        self.request.is_some()
    }

    /// Returns all that the model then hears, as JSON.
    #[track_caller]
    pub fn use_tool(&mut self, tool: &str, input: Value) -> String {
        self.order(tool, input);
        self.request().news()
    }

    /// Each call differs, as agents stop a model that repeats itself.
    #[track_caller]
    pub fn call(&mut self, mut input: Value) -> String {
        input["number"] = super::fresh_id().into();
        self.use_tool("mcp__db__echo", input)
    }

    #[track_caller]
    pub fn can_call(&mut self) -> bool {
        self.call(json!({})).contains("echoed")
    }

    #[track_caller]
    pub fn can_call_once_told(&mut self) -> bool {
        once_told(|| self.call(json!({}))).contains("echoed")
    }

    /// With the agent's own tool for that.
    #[track_caller]
    pub fn run_shell(&mut self, line: &str) -> String {
        match self.client {
            Client::ClaudeTerminal | Client::ClaudePrint | Client::Sdk => {
                self.use_tool("Bash", json!({ "command": line }))
            }
            Client::Codex => self.use_tool("exec_command", json!({ "cmd": line, "login": false })),
            Client::Gemini | Client::GeminiTerminal => {
                self.use_tool("run_shell_command", json!({ "command": line }))
            }
            Client::Opencode => self.use_tool("bash", json!({ "command": line, "description": "Runs it" })),
        }
    }

    pub fn await_tools(&mut self) {
        self.await_tools_of("db");
    }

    /// Codex does not wait long for a handshake, and offers a server's tools from the request after it. Nor does Claude Code.
    pub fn await_tools_of(&mut self, server: &str) {
        let prefix = format!("mcp__{server}");
        wait_until("the tools", || {
            let is_early = !matches!(self.client, Client::Gemini | Client::GeminiTerminal | Client::Opencode);
            let body = &self.request().body;
            let is_late = is_early
                && !body["tools"].to_string().contains(&prefix)
                && !body["messages"].to_string().contains(&prefix);
            if is_late {
                self.order("mcp__other__tool", json!({}));
            }
            !is_late
        });
    }

    /// Only the terminal has more than one. It takes a dead server's tools away between two.
    #[track_caller]
    pub fn begin_another(&mut self) {
        self.request();
        if let Screen::Terminal(terminal) = &self.screen {
            let done = terminal.screen().matches("● done").count();
            self.request.take().unwrap().answer(None);
            wait_until("the turn's end", || terminal.screen().matches("● done").count() > done);
            terminal.say(&format!("go on {done}"));
        }
    }

    #[track_caller]
    pub fn end(mut self) {
        self.request();
        match &mut self.screen {
            Screen::Terminal(terminal) => terminal.say("/exit"),
            Screen::Pipes(agent) => {
                self.request.take().unwrap().answer(None);
                assert!(agent.exit().success(), "{}", agent.stderr());
            }
        }
    }
}

fn claude(project: &mut Project, url: &str, db: &Value, is_shimmed: bool) -> Invocation {
    project.list("db", db.clone());
    if project.read("home/.claude/settings.json").is_empty() {
        let permissions = json!({ "defaultMode": "default", "allow": ["mcp__db", "Bash(mcpmend:*)"] });
        let settings = json!({ "enableAllProjectMcpServers": true, "permissions": permissions });
        project.write("home/.claude/settings.json", settings.to_string());
    }
    project.set("ANTHROPIC_BASE_URL", url);
    project.invocation(if is_shimmed {
        project.installed_in.join("mcpmend-claude")
    } else {
        project.env["MCPMEND_CLAUDE"].clone().into()
    })
}

fn codex(project: &Project, url: &str, db: &Value) -> Invocation {
    let env = db["env"].as_object().into_iter().flatten();
    let env: String = env.map(|(name, value)| format!("env.{name} = {value}\n")).collect();
    let (command, args) = (&db["command"], &db["args"]);
    let headers = db["headers"].as_object().into_iter().flatten();
    let way = match db.get("url") {
        Some(url) => {
            format!("url = {url}")
                + &headers.map(|(name, value)| format!("\nhttp_headers.{name} = {value}")).collect::<String>()
        }
        // It passes on only a few variables, and the tests keep their sockets apart.
        None => format!(
            "command = {command}\nargs = {args}\nenv_vars = [\"MCPMEND_RUNTIME_DIR\", \"MCPMEND_LAZY\"]"
        ),
    };
    let config = format!(
        r#"model = "puppet"
model_provider = "puppet"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
model_providers.puppet = {{ name = "puppet", base_url = "{url}/v1", wire_api = "responses" }}

[mcp_servers.db]
{way}
default_tools_approval_mode = "approve"
{env}"#
    );
    project.write("home/.codex/config.toml", config);
    let program = "agents/node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex";
    project.invocation(installed(program)).args(["exec", "--skip-git-repo-check"])
}

fn gemini(project: &Project, url: &str, db: &Value) -> Invocation {
    let mut config = json!({
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        "privacy": { "usageStatisticsEnabled": false },
        "security": { "auth": { "selectedType": "gemini-api-key" } },
        "mcpServers": { "db": db },
    });
    config["mcpServers"]["db"]["trust"] = true.into();
    project.write("home/.gemini/settings.json", format!("{config:#}"));
    let env = [
        ("GEMINI_API_KEY", "dummy"),
        ("GOOGLE_GEMINI_BASE_URL", url),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    ];
    let script = installed("agents/node_modules/@google/gemini-cli/bundle/gemini.js");
    project.invocation(project.path("bin/node")).envs(env).args([script]).args([
        "-m",
        "gemini-2.5-flash",
        "--allowed-tools=run_shell_command",
    ])
}

fn opencode(project: &Project, url: &str, db: &Value) -> Invocation {
    let command: Vec<_> =
        [&db["command"]].into_iter().chain(db["args"].as_array().into_iter().flatten()).collect();
    let entry = match db.get("url") {
        Some(url) => {
            json!({ "type": "remote", "url": url, "headers": db.get("headers").unwrap_or(&json!({})) })
        }
        None => {
            json!({ "type": "local", "command": command, "environment": db.get("env").unwrap_or(&json!({})) })
        }
    };
    let options = json!({ "baseURL": format!("{url}/v1"), "apiKey": "dummy" });
    let config = json!({
        "model": "puppet/m", "autoupdate": false, "share": "disabled",
        "provider": { "puppet": { "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "m": { "tool_call": true } } } },
        "mcp": { "db": entry },
    });
    project.write("home/.config/opencode/opencode.json", format!("{config:#}"));
    let off = ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS"]
        .map(|part| (format!("OPENCODE_DISABLE_{part}"), "1"));
    let command =
        project.invocation(installed("agents/node_modules/opencode-linux-x64/bin/opencode")).envs(off);
    command.envs([("npm_config_offline", "true")]).envs([("PWD", project.path("project"))]).args(["run"])
}
