//! Every public item of release 0.1.0, by every path, with its signature, fields, cases and traits.
//!
//! It was made from that release's rustdoc JSON. If it stops compiling, so would somebody's program: mend the
//! library, and never this file.

#![allow(dead_code, clippy::all, reason = "nothing here is meant to run")]

use std::fmt::Debug;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcpmend::policy::wit;
use mcpmend::*;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasmtime::component::{ComponentType, Lift, Lower};

trait Plain: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Plain for T {}

trait Data: Clone + Debug + PartialEq + serde::Serialize + DeserializeOwned {}
impl<T: Clone + Debug + PartialEq + serde::Serialize + DeserializeOwned> Data for T {}

trait Wit: ComponentType + Lift + Lower {}
impl<T: ComponentType + Lift + Lower> Wit for T {}

fn is<T>(it: T) -> T {
    it
}

fn is_send<T: Send>(it: T) -> T {
    it
}

const _: () = {
    fn traits(it: Effect) -> impl Plain + Debug + PartialEq + Eq {
        it
    }
    fn cases(it: Effect) -> Effect {
        use Effect as It;
        match it {
            It::ToCli(it) => It::ToCli(is::<Vec<u8>>(it)),
            It::ToClient(it) => It::ToClient(is::<Vec<u8>>(it)),
            It::CloseCli => It::CloseCli,
            It::Restart(it) => It::Restart(is::<Invocation>(it)),
            It::Signal(it) => It::Signal(is::<i32>(it)),
            It::Abort(it) => It::Abort(is::<Stop>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(
        it: Error,
    ) -> impl Send + Sync + Unpin + Debug + std::error::Error + std::fmt::Display + From<policy::PolicyFault>
    {
        it
    }
    fn is_also_supervisor_error(it: supervisor::Error) -> Error {
        it
    }
    fn cases(it: Error) -> Error {
        use Error as It;
        match it {
            It::PaneExists(it) => It::PaneExists(is::<String>(it)),
            It::NoPane(it) => It::NoPane(is::<String>(it)),
            It::NotRunning(it) => It::NotRunning(is::<String>(it)),
            It::Start { program, cwd, cause } => It::Start {
                program: is::<PathBuf>(program),
                cwd: is::<PathBuf>(cwd),
                cause: is::<io::Error>(cause),
            },
            It::Wait(it) => It::Wait(is::<io::Error>(it)),
            It::NoPolicy => It::NoPolicy,
            It::Policy(it) => It::Policy(is::<policy::PolicyFault>(it)),
            It::StillLoading(it) => It::StillLoading(is::<String>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: Event) -> impl Plain + Clone + Debug + PartialEq + serde::Serialize {
        it
    }
    fn is_also_supervisor_event(it: supervisor::Event) -> Event {
        it
    }
    fn cases(it: Event) -> Event {
        use Event as It;
        match it {
            It::Notice { pane, notice } => {
                It::Notice { pane: is::<String>(pane), notice: is::<Notice>(notice) }
            }
            It::Observed { pane, observation } => It::Observed {
                pane: is::<String>(pane),
                observation: is::<observed::Observation>(observation),
            },
            It::Forgotten { pane } => It::Forgotten { pane: is::<String>(pane) },
            It::Missing { pane, names } => {
                It::Missing { pane: is::<String>(pane), names: is::<Vec<String>>(names) }
            }
            It::Policy(it) => It::Policy(is::<supervisor::PolicyChange>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: Exit) -> impl Plain + Clone + Debug + PartialEq + Eq {
        it
    }
    fn is_also_supervisor_exit(it: supervisor::Exit) -> Exit {
        it
    }
    fn cases(it: Exit) -> Exit {
        use Exit as It;
        match it {
            It::Cli(it) => It::Cli(is::<std::process::ExitStatus>(it)),
            It::Stopped(it) => It::Stopped(is::<Stop>(it)),
        }
    }
};

const _: () = {
    fn traits(it: HealOutcome) -> impl Data + Plain + Copy + Eq + From<wit::HealOutcome> + std::fmt::Display {
        it
    }
    fn is_also_status_heal_outcome(it: status::HealOutcome) -> HealOutcome {
        it
    }
    fn cases(it: HealOutcome) -> HealOutcome {
        use HealOutcome as It;
        match it {
            It::Started => It::Started,
            It::AlreadyHealing => It::AlreadyHealing,
            It::NoStatusYet => It::NoStatusYet,
            It::Connected => It::Connected,
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: Invocation) -> impl Plain + Clone + PartialEq + Eq + Debug {
        it
    }
    fn fields(it: Invocation) {
        is::<&PathBuf>(&it.program);
        is::<&Vec<std::ffi::OsString>>(&it.args);
        is::<&PathBuf>(&it.cwd);
    }
    fn speaks_stream_json(this: &Invocation) -> bool {
        Invocation::speaks_stream_json(this)
    }
    fn has_flag(this: &Invocation, name: &str) -> bool {
        Invocation::has_flag(this, name)
    }
    fn new(program: impl Into<PathBuf>, cwd: impl Into<PathBuf>) -> Invocation {
        Invocation::new(program, cwd)
    }
    fn args(this: Invocation, args: impl IntoIterator<Item = impl Into<std::ffi::OsString>>) -> Invocation {
        Invocation::args(this, args)
    }
    fn envs(
        this: Invocation,
        variables: impl IntoIterator<Item = (impl Into<std::ffi::OsString>, impl Into<std::ffi::OsString>)>,
    ) -> Invocation {
        Invocation::envs(this, variables)
    }
    fn env(this: &Invocation) -> &std::collections::BTreeMap<std::ffi::OsString, std::ffi::OsString> {
        Invocation::env(this)
    }
    fn env_mut(
        this: &mut Invocation,
    ) -> &mut std::collections::BTreeMap<std::ffi::OsString, std::ffi::OsString> {
        Invocation::env_mut(this)
    }
    fn var(this: &Invocation, name: &str) -> Option<String> {
        Invocation::var(this, name)
    }
    fn command(this: &Invocation) -> std::process::Command {
        Invocation::command(this)
    }
};

const _: usize = MAX_NAME_BYTES;
const _: usize = MAX_SERVERS;

const _: () = {
    fn traits(it: Notice) -> impl Data + Plain + Eq {
        it
    }
    fn is_also_status_notice(it: status::Notice) -> Notice {
        it
    }
    fn fields(it: Notice) {
        is::<&String>(&it.server);
        is::<&u32>(&it.episode);
        is::<&Phase>(&it.state);
        is::<&String>(&it.step);
        is::<&Option<String>>(&it.error);
        is::<&bool>(&it.safe_profile);
        is::<&String>(&it.timestamp);
    }
    fn frame(this: &Notice) -> String {
        Notice::frame(this)
    }
};

const _: () = {
    fn traits(it: Options) -> impl Plain + Clone + Debug + Default {
        it
    }
    fn is_also_supervisor_options(it: supervisor::Options) -> Options {
        it
    }
    fn fields(it: Options) {
        is::<&Settings>(&it.settings);
        is::<&Option<PathBuf>>(&it.policy_file);
        is::<&Option<PathBuf>>(&it.cache_dir);
        is::<&Option<PathBuf>>(&it.journal_dir);
        is::<&usize>(&it.event_backlog);
    }
};

const _: () = {
    fn traits(it: PaneHandle) -> impl Send + Sync + Unpin + Debug {
        it
    }
    fn is_also_supervisor_pane_handle(it: supervisor::PaneHandle) -> PaneHandle {
        it
    }
    fn id(this: &PaneHandle) -> &str {
        PaneHandle::id(this)
    }
    async fn begin(
        this: &mut PaneHandle,
        invocation: Invocation,
    ) -> Result<(supervisor::Spawn, Invocation), Stop> {
        is_send(PaneHandle::begin(this, invocation)).await
    }
    fn set_pid(this: &mut PaneHandle, pid: Option<u32>) {
        PaneHandle::set_pid(this, pid)
    }
    fn client_sent(this: &mut PaneHandle, bytes: &[u8]) -> Vec<Effect> {
        PaneHandle::client_sent(this, bytes)
    }
    fn client_closed(this: &mut PaneHandle) -> Vec<Effect> {
        PaneHandle::client_closed(this)
    }
    fn cli_sent(this: &mut PaneHandle, spawn: supervisor::Spawn, bytes: &[u8]) -> Vec<Effect> {
        PaneHandle::cli_sent(this, spawn, bytes)
    }
    fn exited(this: &mut PaneHandle, spawn: supervisor::Spawn) -> Vec<Effect> {
        PaneHandle::exited(this, spawn)
    }
    fn set_blocked(this: &mut PaneHandle, blocked: bool) -> Vec<Effect> {
        PaneHandle::set_blocked(this, blocked)
    }
    fn wants_input(this: &PaneHandle) -> bool {
        PaneHandle::wants_input(this)
    }
    async fn effects(this: &mut PaneHandle) -> Vec<Effect> {
        is_send(PaneHandle::effects(this)).await
    }
    async fn run(
        this: &mut PaneHandle,
        invocation: Invocation,
        input: impl tokio::io::AsyncRead + Unpin + Send,
        output: impl tokio::io::AsyncWrite + Unpin + Send,
    ) -> Result<Exit, Error> {
        is_send(PaneHandle::run(this, invocation, input, output)).await
    }
};

const _: () = {
    fn traits(it: PaneOptions) -> impl Send + Sync + Unpin + Clone {
        it
    }
    fn is_also_supervisor_pane_options(it: supervisor::PaneOptions) -> PaneOptions {
        it
    }
    fn new(id: impl Into<String>) -> PaneOptions {
        PaneOptions::new(id)
    }
    fn settings(this: PaneOptions, settings: Settings) -> PaneOptions {
        PaneOptions::settings(this, settings)
    }
    fn safe_profile(
        this: PaneOptions,
        change: impl Fn(&mut Invocation) + Send + Sync + 'static,
    ) -> PaneOptions {
        PaneOptions::safe_profile(this, change)
    }
};

const _: () = {
    fn traits(it: PaneStatus) -> impl Data + Plain {
        it
    }
    fn is_also_status_pane_status(it: status::PaneStatus) -> PaneStatus {
        it
    }
    fn fields(it: PaneStatus) {
        is::<&String>(&it.id);
        is::<&Option<u32>>(&it.pid);
        is::<&PathBuf>(&it.cwd);
        is::<&bool>(&it.safe_profile);
        is::<&policy::PolicyInfo>(&it.policy);
        is::<&Option<String>>(&it.policy_trouble);
        is::<&bool>(&it.reported);
        is::<&Vec<status::ServerStatus>>(&it.servers);
        is::<&Vec<String>>(&it.missing);
        is::<&Option<String>>(&it.cli_version);
        is::<&Vec<String>>(&it.cli_lacks);
        is::<&status::Counters>(&it.counters);
        is::<&Vec<status::Attempt>>(&it.tried);
        is::<&Vec<status::LongCall>>(&it.long_calls);
        is::<&Option<PathBuf>>(&it.journal);
    }
};

const _: () = {
    fn traits(it: Phase) -> impl Data + Plain + Copy + Eq + From<wit::Phase> + std::fmt::Display {
        it
    }
    fn is_also_status_phase(it: status::Phase) -> Phase {
        it
    }
    fn cases(it: Phase) -> Phase {
        use Phase as It;
        match it {
            It::Ok => It::Ok,
            It::Checking => It::Checking,
            It::Healing => It::Healing,
            It::Restarting => It::Restarting,
            It::GaveUp => It::GaveUp,
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: Problem) -> impl Data + Plain + Eq {
        it
    }
    fn is_also_status_problem(it: status::Problem) -> Problem {
        it
    }
    fn fields(it: Problem) {
        is::<&String>(&it.code);
        is::<&Option<String>>(&it.server);
        is::<&String>(&it.message);
        is::<&String>(&it.fix);
    }
};

const _: [&str; 6] = STREAM_JSON_ARGS;
const _: u32 = STRICT_HOLD_SECONDS;
fn safe_profile(it: Arc<dyn Fn(&mut Invocation) + Send + Sync>) -> SafeProfile {
    it
}

const _: () = {
    fn traits(it: Secrets) -> impl Plain + Clone + Default + Debug {
        it
    }
    fn learn(this: &mut Secrets, config: &Value, env: config::Lookup<'_>) {
        Secrets::learn(this, config, env)
    }
    fn learn_variable(this: &mut Secrets, name: &str, value: &str) {
        Secrets::learn_variable(this, name, value)
    }
    fn learn_value(this: &mut Secrets, value: &str) {
        Secrets::learn_value(this, value)
    }
    fn remove(this: &Secrets, text: &str) -> String {
        Secrets::remove(this, text)
    }
};

const _: () = {
    fn traits(it: Settings) -> impl Plain + Clone + Debug + PartialEq + serde::Serialize + Default {
        it
    }
    fn fields(it: Settings) {
        is::<&bool>(&it.auto);
        is::<&Vec<String>>(&it.required);
        is::<&bool>(&it.drop_prefix);
        is::<&bool>(&it.strict);
        is::<&Vec<String>>(&it.ignore);
        is::<&u32>(&it.hold_seconds);
        is::<&u32>(&it.probe_seconds);
        is::<&String>(&it.host_name);
        is::<&String>(&it.doctor_command);
        is::<&serde_json::Map<String, Value>>(&it.extra);
    }
    fn standalone() -> Settings {
        Settings::standalone()
    }
};

const _: () = {
    fn traits(
        it: Stop,
    ) -> impl Plain + Clone + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn cases(it: Stop) -> Stop {
        use Stop as It;
        match it {
            It::Strict(it) => It::Strict(is::<Vec<String>>(it)),
            It::ConfigChanged => It::ConfigChanged,
            It::NotRestored(it) => It::NotRestored(is::<String>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: Supervisor) -> impl Send + Sync + Unpin + Clone + Debug {
        it
    }
    fn is_also_supervisor_supervisor(it: supervisor::Supervisor) -> Supervisor {
        it
    }
    fn serve(this: &Supervisor, folder: &Path) -> io::Result<()> {
        Supervisor::serve(this, folder)
    }
    fn observed(this: &Supervisor, pane: &str) -> Option<observed::Observation> {
        Supervisor::observed(this, pane)
    }
    fn all_observed(this: &Supervisor) -> std::collections::BTreeMap<String, observed::Observation> {
        Supervisor::all_observed(this)
    }
    fn missing_servers(this: &Supervisor, pane: &str, rows: &[&launch::Row]) -> Result<Vec<String>, Error> {
        Supervisor::missing_servers(this, pane, rows)
    }
    async fn load_missing(
        this: &Supervisor,
        pane: &str,
        rows: &[&launch::Row],
    ) -> Result<Vec<String>, Error> {
        is_send(Supervisor::load_missing(this, pane, rows)).await
    }
    async fn accept_changes(this: &Supervisor, pane: &str, server: Option<&str>) -> Result<(), Error> {
        is_send(Supervisor::accept_changes(this, pane, server)).await
    }
    async fn ready(this: &Supervisor) -> Result<(), Arc<supervisor::SwapError>> {
        is_send(Supervisor::ready(this)).await
    }
    fn policy(this: &Supervisor) -> Option<Arc<policy::Policy>> {
        Supervisor::policy(this)
    }
    async fn swap_policy(
        this: &Supervisor,
        bytes: Vec<u8>,
    ) -> Result<supervisor::Swapped, supervisor::SwapError> {
        is_send(Supervisor::swap_policy(this, bytes)).await
    }
    async fn rollback_policy(this: &Supervisor) -> Option<supervisor::Swapped> {
        is_send(Supervisor::rollback_policy(this)).await
    }
    fn new(options: Options) -> Supervisor {
        Supervisor::new(options)
    }
    fn open(this: &Supervisor, options: PaneOptions) -> Result<PaneHandle, Error> {
        Supervisor::open(this, options)
    }
    fn events(this: &Supervisor) -> tokio::sync::broadcast::Receiver<Event> {
        Supervisor::events(this)
    }
    fn snapshot(this: &Supervisor, pane: &str) -> Result<PaneStatus, Error> {
        Supervisor::snapshot(this, pane)
    }
    fn snapshots(this: &Supervisor) -> Vec<PaneStatus> {
        Supervisor::snapshots(this)
    }
    fn heal_now(this: &Supervisor, pane: &str, server: Option<&str>) -> Result<HealOutcome, Error> {
        Supervisor::heal_now(this, pane, server)
    }
    fn is_safe_profile(this: &Supervisor, pane: &str) -> bool {
        Supervisor::is_safe_profile(this, pane)
    }
    fn set_auto(this: &Supervisor, auto: bool) {
        Supervisor::set_auto(this, auto)
    }
    fn signal(this: &Supervisor, pane: &str, signal: i32) -> Result<(), Error> {
        Supervisor::signal(this, pane, signal)
    }
    async fn diagnose(this: &Supervisor, pane: &str) -> Result<Vec<Problem>, Error> {
        is_send(Supervisor::diagnose(this, pane)).await
    }
    fn close(this: &Supervisor) {
        Supervisor::close(this)
    }
};

fn classify(line: &[u8]) -> String {
    mcpmend::classify(line)
}

const _: () = {
    fn traits(it: config::Fingerprint) -> impl Data + Plain + Copy + Eq + PartialOrd + Ord {
        it
    }
    fn of(name: &str, config: &Value) -> config::Fingerprint {
        config::Fingerprint::of(name, config)
    }
};

const _: () = {
    fn traits(
        it: config::Flaw,
    ) -> impl Plain + Clone + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn fields(it: config::Flaw) {
        is::<&config::FlawKind>(&it.kind);
        is::<&usize>(&it.line);
        is::<&usize>(&it.column);
    }
};

const _: () = {
    fn traits(
        it: config::FlawKind,
    ) -> impl Plain + Clone + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn cases(it: config::FlawKind) -> config::FlawKind {
        use config::FlawKind as It;
        match it {
            It::Utf16 => It::Utf16,
            It::NotUtf8 => It::NotUtf8,
            It::TooLarge => It::TooLarge,
            It::Comment => It::Comment,
            It::TrailingComma => It::TrailingComma,
            It::CutShort => It::CutShort,
            It::Syntax(it) => It::Syntax(is::<String>(it)),
            It::WrongKey(it) => It::WrongKey(is::<String>(it)),
            It::NoServers => It::NoServers,
            It::NoCommand => It::NoCommand,
            It::NoType => It::NoType,
            other => other,
        }
    }
    fn fix(this: &config::FlawKind) -> &'static str {
        config::FlawKind::fix(this)
    }
};

fn config_lookup<'a>(it: &'a dyn Fn(&str) -> Option<String>) -> config::Lookup<'a> {
    it
}
const _: usize = config::MAX_FILE_BYTES;

const _: () = {
    fn traits<'a>(it: config::McpJson<'a>) -> impl Plain {
        it
    }
    fn parse<'a>(bytes: &'a [u8]) -> Result<config::McpJson<'a>, config::Flaw> {
        config::McpJson::parse(bytes)
    }
    fn servers<'a>(this: &'a config::McpJson<'a>) -> &'a Value {
        config::McpJson::servers(this)
    }
    fn dropped<'a>(this: &config::McpJson<'a>) -> Vec<(String, config::Flaw)> {
        config::McpJson::dropped(this)
    }
};

const _: () = {
    fn traits(it: harness::Finding) -> impl Plain + Clone + Debug + serde::Serialize {
        it
    }
    fn fields(it: harness::Finding) {
        is::<&&'static str>(&it.scenario);
        is::<&Option<String>>(&it.failure);
    }
};

const _: wit::Millis = harness::HOUR;

const _: () = {
    fn traits(it: harness::Harness) -> impl Unpin {
        it
    }
    fn timeline(this: &harness::Harness) -> &[(wit::Millis, harness::Seen)] {
        harness::Harness::timeline(this)
    }
    fn times(this: &harness::Harness, matters: impl Fn(&harness::Seen) -> bool) -> Vec<wit::Millis> {
        harness::Harness::times(this, matters)
    }
    fn reconnects(this: &harness::Harness, name: &str) -> Vec<wit::Millis> {
        harness::Harness::reconnects(this, name)
    }
    fn spawns(this: &harness::Harness) -> Vec<&Invocation> {
        harness::Harness::spawns(this)
    }
    fn notices(this: &harness::Harness) -> Vec<&Notice> {
        harness::Harness::notices(this)
    }
    fn states(this: &harness::Harness, server: &str) -> Vec<Phase> {
        harness::Harness::states(this, server)
    }
    fn prompts(this: &harness::Harness) -> Vec<&harness::Prompt> {
        harness::Harness::prompts(this)
    }
    fn notes(this: &harness::Harness) -> Vec<&str> {
        harness::Harness::notes(this)
    }
    fn calls(this: &harness::Harness) -> Vec<bool> {
        harness::Harness::calls(this)
    }
    fn faults(this: &harness::Harness) -> Vec<&policy::PolicyFault> {
        harness::Harness::faults(this)
    }
    fn new(policy: Arc<policy::Policy>) -> harness::Harness {
        harness::Harness::new(policy)
    }
    fn with(this: harness::Harness, server: harness::Server) -> harness::Harness {
        harness::Harness::with(this, server)
    }
    fn settings(this: harness::Harness, change: impl FnOnce(&mut Settings)) -> harness::Harness {
        harness::Harness::settings(this, change)
    }
    fn invocation(this: harness::Harness, change: impl FnOnce(Invocation) -> Invocation) -> harness::Harness {
        harness::Harness::invocation(this, change)
    }
    fn old_cli(this: harness::Harness) -> harness::Harness {
        harness::Harness::old_cli(this)
    }
    fn start(this: harness::Harness) -> harness::Harness {
        harness::Harness::start(this)
    }
    fn respawn(this: &mut harness::Harness) {
        harness::Harness::respawn(this)
    }
    fn exit(this: &mut harness::Harness) {
        harness::Harness::exit(this)
    }
    fn say(this: &mut harness::Harness, prompt: &str) {
        harness::Harness::say(this, prompt)
    }
    fn request(this: &mut harness::Harness, request: Value) {
        harness::Harness::request(this, request)
    }
    fn client_writes(this: &mut harness::Harness, bytes: &[u8]) {
        harness::Harness::client_writes(this, bytes)
    }
    fn client_closes(this: &mut harness::Harness) {
        harness::Harness::client_closes(this)
    }
    fn cli_writes(this: &mut harness::Harness, bytes: &[u8]) {
        harness::Harness::cli_writes(this, bytes)
    }
    fn run_for(this: &mut harness::Harness, span: wit::Millis) {
        harness::Harness::run_for(this, span)
    }
    fn sleep_for(this: &mut harness::Harness, span: wit::Millis) {
        harness::Harness::sleep_for(this, span)
    }
    fn block_for(this: &mut harness::Harness, span: wit::Millis) {
        harness::Harness::block_for(this, span)
    }
    fn deliver_answers(this: &mut harness::Harness, fate: impl FnMut(&str) -> Vec<wit::Millis> + 'static) {
        harness::Harness::deliver_answers(this, fate)
    }
    fn server<'s>(this: &'s mut harness::Harness, name: &str) -> &'s mut harness::Server {
        harness::Harness::server(this, name)
    }
    fn add(this: &mut harness::Harness, server: harness::Server) {
        harness::Harness::add(this, server)
    }
    fn approve(this: &mut harness::Harness) {
        harness::Harness::approve(this)
    }
    fn load(this: &mut harness::Harness, names: &[&str]) {
        harness::Harness::load(this, names)
    }
    fn configure(this: &mut harness::Harness, change: impl FnOnce(&mut Settings)) {
        harness::Harness::configure(this, change)
    }
    fn heal(this: &mut harness::Harness, server: Option<&str>) -> HealOutcome {
        harness::Harness::heal(this, server)
    }
    fn swap(this: &mut harness::Harness, policy: Arc<policy::Policy>) -> Result<(), policy::PolicyFault> {
        harness::Harness::swap(this, policy)
    }
    fn now(this: &harness::Harness) -> wit::Millis {
        harness::Harness::now(this)
    }
    fn status(this: &harness::Harness) -> PaneStatus {
        harness::Harness::status(this)
    }
    fn snapshot(this: &harness::Harness, server: &str) -> status::ServerStatus {
        harness::Harness::snapshot(this, server)
    }
    fn cli_input(this: &harness::Harness) -> &[u8] {
        harness::Harness::cli_input(this)
    }
    fn client_output(this: &harness::Harness) -> &[u8] {
        harness::Harness::client_output(this)
    }
    fn journal_text(this: &harness::Harness) -> &str {
        harness::Harness::journal_text(this)
    }
    fn journal(this: &harness::Harness) -> Option<journal::Journal> {
        harness::Harness::journal(this)
    }
    fn peak(this: &harness::Harness) -> policy::Cost {
        harness::Harness::peak(this)
    }
};

const _: wit::Millis = harness::MINUTE;

const _: () = {
    fn traits(it: harness::Prompt) -> impl Plain + Clone + Debug + PartialEq + Eq {
        it
    }
    fn fields(it: harness::Prompt) {
        is::<&wit::Millis>(&it.at);
        is::<&String>(&it.text);
        is::<&Vec<String>>(&it.notes);
    }
};

const _: wit::Millis = harness::SECOND;

const _: () = {
    fn traits(it: harness::Seen) -> impl Plain + Clone + Debug + PartialEq {
        it
    }
    fn cases(it: harness::Seen) -> harness::Seen {
        use harness::Seen as It;
        match it {
            It::Spawn(it) => It::Spawn(is::<Invocation>(it)),
            It::Status => It::Status,
            It::Probe(it) => It::Probe(is::<String>(it)),
            It::Reconnect { server, limit } => {
                It::Reconnect { server: is::<String>(server), limit: is::<wit::Millis>(limit) }
            }
            It::Request(it) => It::Request(is::<String>(it)),
            It::Prompt(it) => It::Prompt(is::<harness::Prompt>(it)),
            It::Call { worked } => It::Call { worked: is::<bool>(worked) },
            It::Notice(it) => It::Notice(is::<Notice>(it)),
            It::Missing(it) => It::Missing(is::<Vec<String>>(it)),
            It::Fault(it) => It::Fault(is::<policy::PolicyFault>(it)),
            It::StdinClosed => It::StdinClosed,
            It::Abort(it) => It::Abort(is::<Stop>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: harness::Server) -> impl Plain + Clone + Debug {
        it
    }
    fn fields(it: harness::Server) {
        is::<&String>(&it.name);
        is::<&Value>(&it.config);
        is::<&u32>(&it.failures);
        is::<&String>(&it.error);
        is::<&wit::Millis>(&it.start_time);
        is::<&bool>(&it.refused_by_prefix);
        is::<&wit::Millis>(&it.lifetime);
        is::<&bool>(&it.ignores_probes);
        is::<&Option<String>>(&it.status);
    }
    fn stdio(name: &str) -> harness::Server {
        harness::Server::stdio(name)
    }
    fn remote(name: &str) -> harness::Server {
        harness::Server::remote(name)
    }
    fn failing(this: harness::Server, attempts: u32) -> harness::Server {
        harness::Server::failing(this, attempts)
    }
    fn broken(this: harness::Server) -> harness::Server {
        harness::Server::broken(this)
    }
    fn slow(this: harness::Server, start_time: wit::Millis) -> harness::Server {
        harness::Server::slow(this, start_time)
    }
    fn hanging(this: harness::Server) -> harness::Server {
        harness::Server::hanging(this)
    }
    fn and(this: harness::Server, change: impl FnOnce(&mut harness::Server)) -> harness::Server {
        harness::Server::and(this, change)
    }
    fn kill(this: &mut harness::Server) {
        harness::Server::kill(this)
    }
    fn freeze(this: &mut harness::Server) {
        harness::Server::freeze(this)
    }
};

const _: () = {
    fn traits(it: harness::Verdict) -> impl Plain + Clone + Debug + serde::Serialize {
        it
    }
    fn fields(it: harness::Verdict) {
        is::<&Vec<harness::Finding>>(&it.findings);
        is::<&policy::Cost>(&it.peak);
    }
    fn passed(this: &harness::Verdict) -> bool {
        harness::Verdict::passed(this)
    }
};

fn harness_check(policy: &Arc<policy::Policy>) -> harness::Verdict {
    harness::check(policy)
}

const _: () = {
    fn traits(it: journal::Checkpoint) -> impl Data + Plain {
        it
    }
    fn fields(it: journal::Checkpoint) {
        is::<&policy::PolicyInfo>(&it.policy);
        is::<&String>(&it.settings);
        is::<&wit::State>(&it.state);
        is::<&Option<wit::PaneSnapshot>>(&it.snapshot);
    }
};

const _: () = {
    fn traits(it: journal::Decision) -> impl Data + Plain + Default + From<Result<wit::Outcome, String>> {
        it
    }
    fn fields(it: journal::Decision) {
        is::<&Vec<wit::Action>>(&it.actions);
        is::<&Option<wit::Millis>>(&it.tick_at);
        is::<&Option<String>>(&it.fault);
    }
};

const _: () = {
    fn traits(it: journal::Difference) -> impl Plain + Clone + Debug + PartialEq {
        it
    }
    fn fields(it: journal::Difference) {
        is::<&usize>(&it.entry);
        is::<&journal::Decision>(&it.instead);
    }
};

const _: () = {
    fn traits(it: journal::Entry) -> impl Data + Plain {
        it
    }
    fn fields(it: journal::Entry) {
        is::<&String>(&it.at);
        is::<&Option<journal::Checkpoint>>(&it.checkpoint);
        is::<&wit::Context>(&it.context);
        is::<&wit::Event>(&it.event);
        is::<&journal::Decision>(&it.decision);
    }
};

const _: u32 = journal::FORMAT;

const _: () = {
    fn traits(it: journal::Journal) -> impl Plain + Clone + Debug + PartialEq {
        it
    }
    fn fields(it: journal::Journal) {
        is::<&String>(&it.pane);
        is::<&Vec<journal::Entry>>(&it.entries);
    }
    fn parse(text: &str) -> Result<journal::Journal, journal::JournalError> {
        journal::Journal::parse(text)
    }
};

const _: () = {
    fn traits(
        it: journal::JournalError,
    ) -> impl Plain + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn cases(it: journal::JournalError) -> journal::JournalError {
        use journal::JournalError as It;
        match it {
            It::NotAJournal => It::NotAJournal,
            It::Newer(it) => It::Newer(is::<u32>(it)),
            It::Damaged(it) => It::Damaged(is::<usize>(it)),
            other => other,
        }
    }
};

const _: usize = journal::MAX_BYTES;
fn journal_replay<'p>(
    journal: &journal::Journal,
    choose: impl Fn(&journal::Checkpoint) -> Option<&'p policy::Policy>,
) -> Option<journal::Difference> {
    journal::replay(journal, choose)
}

const _: () = {
    fn traits(
        it: launch::Catalog,
    ) -> impl Plain + Clone + Debug + Default + PartialEq + FromIterator<launch::Row> {
        it
    }
    fn fields(it: launch::Catalog) {
        is::<&Vec<launch::Row>>(&it.servers);
    }
    fn literal(it: launch::Catalog) -> launch::Catalog {
        launch::Catalog { servers: it.servers }
    }
    fn parse(bytes: &[u8]) -> Result<launch::Catalog, launch::CatalogError> {
        launch::Catalog::parse(bytes)
    }
    fn effective<'s>(
        this: &'s launch::Catalog,
        agent: Option<&str>,
        container: bool,
    ) -> Vec<&'s launch::Row> {
        launch::Catalog::effective(this, agent, container)
    }
};

const _: () = {
    fn traits(
        it: launch::CatalogError,
    ) -> impl Plain + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display + From<text::NotText>
    {
        it
    }
    fn cases(it: launch::CatalogError) -> launch::CatalogError {
        use launch::CatalogError as It;
        match it {
            It::TooLarge => It::TooLarge,
            It::Encoding(it) => It::Encoding(is::<text::NotText>(it)),
            It::Syntax { line, column, cause } => It::Syntax {
                line: is::<usize>(line),
                column: is::<usize>(column),
                cause: is::<String>(cause),
            },
            It::NoServers => It::NoServers,
            It::Version => It::Version,
            It::Row { number, cause } => It::Row { number: is::<usize>(number), cause: is::<String>(cause) },
            other => other,
        }
    }
};

const _: usize = launch::MAX_ROWS;
const _: &str = launch::MCP_JSON;

const _: () = {
    fn traits<'a>(it: launch::PaneDefinition<'a>) -> impl Plain + Clone + Copy + Debug + Default {
        it
    }
    fn fields<'a>(it: launch::PaneDefinition<'a>) {
        is::<&Option<(&'a str, bool)>>(&it.agent);
        is::<&Option<bool>>(&it.container);
    }
    fn literal<'a>(it: launch::PaneDefinition<'a>) -> launch::PaneDefinition<'a> {
        launch::PaneDefinition { agent: it.agent, container: it.container }
    }
    fn servers<'c>(this: &launch::PaneDefinition<'_>, catalog: &'c launch::Catalog) -> Vec<&'c launch::Row> {
        launch::PaneDefinition::servers(this, catalog)
    }
};

const _: &str = launch::RESERVED_NAME;

const _: () = {
    fn traits(it: launch::Row) -> impl Plain + Clone + Default + PartialEq + Debug {
        it
    }
    fn fields(it: launch::Row) {
        is::<&String>(&it.name);
        is::<&Value>(&it.config);
        is::<&Option<String>>(&it.owner);
        is::<&Vec<String>>(&it.agents);
        is::<&bool>(&it.all_agents);
        is::<&bool>(&it.in_containers);
    }
    fn literal(it: launch::Row) -> launch::Row {
        launch::Row {
            name: it.name,
            config: it.config,
            owner: it.owner,
            agents: it.agents,
            all_agents: it.all_agents,
            in_containers: it.in_containers,
        }
    }
    fn for_all(name: impl Into<String>, config: Value) -> launch::Row {
        launch::Row::for_all(name, config)
    }
    fn is_skipped(this: &launch::Row) -> bool {
        launch::Row::is_skipped(this)
    }
};

fn launch_add_to_files<P: AsRef<Path>>(
    files: &mut [(P, String)],
    catalog: &launch::Catalog,
    agent: Option<&str>,
    container: bool,
) -> Result<(), config::Flaw> {
    launch::add_to_files(files, catalog, agent, container)
}
fn launch_missing_for_agent(
    policy: &policy::Policy,
    catalog: &launch::Catalog,
    agent: &str,
    container: bool,
    reported: Option<&[observed::ObservedServer]>,
) -> Result<Vec<String>, policy::PolicyFault> {
    launch::missing_for_agent(policy, catalog, agent, container, reported)
}
fn launch_missing_for_pane(
    policy: &policy::Policy,
    catalog: &launch::Catalog,
    pane: launch::PaneDefinition<'_>,
    reported: Option<&[observed::ObservedServer]>,
) -> Result<Vec<String>, policy::PolicyFault> {
    launch::missing_for_pane(policy, catalog, pane, reported)
}
fn launch_missing_servers(
    policy: &policy::Policy,
    rows: &[&launch::Row],
    reported: Option<&[observed::ObservedServer]>,
) -> Result<Vec<String>, policy::PolicyFault> {
    launch::missing_servers(policy, rows, reported)
}
fn launch_overlay_for_agent(
    text: &str,
    catalog: &launch::Catalog,
    agent: &str,
    container: bool,
) -> Result<String, config::Flaw> {
    launch::overlay_for_agent(text, catalog, agent, container)
}
fn launch_overlay_mcp_servers(text: &str, rows: &[&launch::Row]) -> Result<String, config::Flaw> {
    launch::overlay_mcp_servers(text, rows)
}
const _: usize = observed::MAX_EXIT_MARKERS;

const _: () = {
    fn traits(it: observed::Observation) -> impl Data + Plain + Eq {
        it
    }
    fn fields(it: observed::Observation) {
        is::<&Arc<[observed::ObservedServer]>>(&it.servers);
        is::<&u64>(&it.at_ms);
    }
    fn literal(it: observed::Observation) -> observed::Observation {
        observed::Observation { servers: it.servers, at_ms: it.at_ms }
    }
};

const _: () = {
    fn traits(it: observed::Observed) -> impl Plain + Debug + Default {
        it
    }
    fn open(this: &mut observed::Observed, pane: impl Into<Arc<str>>) {
        observed::Observed::open(this, pane)
    }
    fn record(
        this: &mut observed::Observed,
        pane: &str,
        spawn: u64,
        observation: observed::Observation,
    ) -> bool {
        observed::Observed::record(this, pane, spawn, observation)
    }
    fn forget_owned(this: &mut observed::Observed, pane: &str, spawn: u64) -> bool {
        observed::Observed::forget_owned(this, pane, spawn)
    }
    fn get<'s>(this: &'s observed::Observed, pane: &str) -> Option<&'s observed::Observation> {
        observed::Observed::get(this, pane)
    }
    fn all(this: &observed::Observed) -> std::collections::BTreeMap<String, observed::Observation> {
        observed::Observed::all(this)
    }
    fn close(this: &mut observed::Observed, pane: &str) {
        observed::Observed::close(this, pane)
    }
    fn prune(this: &mut observed::Observed, exists: impl FnMut(&str) -> bool) {
        observed::Observed::prune(this, exists)
    }
    fn is_empty(this: &observed::Observed) -> bool {
        observed::Observed::is_empty(this)
    }
};

const _: () = {
    fn traits(it: observed::ObservedServer) -> impl Data + Plain + Default + Eq {
        it
    }
    fn fields(it: observed::ObservedServer) {
        is::<&String>(&it.name);
        is::<&String>(&it.status);
        is::<&String>(&it.source);
        is::<&usize>(&it.tools);
    }
    fn literal(it: observed::ObservedServer) -> observed::ObservedServer {
        observed::ObservedServer { name: it.name, status: it.status, source: it.source, tools: it.tools }
    }
    fn is_usable(this: &observed::ObservedServer) -> bool {
        observed::ObservedServer::is_usable(this)
    }
};

fn observed_parse_init(line: &[u8]) -> Option<Vec<observed::ObservedServer>> {
    observed::parse_init(line)
}
fn observed_tool_prefix(server: &str) -> String {
    observed::tool_prefix(server)
}
const _: &[u8] = policy::BUILTIN;

const _: () = {
    fn traits(
        it: policy::Cost,
    ) -> impl Plain + Clone + Copy + Debug + Default + PartialEq + Eq + serde::Serialize {
        it
    }
    fn fields(it: policy::Cost) {
        is::<&u64>(&it.fuel);
        is::<&usize>(&it.memory_bytes);
        is::<&usize>(&it.state_bytes);
    }
    fn most(this: policy::Cost, other: policy::Cost) -> policy::Cost {
        policy::Cost::most(this, other)
    }
};

const _: () = {
    fn traits(
        it: policy::LoadError,
    ) -> impl Plain + Debug + std::error::Error + std::fmt::Display + From<policy::PolicyFault> {
        it
    }
    fn cases(it: policy::LoadError) -> policy::LoadError {
        use policy::LoadError as It;
        match it {
            It::Empty => It::Empty,
            It::TooLarge => It::TooLarge,
            It::NotWasm => It::NotWasm,
            It::Damaged(it) => It::Damaged(is::<String>(it)),
            It::Imports(it) => It::Imports(is::<String>(it)),
            It::WrongInterface(it) => It::WrongInterface(is::<String>(it)),
            It::Fails(it) => It::Fails(is::<policy::PolicyFault>(it)),
            It::Engine(it) => It::Engine(is::<String>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: policy::Policy) -> impl Send + Sync + Unpin + Debug {
        it
    }
    fn info(this: &policy::Policy) -> &policy::PolicyInfo {
        policy::Policy::info(this)
    }
    fn step(
        this: &policy::Policy,
        state: &wit::State,
        context: &wit::Context,
        event: &wit::Event,
    ) -> Result<(wit::Outcome, policy::Cost), policy::PolicyFault> {
        policy::Policy::step(this, state, context, event)
    }
    fn snapshot(this: &policy::Policy, state: &wit::State) -> Result<wit::PaneSnapshot, policy::PolicyFault> {
        policy::Policy::snapshot(this, state)
    }
    fn adopt(
        this: &policy::Policy,
        state: &wit::State,
        last: &wit::PaneSnapshot,
        context: &wit::Context,
    ) -> Result<wit::State, policy::PolicyFault> {
        policy::Policy::adopt(this, state, last, context)
    }
    fn missing_servers(
        this: &policy::Policy,
        rows: &[wit::CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>, policy::PolicyFault> {
        policy::Policy::missing_servers(this, rows, reported)
    }
};

const _: () = {
    fn traits(
        it: policy::PolicyFault,
    ) -> impl Plain + Clone + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn cases(it: policy::PolicyFault) -> policy::PolicyFault {
        use policy::PolicyFault as It;
        match it {
            It::OutOfFuel => It::OutOfFuel,
            It::OutOfMemory => It::OutOfMemory,
            It::StackOverflow => It::StackOverflow,
            It::TooMuch(it) => It::TooMuch(is::<String>(it)),
            It::Trapped(it) => It::Trapped(is::<String>(it)),
            It::Said(it) => It::Said(is::<String>(it)),
            It::Insists(it) => It::Insists(is::<String>(it)),
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: policy::PolicyInfo) -> impl Data + Plain + Default + Eq + std::fmt::Display {
        it
    }
    fn fields(it: policy::PolicyInfo) {
        is::<&String>(&it.name);
        is::<&String>(&it.version);
        is::<&String>(&it.sha256);
    }
};

const _: () = {
    fn traits(it: policy::PolicySlot) -> impl Send + Sync + Unpin + Debug + Default {
        it
    }
    fn current(this: &policy::PolicySlot) -> Option<Arc<policy::Policy>> {
        policy::PolicySlot::current(this)
    }
    fn install(this: &policy::PolicySlot, policies: impl IntoIterator<Item = Arc<policy::Policy>>) {
        policy::PolicySlot::install(this, policies)
    }
    fn replace(this: &policy::PolicySlot, policy: Arc<policy::Policy>) {
        policy::PolicySlot::replace(this, policy)
    }
    fn roll_back(this: &policy::PolicySlot) -> Option<Arc<policy::Policy>> {
        policy::PolicySlot::roll_back(this)
    }
    fn trouble(this: &policy::PolicySlot) -> Option<String> {
        policy::PolicySlot::trouble(this)
    }
};

const _: () = {
    fn traits(it: policy::Runtime) -> impl Send + Sync + Unpin + Clone + Debug {
        it
    }
    fn new(cache: Option<&Path>) -> Result<policy::Runtime, policy::LoadError> {
        policy::Runtime::new(cache)
    }
    fn builtin(this: &policy::Runtime) -> Result<Arc<policy::Policy>, policy::LoadError> {
        policy::Runtime::builtin(this)
    }
    fn load(this: &policy::Runtime, bytes: &[u8]) -> Result<Arc<policy::Policy>, policy::LoadError> {
        policy::Runtime::load(this, bytes)
    }
};

const _: usize = policy::limits::ACTIONS;
const _: usize = policy::limits::FILE_BYTES;
const _: u64 = policy::limits::FUEL;
const _: u64 = policy::limits::FUEL_PER_BYTE;
const _: usize = policy::limits::MEMORY_BYTES;
const _: usize = policy::limits::RESULT_BYTES;
const _: usize = policy::limits::STACK_BYTES;
const _: usize = policy::limits::STATE_BYTES;

const _: () = {
    fn traits(it: wit::Action) -> impl Wit + Data + Plain {
        it
    }
    fn cases(it: wit::Action) -> wit::Action {
        use wit::Action as It;
        match it {
            It::AskStatus(it) => It::AskStatus(is::<wit::Token>(it)),
            It::Reconnect(it) => It::Reconnect(is::<wit::Reconnect>(it)),
            It::Probe(it) => It::Probe(is::<wit::Request>(it)),
            It::Restart(it) => It::Restart(is::<wit::Token>(it)),
            It::Notice(it) => It::Notice(is::<wit::Notice>(it)),
            It::Tell(it) => It::Tell(is::<wit::Note>(it)),
            It::Withdraw(it) => It::Withdraw(is::<String>(it)),
            It::ReleaseInput => It::ReleaseInput,
            It::AnswerHeal(it) => It::AnswerHeal(is::<wit::HealAnswer>(it)),
            It::ReportMissing(it) => It::ReportMissing(is::<Vec<String>>(it)),
        }
    }
};

const _: () = {
    fn traits(it: wit::Answer) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Answer) {
        is::<&wit::Token>(&it.token);
        is::<&String>(&it.json);
    }
    fn literal(it: wit::Answer) -> wit::Answer {
        wit::Answer { token: it.token, json: it.json }
    }
};

const _: () = {
    fn traits(it: wit::Awaited) -> impl Wit + Data + Plain + Copy + Eq {
        it
    }
    fn cases(it: wit::Awaited) -> wit::Awaited {
        use wit::Awaited as It;
        match it {
            It::Start => It::Start,
            It::NextReconnect => It::NextReconnect,
            It::ReconnectAnswer => It::ReconnectAnswer,
            It::Status => It::Status,
            It::IdleAgent => It::IdleAgent,
            It::Restart => It::Restart,
            It::QuietRetry => It::QuietRetry,
            It::LastingRepair => It::LastingRepair,
        }
    }
};

const _: () = {
    fn traits(it: wit::Call) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Call) {
        is::<&String>(&it.server);
        is::<&wit::Millis>(&it.since);
    }
    fn literal(it: wit::Call) -> wit::Call {
        wit::Call { server: it.server, since: it.since }
    }
};

const _: () = {
    fn traits(it: wit::CatalogRow) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::CatalogRow) {
        is::<&String>(&it.name);
        is::<&bool>(&it.private);
        is::<&bool>(&it.skipped);
    }
    fn literal(it: wit::CatalogRow) -> wit::CatalogRow {
        wit::CatalogRow { name: it.name, private: it.private, skipped: it.skipped }
    }
};

const _: () = {
    fn traits(it: wit::Cause) -> impl Wit + Data + Plain + Copy + Eq {
        it
    }
    fn cases(it: wit::Cause) -> wit::Cause {
        use wit::Cause as It;
        match it {
            It::Failed => It::Failed,
            It::TimedOut => It::TimedOut,
            It::Unreachable => It::Unreachable,
            It::Frozen => It::Frozen,
            It::Flapping => It::Flapping,
            It::TokenRejected => It::TokenRejected,
            It::SignInNeeded => It::SignInNeeded,
            It::ConfigChanged => It::ConfigChanged,
            It::Other => It::Other,
        }
    }
};

const _: () = {
    fn traits(it: wit::Context) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Context) {
        is::<&wit::Millis>(&it.now);
        is::<&u64>(&it.seed);
        is::<&Option<u64>>(&it.spawn);
        is::<&Option<wit::Millis>>(&it.idle_since);
        is::<&wit::Input>(&it.input);
        is::<&bool>(&it.safe_profile);
        is::<&u32>(&it.restarts);
        is::<&bool>(&it.prefix_set);
        is::<&wit::Millis>(&it.connect_limit);
        is::<&Option<String>>(&it.reconnecting);
        is::<&Vec<wit::Call>>(&it.calls);
        is::<&String>(&it.settings);
    }
    fn literal(it: wit::Context) -> wit::Context {
        wit::Context {
            now: it.now,
            seed: it.seed,
            spawn: it.spawn,
            idle_since: it.idle_since,
            input: it.input,
            safe_profile: it.safe_profile,
            restarts: it.restarts,
            prefix_set: it.prefix_set,
            connect_limit: it.connect_limit,
            reconnecting: it.reconnecting,
            calls: it.calls,
            settings: it.settings,
        }
    }
};

const _: () = {
    fn traits(it: wit::Description) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Description) {
        is::<&String>(&it.name);
        is::<&String>(&it.version);
    }
    fn literal(it: wit::Description) -> wit::Description {
        wit::Description { name: it.name, version: it.version }
    }
};

const _: () = {
    fn traits(it: wit::Event) -> impl Wit + Data + Plain {
        it
    }
    fn cases(it: wit::Event) -> wit::Event {
        use wit::Event as It;
        match it {
            It::SpawnStarted(it) => It::SpawnStarted(is::<u64>(it)),
            It::SpawnExited(it) => It::SpawnExited(is::<u64>(it)),
            It::Frame(it) => It::Frame(is::<String>(it)),
            It::Answer(it) => It::Answer(is::<wit::Answer>(it)),
            It::Refusal(it) => It::Refusal(is::<wit::Refusal>(it)),
            It::Tick => It::Tick,
            It::ContextChanged => It::ContextChanged,
            It::NoteDelivered(it) => It::NoteDelivered(is::<String>(it)),
            It::HealNow(it) => It::HealNow(is::<wit::Heal>(it)),
            It::Load(it) => It::Load(is::<Vec<String>>(it)),
            It::Other(it) => It::Other(is::<wit::OtherEvent>(it)),
        }
    }
};

const _: () = {
    fn traits(it: wit::Guest) -> impl Plain + Clone {
        it
    }
    fn func_describe(this: &wit::Guest) -> wasmtime::component::TypedFunc<(), (wit::Description,)> {
        wit::Guest::func_describe(this)
    }
    fn call_describe<S: wasmtime::AsContextMut>(
        this: &wit::Guest,
        store: S,
    ) -> wasmtime::Result<wit::Description> {
        wit::Guest::call_describe(this, store)
    }
    fn func_step(
        this: &wit::Guest,
    ) -> wasmtime::component::TypedFunc<
        (&wit::State, &wit::Context, &wit::Event),
        (Result<wit::Outcome, String>,),
    > {
        wit::Guest::func_step(this)
    }
    fn call_step<S: wasmtime::AsContextMut>(
        this: &wit::Guest,
        store: S,
        arg0: &wit::State,
        arg1: &wit::Context,
        arg2: &wit::Event,
    ) -> wasmtime::Result<Result<wit::Outcome, String>> {
        wit::Guest::call_step(this, store, arg0, arg1, arg2)
    }
    fn func_snapshot(
        this: &wit::Guest,
    ) -> wasmtime::component::TypedFunc<(&wit::State,), (Result<wit::PaneSnapshot, String>,)> {
        wit::Guest::func_snapshot(this)
    }
    fn call_snapshot<S: wasmtime::AsContextMut>(
        this: &wit::Guest,
        store: S,
        arg0: &wit::State,
    ) -> wasmtime::Result<Result<wit::PaneSnapshot, String>> {
        wit::Guest::call_snapshot(this, store, arg0)
    }
    fn func_adopt(
        this: &wit::Guest,
    ) -> wasmtime::component::TypedFunc<
        (&wit::State, &wit::PaneSnapshot, &wit::Context),
        (Result<wit::State, String>,),
    > {
        wit::Guest::func_adopt(this)
    }
    fn call_adopt<S: wasmtime::AsContextMut>(
        this: &wit::Guest,
        store: S,
        arg0: &wit::State,
        arg1: &wit::PaneSnapshot,
        arg2: &wit::Context,
    ) -> wasmtime::Result<Result<wit::State, String>> {
        wit::Guest::call_adopt(this, store, arg0, arg1, arg2)
    }
    fn func_missing_servers(
        this: &wit::Guest,
    ) -> wasmtime::component::TypedFunc<(&[wit::CatalogRow], Option<&[String]>), (Vec<String>,)> {
        wit::Guest::func_missing_servers(this)
    }
    fn call_missing_servers<S: wasmtime::AsContextMut>(
        this: &wit::Guest,
        store: S,
        arg0: &[wit::CatalogRow],
        arg1: Option<&[String]>,
    ) -> wasmtime::Result<Vec<String>> {
        wit::Guest::call_missing_servers(this, store, arg0, arg1)
    }
};

const _: () = {
    fn traits(it: wit::GuestIndices) -> impl Plain + Clone {
        it
    }
    fn new<_T>(_instance_pre: &wasmtime::component::InstancePre<_T>) -> wasmtime::Result<wit::GuestIndices> {
        wit::GuestIndices::new(_instance_pre)
    }
    fn load(
        this: &wit::GuestIndices,
        store: impl wasmtime::AsContextMut,
        instance: &wasmtime::component::Instance,
    ) -> wasmtime::Result<wit::Guest> {
        wit::GuestIndices::load(this, store, instance)
    }
};

const _: () = {
    fn traits(it: wit::Heal) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Heal) {
        is::<&wit::Token>(&it.token);
        is::<&Option<String>>(&it.server);
    }
    fn literal(it: wit::Heal) -> wit::Heal {
        wit::Heal { token: it.token, server: it.server }
    }
};

const _: () = {
    fn traits(it: wit::HealAnswer) -> impl Wit + Data + Plain + Copy {
        it
    }
    fn fields(it: wit::HealAnswer) {
        is::<&wit::Token>(&it.token);
        is::<&wit::HealOutcome>(&it.outcome);
    }
    fn literal(it: wit::HealAnswer) -> wit::HealAnswer {
        wit::HealAnswer { token: it.token, outcome: it.outcome }
    }
};

const _: () = {
    fn traits(it: wit::HealOutcome) -> impl Wit + Data + Plain + Copy + Eq {
        it
    }
    fn cases(it: wit::HealOutcome) -> wit::HealOutcome {
        use wit::HealOutcome as It;
        match it {
            It::Started => It::Started,
            It::AlreadyHealing => It::AlreadyHealing,
            It::NoStatusYet => It::NoStatusYet,
            It::Connected => It::Connected,
        }
    }
};

const _: () = {
    fn traits(it: wit::Hold) -> impl Wit + Data + Plain + Copy {
        it
    }
    fn fields(it: wit::Hold) {
        is::<&wit::Millis>(&it.since);
        is::<&wit::Millis>(&it.until);
    }
    fn literal(it: wit::Hold) -> wit::Hold {
        wit::Hold { since: it.since, until: it.until }
    }
};

const _: () = {
    fn traits(it: wit::Input) -> impl Wit + Data + Plain + Copy {
        it
    }
    fn cases(it: wit::Input) -> wit::Input {
        use wit::Input as It;
        match it {
            It::Awaited => It::Awaited,
            It::Held(it) => It::Held(is::<wit::Hold>(it)),
            It::Flowing => It::Flowing,
            It::Closed => It::Closed,
        }
    }
};

fn policy_wit_millis(it: u64) -> wit::Millis {
    it
}

const _: () = {
    fn traits(it: wit::Note) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Note) {
        is::<&String>(&it.server);
        is::<&String>(&it.text);
    }
    fn literal(it: wit::Note) -> wit::Note {
        wit::Note { server: it.server, text: it.text }
    }
};

const _: () = {
    fn traits(it: wit::Notice) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Notice) {
        is::<&String>(&it.server);
        is::<&u32>(&it.episode);
        is::<&wit::Phase>(&it.state);
        is::<&String>(&it.step);
        is::<&Option<String>>(&it.error);
    }
    fn literal(it: wit::Notice) -> wit::Notice {
        wit::Notice {
            server: it.server,
            episode: it.episode,
            state: it.state,
            step: it.step,
            error: it.error,
        }
    }
};

const _: () = {
    fn traits(it: wit::OtherEvent) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::OtherEvent) {
        is::<&String>(&it.kind);
        is::<&String>(&it.json);
    }
    fn literal(it: wit::OtherEvent) -> wit::OtherEvent {
        wit::OtherEvent { kind: it.kind, json: it.json }
    }
};

const _: () = {
    fn traits(it: wit::Outcome) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Outcome) {
        is::<&wit::State>(&it.state);
        is::<&Vec<wit::Action>>(&it.actions);
        is::<&Option<wit::Millis>>(&it.tick_at);
    }
    fn literal(it: wit::Outcome) -> wit::Outcome {
        wit::Outcome { state: it.state, actions: it.actions, tick_at: it.tick_at }
    }
};

const _: () = {
    fn traits(it: wit::PaneSnapshot) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::PaneSnapshot) {
        is::<&bool>(&it.reported);
        is::<&bool>(&it.lacks_probe);
        is::<&u32>(&it.episodes);
        is::<&Vec<wit::ServerSnapshot>>(&it.servers);
    }
    fn literal(it: wit::PaneSnapshot) -> wit::PaneSnapshot {
        wit::PaneSnapshot {
            reported: it.reported,
            lacks_probe: it.lacks_probe,
            episodes: it.episodes,
            servers: it.servers,
        }
    }
};

const _: () = {
    fn traits(it: wit::Phase) -> impl Wit + Data + Plain + Copy + Eq {
        it
    }
    fn cases(it: wit::Phase) -> wit::Phase {
        use wit::Phase as It;
        match it {
            It::Ok => It::Ok,
            It::Checking => It::Checking,
            It::Healing => It::Healing,
            It::Restarting => It::Restarting,
            It::GaveUp => It::GaveUp,
        }
    }
};

const _: () = {
    fn traits(it: wit::Reconnect) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Reconnect) {
        is::<&wit::Token>(&it.token);
        is::<&String>(&it.server);
        is::<&Option<wit::Millis>>(&it.limit);
    }
    fn literal(it: wit::Reconnect) -> wit::Reconnect {
        wit::Reconnect { token: it.token, server: it.server, limit: it.limit }
    }
};

const _: () = {
    fn traits(it: wit::Refusal) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Refusal) {
        is::<&wit::Token>(&it.token);
        is::<&wit::RefusalKind>(&it.kind);
        is::<&String>(&it.reason);
    }
    fn literal(it: wit::Refusal) -> wit::Refusal {
        wit::Refusal { token: it.token, kind: it.kind, reason: it.reason }
    }
};

const _: () = {
    fn traits(it: wit::RefusalKind) -> impl Wit + Data + Plain + Copy + Eq {
        it
    }
    fn cases(it: wit::RefusalKind) -> wit::RefusalKind {
        use wit::RefusalKind as It;
        match it {
            It::NotNow => It::NotNow,
            It::ConfigChanged => It::ConfigChanged,
            It::Never => It::Never,
        }
    }
};

const _: () = {
    fn traits(it: wit::Request) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::Request) {
        is::<&wit::Token>(&it.token);
        is::<&String>(&it.server);
    }
    fn literal(it: wit::Request) -> wit::Request {
        wit::Request { token: it.token, server: it.server }
    }
};

const _: () = {
    fn traits(it: wit::ServerSnapshot) -> impl Wit + Data + Plain {
        it
    }
    fn fields(it: wit::ServerSnapshot) {
        is::<&String>(&it.name);
        is::<&String>(&it.status);
        is::<&wit::Phase>(&it.phase);
        is::<&Option<u32>>(&it.episode);
        is::<&u32>(&it.reconnects);
        is::<&u32>(&it.retries);
        is::<&Option<String>>(&it.last_error);
        is::<&Option<wit::Cause>>(&it.cause);
        is::<&Option<wit::Wait>>(&it.awaiting);
        is::<&bool>(&it.agent_told);
        is::<&bool>(&it.note_waiting);
    }
    fn literal(it: wit::ServerSnapshot) -> wit::ServerSnapshot {
        wit::ServerSnapshot {
            name: it.name,
            status: it.status,
            phase: it.phase,
            episode: it.episode,
            reconnects: it.reconnects,
            retries: it.retries,
            last_error: it.last_error,
            cause: it.cause,
            awaiting: it.awaiting,
            agent_told: it.agent_told,
            note_waiting: it.note_waiting,
        }
    }
};

fn policy_wit_state(it: Vec<u8>) -> wit::State {
    it
}
fn policy_wit_token(it: u64) -> wit::Token {
    it
}

const _: () = {
    fn traits(it: wit::Wait) -> impl Wit + Data + Plain + Copy {
        it
    }
    fn fields(it: wit::Wait) {
        is::<&wit::Awaited>(&it.what);
        is::<&Option<wit::Millis>>(&it.until);
    }
    fn literal(it: wit::Wait) -> wit::Wait {
        wit::Wait { what: it.what, until: it.until }
    }
};

const _: () = {
    fn traits(it: status::Attempt) -> impl Data + Plain + Eq {
        it
    }
    fn fields(it: status::Attempt) {
        is::<&String>(&it.timestamp);
        is::<&Option<String>>(&it.server);
        is::<&Option<String>>(&it.error);
    }
};

const _: () = {
    fn traits(it: status::Awaited) -> impl Data + Plain + Copy + Eq + From<wit::Awaited> + std::fmt::Display {
        it
    }
    fn cases(it: status::Awaited) -> status::Awaited {
        use status::Awaited as It;
        match it {
            It::Start => It::Start,
            It::NextReconnect => It::NextReconnect,
            It::ReconnectAnswer => It::ReconnectAnswer,
            It::Status => It::Status,
            It::IdleAgent => It::IdleAgent,
            It::Restart => It::Restart,
            It::QuietRetry => It::QuietRetry,
            It::LastingRepair => It::LastingRepair,
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: status::Cause) -> impl Data + Plain + Copy + Eq + From<wit::Cause> + std::fmt::Display {
        it
    }
    fn cases(it: status::Cause) -> status::Cause {
        use status::Cause as It;
        match it {
            It::Failed => It::Failed,
            It::TimedOut => It::TimedOut,
            It::Unreachable => It::Unreachable,
            It::Frozen => It::Frozen,
            It::Flapping => It::Flapping,
            It::TokenRejected => It::TokenRejected,
            It::SignInNeeded => It::SignInNeeded,
            It::ConfigChanged => It::ConfigChanged,
            It::Other => It::Other,
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: status::Counters) -> impl Data + Plain + Copy + Default + Eq {
        it
    }
    fn fields(it: status::Counters) {
        is::<&u32>(&it.episodes);
        is::<&u32>(&it.repairs);
        is::<&u32>(&it.give_ups);
        is::<&u32>(&it.reconnects);
        is::<&u32>(&it.restarts);
    }
};

const _: () = {
    fn traits(it: status::LongCall) -> impl Data + Plain + Eq {
        it
    }
    fn fields(it: status::LongCall) {
        is::<&String>(&it.server);
        is::<&u64>(&it.seconds);
    }
};

const _: () = {
    fn traits(it: status::ServerStatus) -> impl Data + Plain {
        it
    }
    fn fields(it: status::ServerStatus) {
        is::<&String>(&it.name);
        is::<&String>(&it.status);
        is::<&String>(&it.source);
        is::<&usize>(&it.tools);
        is::<&Phase>(&it.phase);
        is::<&u32>(&it.reconnects);
        is::<&Option<String>>(&it.last_error);
        is::<&Option<status::Cause>>(&it.cause);
        is::<&Option<status::Wait>>(&it.awaiting);
        is::<&bool>(&it.ignored);
    }
    fn is_down(this: &status::ServerStatus) -> bool {
        status::ServerStatus::is_down(this)
    }
    fn is_settled(this: &status::ServerStatus) -> bool {
        status::ServerStatus::is_settled(this)
    }
};

const _: () = {
    fn traits(it: status::Wait) -> impl Data + Plain + Copy + Eq {
        it
    }
    fn fields(it: status::Wait) {
        is::<&status::Awaited>(&it.what);
        is::<&Option<u64>>(&it.in_ms);
    }
};

const _: &str = supervisor::PANE_VARIABLE;

const _: () = {
    fn traits(
        it: supervisor::PolicyChange,
    ) -> impl Plain + Clone + Debug + PartialEq + Eq + serde::Serialize {
        it
    }
    fn cases(it: supervisor::PolicyChange) -> supervisor::PolicyChange {
        use supervisor::PolicyChange as It;
        match it {
            It::Swapped { now } => It::Swapped { now: is::<policy::PolicyInfo>(now) },
            It::Refused { reason } => It::Refused { reason: is::<String>(reason) },
            It::Demoted { failed, reason, now } => It::Demoted {
                failed: is::<policy::PolicyInfo>(failed),
                reason: is::<String>(reason),
                now: is::<policy::PolicyInfo>(now),
            },
            other => other,
        }
    }
};

const _: () = {
    fn traits(
        it: supervisor::Spawn,
    ) -> impl Plain + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord {
        it
    }
    fn fields(it: supervisor::Spawn) {
        is::<&u64>(&it.0);
    }
    fn literal(it: supervisor::Spawn) -> supervisor::Spawn {
        supervisor::Spawn(it.0)
    }
};

const _: () = {
    fn traits(
        it: supervisor::SwapError,
    ) -> impl Send + Sync + Unpin + Debug + std::error::Error + std::fmt::Display + From<policy::LoadError>
    {
        it
    }
    fn cases(it: supervisor::SwapError) -> supervisor::SwapError {
        use supervisor::SwapError as It;
        match it {
            It::Load(it) => It::Load(is::<policy::LoadError>(it)),
            It::Adopt { pane, fault } => {
                It::Adopt { pane: is::<String>(pane), fault: is::<policy::PolicyFault>(fault) }
            }
            It::Read(it) => It::Read(is::<io::Error>(it)),
            It::File { path, cause } => {
                It::File { path: is::<PathBuf>(path), cause: is::<Box<supervisor::SwapError>>(cause) }
            }
            other => other,
        }
    }
};

const _: () = {
    fn traits(it: supervisor::Swapped) -> impl Data + Plain + Eq {
        it
    }
    fn fields(it: supervisor::Swapped) {
        is::<&policy::PolicyInfo>(&it.policy);
        is::<&usize>(&it.panes);
    }
};

const _: &str = supervisor::control::FOLDER_VARIABLE;

const _: () = {
    fn traits(it: supervisor::control::Peer) -> impl Plain + Clone + Debug {
        it
    }
    fn all(folder: &Path) -> io::Result<Vec<supervisor::control::Peer>> {
        supervisor::control::Peer::all(folder)
    }
    async fn ask_all<
        T: Send + 'static,
        F: Future<Output = Result<T, supervisor::control::PeerError>> + Send + 'static,
    >(
        peers: Vec<supervisor::control::Peer>,
        ask: impl Fn(supervisor::control::Peer) -> F + Send + Sync,
    ) -> Vec<(supervisor::control::Peer, Result<T, supervisor::control::PeerError>)> {
        is_send(supervisor::control::Peer::ask_all(peers, ask)).await
    }
    fn pid(this: &supervisor::control::Peer) -> Option<u32> {
        supervisor::control::Peer::pid(this)
    }
    async fn panes(
        this: supervisor::control::Peer,
    ) -> Result<Vec<PaneStatus>, supervisor::control::PeerError> {
        is_send(supervisor::control::Peer::panes(this)).await
    }
    async fn pane(
        this: &supervisor::control::Peer,
        pane: &str,
    ) -> Result<PaneStatus, supervisor::control::PeerError> {
        is_send(supervisor::control::Peer::pane(this, pane)).await
    }
    async fn diagnose(
        this: &supervisor::control::Peer,
        pane: &str,
    ) -> Result<Vec<Problem>, supervisor::control::PeerError> {
        is_send(supervisor::control::Peer::diagnose(this, pane)).await
    }
    async fn heal(
        this: &supervisor::control::Peer,
        pane: &str,
        server: Option<&str>,
        accept_changes: bool,
    ) -> Result<HealOutcome, supervisor::control::PeerError> {
        is_send(supervisor::control::Peer::heal(this, pane, server, accept_changes)).await
    }
    fn load_missing(
        this: supervisor::control::Peer,
        pane: &str,
        rows: &[&launch::Row],
    ) -> impl Future<Output = Result<Vec<String>, supervisor::control::PeerError>> + use<> {
        supervisor::control::Peer::load_missing(this, pane, rows)
    }
    async fn reload_policy(
        this: supervisor::control::Peer,
        force: bool,
    ) -> Result<supervisor::Swapped, supervisor::control::PeerError> {
        is_send(supervisor::control::Peer::reload_policy(this, force)).await
    }
};

const _: () = {
    fn traits(
        it: supervisor::control::PeerError,
    ) -> impl Send + Sync + Unpin + Debug + std::error::Error + std::fmt::Display + From<io::Error> {
        it
    }
    fn cases(it: supervisor::control::PeerError) -> supervisor::control::PeerError {
        use supervisor::control::PeerError as It;
        match it {
            It::Gone => It::Gone,
            It::Frozen => It::Frozen,
            It::Refused(it) => It::Refused(is::<String>(it)),
            It::Io(it) => It::Io(is::<io::Error>(it)),
            other => other,
        }
    }
};

fn supervisor_control_default_folder() -> PathBuf {
    supervisor::control::default_folder()
}

const _: () = {
    fn traits(
        it: supervisor::files::SyncError,
    ) -> impl Send + Sync + Unpin + Debug + std::error::Error + std::fmt::Display {
        it
    }
    fn cases(it: supervisor::files::SyncError) -> supervisor::files::SyncError {
        use supervisor::files::SyncError as It;
        match it {
            It::Flawed { path, flaw } => {
                It::Flawed { path: is::<PathBuf>(path), flaw: is::<config::Flaw>(flaw) }
            }
            It::Io { path, cause } => It::Io { path: is::<PathBuf>(path), cause: is::<io::Error>(cause) },
            other => other,
        }
    }
};

const _: () = {
    fn traits(
        it: supervisor::files::Synced,
    ) -> impl Plain + Clone + Debug + Default + PartialEq + Eq + serde::Serialize {
        it
    }
    fn fields(it: supervisor::files::Synced) {
        is::<&Vec<String>>(&it.added);
        is::<&Vec<String>>(&it.replaced);
        is::<&Vec<String>>(&it.unchanged);
        is::<&Vec<String>>(&it.skipped);
    }
};

fn supervisor_files_read_bounded(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    supervisor::files::read_bounded(path, limit)
}
fn supervisor_files_sync(
    folder: &Path,
    rows: &[&launch::Row],
    dry_run: bool,
) -> Result<supervisor::files::Synced, supervisor::files::SyncError> {
    supervisor::files::sync(folder, rows, dry_run)
}
fn supervisor_files_write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    supervisor::files::write_atomically(path, bytes)
}

const _: () = {
    fn traits(it: supervisor::unix::OwnStdio) -> impl Send + Unpin {
        it
    }
    fn fields(it: supervisor::unix::OwnStdio) {
        is::<&Box<dyn tokio::io::AsyncRead + Send + Unpin>>(&it.input);
        is::<&Box<dyn tokio::io::AsyncWrite + Send + Unpin>>(&it.output);
    }
    fn open() -> io::Result<supervisor::unix::OwnStdio> {
        supervisor::unix::OwnStdio::open()
    }
};

const _: i32 = supervisor::unix::SIGKILL;
const _: i32 = supervisor::unix::SIGTERM;
fn supervisor_unix_exec(command: std::process::Command) -> io::Error {
    supervisor::unix::exec(command)
}
fn supervisor_unix_exit_like(status: std::process::ExitStatus) -> ! {
    supervisor::unix::exit_like(status)
}
fn supervisor_unix_forward_signals(supervisor: &Supervisor, pane: &str) -> io::Result<()> {
    supervisor::unix::forward_signals(supervisor, pane)
}
fn supervisor_unix_stdin_is_ready(patience: std::time::Duration) -> bool {
    supervisor::unix::stdin_is_ready(patience)
}
fn supervisor_unix_stdout_is_closed() -> bool {
    supervisor::unix::stdout_is_closed()
}
fn supervisor_unix_terminal_rows() -> Option<usize> {
    supervisor::unix::terminal_rows()
}

const _: () = {
    fn traits(
        it: text::NotText,
    ) -> impl Plain + Debug + PartialEq + Eq + std::error::Error + std::fmt::Display {
        it
    }
    fn fields(it: text::NotText) {
        is::<&usize>(&it.line);
    }
    fn literal(it: text::NotText) -> text::NotText {
        text::NotText { line: it.line }
    }
};

fn text_decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, text::NotText> {
    text::decode(bytes)
}
fn text_decode_lossy(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    text::decode_lossy(bytes)
}
fn text_is_unprintable(c: char) -> bool {
    text::is_unprintable(c)
}
fn text_printable(text: &str) -> String {
    text::printable(text)
}
fn text_shorten(text: &str, most: usize) -> String {
    text::shorten(text, most)
}
fn user_message(text: &str) -> String {
    mcpmend::user_message(text)
}
