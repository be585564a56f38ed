//! How a supervisor and its panes are set up.

use std::path::PathBuf;
use std::sync::Arc;

use super::SettingsFile;
use crate::claude::Invocation;
use crate::settings::Settings;

/// What the safe profile means for a command, where that is not dropping the shell prefix.
pub type SafeProfile = Arc<dyn Fn(&mut Invocation) + Send + Sync>;

/// How a [`Supervisor`](super::Supervisor) is set up. Start from [`Self::standalone`], which is also the default, and change fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// For panes that bring none of their own.
    pub settings: Settings,
    /// A policy to run in place of the built-in one while this file exists. It is looked at every two seconds.
    /// `mcpmend policy swap` reaches only a supervisor that has the commands' own, which [`default_policy_file`] gives.
    pub policy_file: Option<PathBuf>,
    /// Where compiled policies are kept. What is there is run as native code, so only you should be able to write to it.
    pub cache_dir: Option<PathBuf>,
    /// Where each pane's journal is written.
    pub journal_dir: Option<PathBuf>,
    /// Where the [history](crate::history) of episodes is written. That of the commands is `~/.local/state/mcpmend/history`.
    pub history_dir: Option<PathBuf>,
    /// The program `mcpmend-prefix`, with `mcpmend` beside it, both of this release. With it, each stdio server gets a shim,
    /// unless its CLI has a shell prefix already. On Windows it does nothing.
    pub shim_prefix: Option<PathBuf>,
    /// Whether the notices on a client's stream have the shape that AgentMux's user interface reads.
    pub agentmux_frames: bool,
    /// How many events a listener may fall behind before it misses some.
    pub event_backlog: usize,
    #[doc(hidden)]
    pub settings_file: Option<SettingsFile>,
}

impl Options {
    /// With [`Settings::standalone`]: no server is required, and a shell prefix is never dropped. It writes no file.
    pub fn standalone() -> Self {
        Self {
            settings: Settings::standalone(),
            policy_file: None,
            cache_dir: None,
            journal_dir: None,
            history_dir: None,
            shim_prefix: None,
            agentmux_frames: false,
            event_backlog: 4096,
            settings_file: None,
        }
    }

    /// With [`Settings::agentmux`] and [AgentMux's frames](Self::agentmux_frames). Its restart drops only the shell prefix that you name as your own:
    ///
    /// ```
    /// let mut options = mcpmend::Options::agentmux();
    /// options.settings.own_prefix = Some("/opt/agentmux/bin/shell-prefix".into());
    /// ```
    pub fn agentmux() -> Self {
        Self { settings: Settings::agentmux(), agentmux_frames: true, ..Self::standalone() }
    }
}

/// The file that `mcpmend policy swap` writes, unless its `policy` setting names another. None without a home.
pub fn default_policy_file() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let data =
        given.or_else(|| Some(std::env::home_dir()?.join(".local/share")).filter(|it| it.is_absolute()))?;
    Some(data.join("mcpmend/policy.wasm"))
}

impl Default for Options {
    fn default() -> Self {
        Self::standalone()
    }
}

/// How a pane is set up.
#[derive(Clone)]
pub struct PaneOptions {
    pub(super) id: String,
    pub(super) settings: Option<Settings>,
    pub(super) safe_profile: Option<SafeProfile>,
    pub(super) gives_shims: bool,
}

impl PaneOptions {
    /// `id` names the pane in events and commands.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), settings: None, safe_profile: None, gives_shims: true }
    }

    /// In place of the supervisor's.
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// Keeps [`Options::shim_prefix`] from this pane's CLI. Call it for a CLI that can't run that program, as in a container.
    #[must_use]
    pub fn without_shims(self) -> Self {
        Self { gives_shims: false, ..self }
    }

    /// What the safe profile means for your command, in place of dropping `CLAUDE_CODE_SHELL_PREFIX`.
    ///
    /// A restart goes there only if [`Settings::drop_prefix`] is set, or the CLI has your [`Settings::own_prefix`].
    /// Then `change` is called as that spawn and each later one begins. It may call the supervisor.
    #[must_use]
    pub fn safe_profile(self, change: impl Fn(&mut Invocation) + Send + Sync + 'static) -> Self {
        Self { safe_profile: Some(Arc::new(change)), ..self }
    }
}
