//! The folder and the environment that an agent is started with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpmend::internal::http::{CHECKS_CERTIFICATES, NETWORK_VARIABLES};
use mcpmend::internal::unix::Process;

#[derive(Clone)]
pub struct Place {
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
}

impl Place {
    /// That of an agent which is started from where this command is.
    pub fn here() -> Result<Self> {
        let text = |word: std::ffi::OsString| word.into_string().ok();
        Ok(Self {
            cwd: std::env::current_dir().context("can't tell the current folder")?,
            env: std::env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))).collect(),
        })
    }

    /// That of an agent which runs. It may pass few of its variables to its servers.
    pub fn of(agent: &Process) -> Self {
        let details = agent.details();
        Self { env: details.env(), cwd: details.cwd.or(std::env::current_dir().ok()).unwrap_or_default() }
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str)
    }

    /// A shim does its agent's networking, so it takes these from the agent's process if they are not passed on. Gemini CLI
    /// keeps a certificate's path and a proxy's password from its servers.
    pub fn network_setting(&self, name: &str) -> Option<String> {
        self.var(name)
            .filter(|_| NETWORK_VARIABLES.contains(&name) || name == CHECKS_CERTIFICATES)
            .map(Into::into)
    }

    /// The file or folder that a variable names.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        self.var(variable).filter(|path| !path.is_empty()).map(|path| self.cwd.join(path))
    }

    pub fn home(&self) -> PathBuf {
        self.path("HOME").or_else(std::env::home_dir).unwrap_or_default()
    }

    pub fn config_home(&self) -> PathBuf {
        self.path("XDG_CONFIG_HOME").unwrap_or_else(|| self.home().join(".config"))
    }

    /// Where a desktop program of this name keeps its settings.
    pub fn app_folder(&self, name: &str) -> PathBuf {
        let all = if cfg!(target_os = "macos") {
            self.home().join("Library/Application Support")
        } else {
            self.config_home()
        };
        all.join(name)
    }

    pub fn repository(&self) -> Option<&Path> {
        self.cwd.ancestors().find(|folder| folder.join(".git").exists())
    }

    /// The folders from `top` down to its own.
    pub fn folders_from(&self, top: &Path) -> impl Iterator<Item = &Path> {
        Vec::from_iter(self.cwd.ancestors().take_while(|folder| folder.starts_with(top))).into_iter().rev()
    }
}
