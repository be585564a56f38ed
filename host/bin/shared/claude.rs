//! Finding the real CLI.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcpmend::Invocation;
use mcpmend::internal::prefix;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::Config;
use super::launcher::Launcher;
use super::log::say_aside;
use super::sdk::Sdk;

/// Counts the wrappers above this process. Agents may start agents, but not this deep: a `claude`
/// that is a script or a copy of the wrapper would otherwise start itself for ever.
const DEPTH_VARIABLE: &str = "MCPMEND_DEPTH";
const DEEPEST: u32 = 16;

impl Config {
    /// The real CLI with these arguments, in this folder and environment.
    pub fn claude(&self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Invocation> {
        let depth: u32 = std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0);
        ensure!(
            depth < DEEPEST,
            "`claude` leads back to this wrapper; set `claude` (or MCPMEND_CLAUDE) to the real CLI's path"
        );
        let cwd = std::env::current_dir().context("can't tell the current folder")?;
        let mut invocation = Invocation::new(self.find_claude()?, cwd).args(args).envs(std::env::vars_os());
        prefix::withdraw(&mut invocation);
        Ok(invocation.envs([(DEPTH_VARIABLE, (depth + 1).to_string())]))
    }

    /// Whether the settings say which CLI to run.
    #[allow(dead_code, reason = "only `check` can do without a CLI")]
    pub fn names_claude(&self) -> bool {
        self.claude.is_some()
    }

    fn find_claude(&self) -> Result<PathBuf> {
        let name = self.claude.as_deref().unwrap_or(Path::new("claude"));
        // A relative entry of `PATH` would be the project's folder.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(std::env::split_paths(&path).filter(|folder| folder.is_absolute()))?;
        let found: Vec<_> = which::which_in_all(name, Some(path), ".").into_iter().flatten().collect();
        match found.iter().find(|program| !is_wrapper(program)) {
            Some(program) => Ok(program.clone()),
            None if self.claude.is_none() => {
                Sdk::calling().into_iter().chain(Sdk::beside_us()).find_map(|sdk| sdk.cli).context(
                    "there is no `claude` on PATH; install Claude Code, or set `claude` (or MCPMEND_CLAUDE) to its path",
                )
            }
            None if found.is_empty() => {
                bail!(
                    "the `claude` setting is {}, which is not a program; set it to the real CLI's path",
                    name.display()
                )
            }
            None => bail!("the `claude` setting is this wrapper itself; set it to the real CLI's path"),
        }
    }

    /// Without the wrapper, an SDK would have run its own CLI. One that the user has named is their choice.
    #[allow(dead_code, reason = "only the wrapper is started by an SDK")]
    pub fn advise_on(&self, cli: &Invocation) -> Option<JoinHandle<impl Sized + use<>>> {
        self.claude
            .is_none()
            .then(|| tokio::spawn(timeout(Duration::from_secs(2), warn_if_too_old(cli.clone()))))
    }
}

async fn warn_if_too_old(cli: Invocation) -> Option<()> {
    let sdk =
        spawn_blocking(Sdk::calling).await.ok()?.filter(|sdk| sdk.cli.as_ref() != Some(&cli.program))?;
    let (path, found, wanted) = (cli.program.display(), version_of(&cli).await?, sdk.cli_version);
    let numbers = |version: &str| version.split('.').map(|it| it.parse().ok()).collect::<Option<Vec<u32>>>();
    if numbers(&found)? < numbers(&wanted)? {
        let own = sdk.cli.as_ref().and_then(|own| shlex::try_quote(own.to_str()?).ok());
        let own = own.map(|own| format!(", or set MCPMEND_CLAUDE={own}")).unwrap_or_default();
        say_aside(format!(
            "{path} is Claude Code {found}, too old for this SDK, which was made for {wanted}; update it{own}"
        ))
        .await;
    }
    Some(())
}

async fn version_of(cli: &Invocation) -> Option<String> {
    let mut command = tokio::process::Command::new(&cli.program);
    command.arg("--version").env_clear().envs(cli.env()).stdin(Stdio::null()).kill_on_drop(true);
    String::from_utf8(command.output().await.ok()?.stdout).ok()?.split_whitespace().next().map(Into::into)
}

/// With a prefix that can't be run, every Bash call would fail and no hook could block. So the CLI gets the launcher's copy.
#[allow(dead_code, reason = "only the wrapper runs an agent under the prefix")]
pub fn set_prefix(cli: &mut Invocation) -> Result<()> {
    let (launcher, mut prefixed) = (Launcher::of_this_installation()?, cli.clone());
    prefix::offer(&mut prefixed, &launcher.prefix())?;
    launcher.install()?;
    *cli = prefixed;
    Ok(())
}

/// For a CLI that has the prefix. With the hooks, the person hears of its servers in the conversation.
#[allow(dead_code, reason = "as above")]
pub fn add_hooks(cli: &mut Invocation) -> Result<()> {
    let file = Launcher::of_this_installation()?.install_hooks()?;
    cli.args.splice(..0, ["--settings".into(), file.into()]);
    Ok(())
}

fn is_wrapper(program: &Path) -> bool {
    let own = std::env::current_exe().and_then(|own| own.canonicalize()).ok();
    program.canonicalize().is_ok_and(|real| real.ends_with("mcpmend-claude") || Some(real) == own)
}
