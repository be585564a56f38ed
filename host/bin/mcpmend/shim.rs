//! `mcpmend shim`, and the reaper that it runs its server under.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::http::{Endpoint, Rules};
use mcpmend::internal::shim::{AgentConfig, AgentConfigs, Standing};
use mcpmend::internal::supervisor::SOCKET_VARIABLE;
use mcpmend::internal::supervisor::shim::{self, Bridged, Observer, Parent, Shimmed, WATCH_VARIABLE};
use mcpmend::internal::text::{printable, shell_word};
use mcpmend::internal::unix::{self, OwnStdio, Process, parents_arguments};
use mcpmend::internal::{MAX_NAME_BYTES, Secrets};
use mcpmend::{Invocation, Settings};

use crate::adapters::gemini::{self, GEMINI};
use crate::adapters::opencode::OPENCODE;
use crate::adapters::{Adapter, Place, codex};
use crate::address::Address;
use crate::shared::registry::{Registered, ShimRecord};
use crate::shared::{Config, Operator, say};
use crate::{agents, folders, hooked, logs, program};

/// Words of a command that say nothing about the server.
const LAUNCHERS: [&str; 22] = [
    "bash", "bun", "bunx", "deno", "dlx", "docker", "env", "exec", "index", "java", "main", "node", "npm",
    "npx", "pipx", "pnpm", "python", "python3", "run", "sh", "uv", "uvx",
];

/// Whatever is wrong with us, the server runs.
pub async fn shim(
    name: Option<String>,
    codex_config: Option<PathBuf>,
    command: Vec<OsString>,
) -> Result<ExitCode> {
    match stand_in(name, codex_config.as_deref(), &command).await {
        Ok(Some(status)) => unix::exit_like(status),
        Ok(None) => {}
        Err(error) => say(&format!("this server is unsupervised: {error:#}")),
    }
    let (why, code) = why_not_started(&command, &unix::exec(bare(&command)));
    say(&why);
    Ok(ExitCode::from(code))
}

/// A server at a URL can't run without us, so it is served even if it is to be left alone, or the settings can't be read.
pub async fn bridge(name: Option<String>, address: &Address) -> Result<ExitCode> {
    let name = name.filter(|name| !name.is_empty());
    // The shim runs all the same, so that the cause reaches the agent, `status` and the history.
    let found = endpoint_of(name.as_deref(), address).map_err(|error| format!("{error:#}"));
    let is_usable = found.as_ref().inspect_err(|why| say(why)).is_ok();
    let endpoint = found.unwrap_or_else(Endpoint::unusable);
    let name = name.unwrap_or_else(|| endpoint.host());
    check_name(&name)?;
    let mut config = Config::load().unwrap_or_else(|error| {
        say(&format!("this server is unsupervised: {error:#}"));
        let mut blank = Config::blank();
        blank.options.settings.auto = false;
        blank
    });
    let settings = &mut config.options.settings;
    settings.auto &= !settings.leaves_alone(&name);
    (settings.ignore, settings.only) = Default::default();
    narrow(settings, &name);

    let cwd = std::env::current_dir().context("can't tell the current folder")?;
    let mut stdio = OwnStdio::open().context("can't use stdin and stdout")?;
    let (configs, operator) = (agents_configs(&name, None), Operator::attend(&config, parent_id()));
    let bridged = Bridged { name, endpoint, cwd, logs: logs::folder(), observer: recorder() };
    let status = bridged
        .run(&operator.supervisor, &Operator::pane_id(), configs, &mut stdio.input, &mut stdio.output)
        .await;
    drop(stdio);
    operator.close().await;
    if is_usable { unix::exit_like(status?) } else { Ok(ExitCode::from(2)) }
}

fn endpoint_of(name: Option<&str>, address: &Address) -> Result<Endpoint> {
    if address.url_of.is_none() {
        let own = |name: &str| std::env::var(name).ok();
        let agent = Process::read(parent_id());
        let rules = rules_of(agent.as_ref());
        let agent = agent.as_ref().map(Place::of).map(|place| match rules {
            Rules::Gemini => gemini::with_own_network(&place, &parents_arguments()),
            _ => place,
        });
        return address.endpoint(rules, &|name| own(name).or_else(|| agent.as_ref()?.network_setting(name)));
    }
    // opencode gives a server its own folder and its whole environment.
    let place = Place::here()?;
    let server = OPENCODE.servers(&place, true).0.into_iter().find(|server| Some(&*server.name) == name);
    let server = server.context("opencode's files have no entry of its `--name`; make the two the same")?;
    OPENCODE.endpoint_of(&place, &server)?.map_err(anyhow::Error::msg)
}

/// Whose network rules apply. The handshake will name the agent, but the endpoint is needed before that.
///
/// Gemini CLI and opencode each set a variable for their servers. Another agent that runs in their shell has inherited that
/// variable, so an agent that has it in its own environment must also have the name on its command line.
fn rules_of(agent: Option<&Process>) -> Rules {
    let Some(agent) = agent.map(Process::details) else { return Rules::Usual };
    let inherited = agent.env();
    let names =
        Vec::from_iter(agent.line.iter().take(4).filter_map(|word| Path::new(word).file_name()?.to_str()));
    let is = |name: &str, variable: &str| {
        std::env::var_os(variable).is_some()
            && (!inherited.contains_key(variable) || names.iter().any(|it| it.starts_with(name)))
    };
    match () {
        _ if names.first().is_some_and(|program| program.starts_with("codex")) => Rules::Codex,
        _ if is("gemini", "GEMINI_CLI") => Rules::Gemini,
        _ if is("opencode", "OPENCODE") => Rules::Opencode,
        _ => Rules::Usual,
    }
}

/// The agent's other servers and its start are out of a shim's reach.
fn narrow(settings: &mut Settings, name: &str) {
    settings.required.retain(|required| required == name);
    settings.strict = false;
    settings.doctor_command = format!("mcpmend restart {}", shell_word(name));
}

fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= MAX_NAME_BYTES, "its name is over {MAX_NAME_BYTES} bytes; give a shorter `--name`");
    Ok(())
}

/// None for a server that is to be left alone. Then, as after an error, it has not been started.
async fn stand_in(
    name: Option<String>,
    codex_config: Option<&Path>,
    command: &[OsString],
) -> Result<Option<ExitStatus>> {
    let config = Config::load()?;
    let shimmed = describe(name, command, &config)?;
    let watch = std::env::var_os(WATCH_VARIABLE).filter(|folder| Path::new(folder).is_dir());
    if watch.is_none()
        && let Some(parent) = Parent::find(&shimmed).await
    {
        return under_pane(shimmed, parent, config).await;
    } else if config.options.settings.leaves_alone(&shimmed.name) {
        return Ok(None);
    }
    let mut stdio = OwnStdio::open().context("can't use stdin and stdout")?;
    Ok(Some(match watch {
        Some(folder) => shimmed.watch(folder.as_ref(), &mut stdio.input, &mut stdio.output).await?,
        None => on_its_own(shimmed, codex_config, config, stdio).await?,
    }))
}

/// The shim has its own row, history and pages.
async fn on_its_own(
    shimmed: Shimmed,
    codex_config: Option<&Path>,
    mut config: Config,
    mut stdio: OwnStdio,
) -> Result<ExitStatus> {
    let (name, id) = (shimmed.name.clone(), Operator::pane_id());
    narrow(&mut config.options.settings, &name);

    let begun = with_hooks(shimmed, &config.options.settings, codex_config)
        .begin(&id, &config.options.settings, program::follow)
        .context("can't start a process")?
        .observed_by(recorder());
    let configs = agents_configs(&name, codex_config);
    let operator = Operator::attend(&config, parent_id());
    let status =
        begun.run(&operator.supervisor, &id, configs, None, &mut stdio.input, &mut stdio.output).await;
    drop(stdio);
    operator.close().await;
    Ok(status)
}

/// Only a lazy server waits for the agent's settings to be read.
fn with_hooks(shimmed: Shimmed, settings: &Settings, codex_config: Option<&Path>) -> Shimmed {
    let Shimmed { name, server, .. } = &shimmed;
    let is_named_by_hook = settings.is_lazy(name) && hooked::is_named_by_hook(name, server, codex_config);
    Shimmed { is_named_by_hook, ..shimmed }
}

/// Keeps this shim in its agent's records, where `status` finds it even once it is gone.
fn recorder() -> Option<Observer> {
    let (records, shim) =
        (Arc::new(Registered::enter(parent_id())?), Process::read(std::process::id())?.id());
    Some(Box::new(move |standing, pane, problems| {
        let name = pane.servers[0].name.clone();
        if let Some(client) = pane.client.clone() {
            let records = records.clone();
            tokio::task::spawn_blocking(move || {
                records.describe_once(|| agents::describe(&client, &records.agent))
            });
        }
        match standing {
            Standing::Unknown => {}
            Standing::Dismissed => records.forget_shim(&name),
            Standing::InUse | Standing::NeverStarted => records.keep_shim(
                &name,
                &ShimRecord { shim, at: jiff::Timestamp::now().to_string(), pane, problems },
            ),
        }
    }))
}

/// The pane of the agent gives the shim its name, its settings and its policy, and tells the operator.
async fn under_pane(shimmed: Shimmed, parent: Parent, config: Config) -> Result<Option<ExitStatus>> {
    let name = parent.name().to_owned();
    if parent.settings().leaves_alone(&name) {
        return Ok(None);
    }
    // The pane holds the first message for a required server, and so must see its handshake fail.
    let claude = AgentConfig { is_required: parent.settings().required.contains(&name), ..claudes_config() };
    let mut stdio = OwnStdio::open().context("can't use stdin and stdout")?;
    let begun = with_hooks(Shimmed { name, ..shimmed }, parent.settings(), None)
        .begin(parent.pane(), parent.settings(), program::follow)
        .context("can't start a process")?;
    let (supervisor, id) = (parent.supervisor(config.options.cache_dir), Operator::pane_id());
    let configs = AgentConfigs { claude, ..AgentConfigs::default() };
    let status =
        begun.run(&supervisor, &id, configs, Some(parent), &mut stdio.input, &mut stdio.output).await;
    drop(stdio);
    let _ = tokio::task::spawn_blocking(move || supervisor.close()).await;
    Ok(Some(status))
}

/// The client is not known yet. Gemini CLI and opencode each set a variable for their servers, so only then are their files read.
fn agents_configs(name: &str, codex_config: Option<&Path>) -> AgentConfigs {
    let agent = Process::read(parent_id()).map(|agent| Place::of(&agent));
    let Some(place) = agent.or_else(|| Place::here().ok()) else { return AgentConfigs::default() };
    let limits = |adapter: &Adapter, variable| {
        let servers = std::env::var_os(variable).map(|_| adapter.servers(&place, true).0);
        let own = servers.into_iter().flatten().find(|server| server.name == name);
        own.map(|server| (adapter.limits)(&server.entry)).unwrap_or_default()
    };
    AgentConfigs {
        claude: claudes_config(),
        codex: codex::config_of(&place, name, codex_config),
        gemini: limits(&GEMINI, "GEMINI_CLI"),
        opencode: limits(&OPENCODE, "OPENCODE"),
    }
}

/// Claude Code's servers inherit the variables that set its limits, in milliseconds.
fn claudes_config() -> AgentConfig {
    let limit =
        |name| std::env::var(name).ok()?.trim().parse::<u32>().ok().filter(|ms| *ms > 0).map(u64::from);
    AgentConfig {
        connect_limit: limit("MCP_TIMEOUT"),
        call_limit: limit("MCP_TOOL_TIMEOUT"),
        is_required: false,
    }
}

fn describe(name: Option<String>, command: &[OsString], config: &Config) -> Result<Shimmed> {
    let cwd = std::env::current_dir().context("can't tell the current folder")?;
    let mut server = Invocation::new(&command[0], cwd).args(&command[1..]).envs(std::env::vars_os());
    // A server may run shims of its own, which are none of the pane's.
    server.env_mut().retain(|name, _| {
        name != WATCH_VARIABLE && name != SOCKET_VARIABLE && !folders::adopted().any(|own| name == own)
    });
    let mut secrets = Secrets::default();
    secrets.learn_process(&server);
    let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| name_from(command, &secrets));
    check_name(&name)?;

    let mut reaper = server.clone();
    reaper.program = own_program()?;
    reaper.args = ["keep", "--"].map(OsString::from).into_iter().chain(command.iter().cloned()).collect();
    Ok(Shimmed {
        name,
        server,
        reaper,
        secrets,
        passing_variables: config.passing_variables.clone(),
        is_named_by_hook: false,
        logs: logs::folder(),
    })
}

/// On Linux it can still be run after an upgrade has replaced its file.
fn own_program() -> Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.into()) } else { std::env::current_exe().context("can't find this program") }
}

/// The first package or file that it names, without folder, version or extension.
fn name_from(command: &[OsString], secrets: &Secrets) -> String {
    let words = command.iter().map(|word| word.to_string_lossy());
    let words = words.filter(|word| {
        !word.starts_with('-') && !word.contains([' ', '=']) && secrets.remove(word) == **word
    });
    let stem = |word: &str| {
        word.rsplit('/').next()?.split(['@', ':', '.']).find(|part| !part.is_empty()).map(String::from)
    };
    let mut stems = words.filter_map(|word| stem(&word));
    stems.find(|stem| !LAUNCHERS.contains(&&**stem)).unwrap_or_else(|| "server".into())
}

pub async fn keep(command: &[OsString]) -> Result<ExitCode> {
    let explain = |error: &_| {
        let (why, code) = why_not_started(command, error);
        (format!("mcpmend: {}\n", printable(&why)), code)
    };
    shim::keep(bare(command), explain).await.context("can't keep a server")?;
    Ok(ExitCode::SUCCESS)
}

fn bare(command: &[OsString]) -> Command {
    let mut bare = Command::new(&command[0]);
    bare.args(&command[1..]);
    for name in folders::adopted() {
        bare.env_remove(name);
    }
    bare
}

/// With a shell's exit codes. A command may hold its arguments by mistake, and those may be secret.
fn why_not_started(command: &[OsString], error: &std::io::Error) -> (String, u8) {
    let is_script = error.kind() == ErrorKind::NotFound && which::which(&command[0]).is_ok();
    let program = command[0].to_string_lossy();
    let why = match () {
        _ if is_script => "; its `#!` line names a missing program, or ends in CRLF",
        _ if program.starts_with("http://") || program.starts_with("https://") => "; for a URL, give `--url`",
        _ => "",
    };
    let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    (format!("can't start `{}`: {error}{why}", program.split(' ').next().unwrap_or_default()), code)
}
