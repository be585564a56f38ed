//! A command line, as data.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// How to start a CLI. Clones share their environment until one changes it.
#[derive(Clone, PartialEq, Eq)]
pub struct Invocation {
    /// The CLI, or something that runs it.
    pub program: PathBuf,
    /// They must ask for stream-json both ways; see [`STREAM_JSON_ARGS`](crate::STREAM_JSON_ARGS).
    pub args: Vec<OsString>,
    /// The project's folder, as an absolute path.
    pub cwd: PathBuf,
    env: Arc<BTreeMap<OsString, OsString>>,
}

impl Invocation {
    /// With no arguments and an empty environment. `.envs(std::env::vars_os())` passes yours on.
    pub fn new(program: impl Into<PathBuf>, cwd: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), args: Vec::new(), cwd: cwd.into(), env: Arc::default() }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets variables.
    #[must_use]
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.env_mut().extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// The whole environment.
    pub fn env(&self) -> &BTreeMap<OsString, OsString> {
        &self.env
    }

    /// The whole environment, to change.
    pub fn env_mut(&mut self) -> &mut BTreeMap<OsString, OsString> {
        Arc::make_mut(&mut self.env)
    }

    /// One variable.
    pub fn var(&self, name: &str) -> Option<String> {
        self.env.get(self.spelling(name)?).map(|value| value.to_string_lossy().into_owned())
    }

    /// Removes a variable, and returns it.
    pub(crate) fn take_var(&mut self, name: &str) -> Option<String> {
        let key = self.spelling(name)?.to_owned();
        self.env_mut().remove(&key).map(|value| value.to_string_lossy().into_owned())
    }

    /// Windows takes a name in any case.
    fn spelling(&self, name: &str) -> Option<&OsString> {
        let in_any_case = || self.env.keys().find(|key| cfg!(windows) && key.eq_ignore_ascii_case(name));
        self.env.get_key_value(OsStr::new(name)).map(|(key, _)| key).or_else(in_any_case)
    }

    /// The command that starts it, with exactly its environment.
    pub fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.args).current_dir(&self.cwd).env_clear().envs(self.env.iter());
        command
    }
}

/// Arguments and variables may hold secrets.
impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation")
            .field("program", &self.program)
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}
