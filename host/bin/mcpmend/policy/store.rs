//! The life cycle of the policy file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpmend::Options;
use mcpmend::internal::files::write_atomically;
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::policy::{BUILTIN, Policy, PolicyInfo, Runtime};
use serde_json::json;

use super::check::Checked;
use super::read;
use crate::output::{Output, count, indented, plain};
use crate::peers;
use crate::shared::Config;

/// Added to the policy file's name: the policy before the last swap, the one that the last
/// rollback took out, and a file that a swap found unreadable.
const PREVIOUS: &str = "previous";
const ROLLED_BACK: &str = "rolled-back";
const DAMAGED: &str = "damaged";

pub struct Store {
    pub runtime: Runtime,
    pub options: Options,
}

impl Store {
    pub fn open() -> Result<Self> {
        let options = Config::load()?.options;
        Ok(Self { runtime: Runtime::new(options.cache_dir.as_deref())?, options })
    }

    fn file(&self) -> Result<&Path> {
        (self.options.policy_file.as_deref())
            .context("there is no home to keep a policy in; set `policy` (or MCPMEND_POLICY) to a path")
    }

    /// None while the built-in policy is in force.
    fn installed(&self) -> Result<Option<Vec<u8>>> {
        self.options.policy_file.as_deref().filter(|file| file.exists()).map(read).transpose()
    }

    pub fn in_force(&self) -> Result<Vec<u8>> {
        Ok(self.installed()?.unwrap_or_else(|| BUILTIN.into()))
    }

    /// Every policy that may have written a journal here.
    pub fn known(&self) -> Result<Vec<Arc<Policy>>> {
        let files = self.options.policy_file.iter().flat_map(|file| {
            [file.clone(), file.with_added_extension(PREVIOUS), file.with_added_extension(ROLLED_BACK)]
        });
        let loaded = files.filter_map(|file| self.runtime.load(&read(&file).ok()?).ok());
        Ok(loaded.chain([self.runtime.builtin()?]).collect())
    }

    pub async fn show(&self, output: &Output) -> Result<ExitCode> {
        let installed = self.installed()?.map(|bytes| self.runtime.load(&bytes)).transpose();
        let (policy, error) = match installed {
            Ok(policy) => (policy, None),
            Err(error) => (None, Some(format!("the policy file is not used: {error}"))),
        };
        let is_builtin = policy.is_none();
        let policy = policy.map_or_else(|| self.runtime.builtin(), Ok)?;
        let census = peers::census().await?;
        let mut running = BTreeMap::<_, usize>::new();
        for (_, pane) in &census.panes {
            let troubles: Vec<_> = pane.policy_trouble.iter().chain(&pane.settings_trouble).collect();
            *running.entry((pane.policy.to_string(), troubles)).or_default() += 1;
        }

        let file = self.options.policy_file.as_ref().map(|file| file.to_string_lossy());
        let panes: Vec<_> = census
            .panes
            .iter()
            .map(|(_, pane)| json!({ "id": pane.id, "policy": pane.policy, "trouble": pane.policy_trouble, "settings_trouble": pane.settings_trouble }))
            .collect();
        let json = json!({ "policy": policy.info(), "builtin": is_builtin, "file": file, "error": error, "panes": panes });
        output.report(
            error.is_none() && running.keys().all(|(_, troubles)| troubles.is_empty()),
            &json,
            || {
                let origin = if is_builtin { "built in" } else { "from the file" };
                let absent = if is_builtin && error.is_none() { " (not there)" } else { "" };
                let mut text = format!(
                    "Policy  {}, {origin}\nFile    {}{absent}\n",
                    plain(policy.info()),
                    plain(file.as_deref().unwrap_or("none"))
                );
                text.extend(error.as_deref().map(indented));
                for ((policy, troubles), panes) in &running {
                    text += &format!("Running {} in {}\n", plain(policy), count(panes, "supervisor"));
                    text.extend(troubles.iter().filter(|_| error.is_none()).map(|trouble| indented(trouble)));
                }
                text
            },
        )
    }

    pub fn export(&self, to: &Path, output: &Output) -> Result<ExitCode> {
        let bytes = self.in_force()?;
        let policy = self.runtime.load(&bytes).context("the installed policy file can't be used")?;
        let is_free = !to.exists() || read(to).is_ok_and(|old| old.is_empty() || old.starts_with(b"\0asm"));
        ensure!(is_free, "{} exists and is not WebAssembly; choose another name", to.display());
        write_atomically(to, &bytes).with_context(|| format!("can't write {}", to.display()))?;
        let json = json!({ "policy": policy.info(), "file": to.to_string_lossy() });
        output.report(true, &json, || format!("Wrote {} to {}\n", plain(policy.info()), plain(to.display())))
    }

    pub async fn check(&self, file: Option<&Path>, output: &Output) -> Result<ExitCode> {
        let bytes = file.map_or_else(|| self.in_force(), read)?;
        let checked = Checked::new(self.runtime.load(&bytes), &self.options.settings).await?;
        let name = file.unwrap_or(Path::new("The installed policy"));
        output.report(checked.passed().is_some(), &checked.json(), || checked.text(name))
    }

    pub async fn swap(&self, from: &Path, output: &Output) -> Result<ExitCode> {
        let (bytes, file) = (read(from)?, self.file()?);
        let checked = Checked::new(self.runtime.load(&bytes), &self.options.settings).await?;
        let Some(policy) = checked.passed() else {
            return output.report(false, &checked.json(), || checked.text(from) + "Nothing was swapped.\n");
        };
        let install = || {
            fs::create_dir_all(file.parent().unwrap_or(file))?;
            match self.installed()? {
                Some(old) if old == bytes => {}
                Some(old) if self.runtime.load(&old).is_ok() => {
                    write_atomically(&file.with_added_extension(PREVIOUS), &old)?
                }
                Some(old) => write_atomically(&file.with_added_extension(DAMAGED), &old)?,
                None => drop(fs::remove_file(file.with_added_extension(PREVIOUS))),
            }
            anyhow::Ok(write_atomically(file, &bytes)?)
        };
        install().with_context(|| format!("can't install {}", file.display()))?;
        announce("Installed", policy, false, output).await
    }

    pub async fn roll_back(&self, output: &Output) -> Result<ExitCode> {
        let file = self.file()?;
        let previous = file.with_added_extension(PREVIOUS);
        let before = read(&previous).ok().and_then(|bytes| Some((self.runtime.load(&bytes).ok()?, bytes)));
        let verb = if file.exists() { "Back to" } else { "There is no swap to undo; the policy is" };
        let restore = || {
            let Some(current) = self.installed()? else { return self.runtime.builtin().map_err(Into::into) };
            write_atomically(&file.with_added_extension(ROLLED_BACK), &current)?;
            let Some((policy, bytes)) = before else {
                fs::remove_file(file)?;
                return self.runtime.builtin().map_err(Into::into);
            };
            write_atomically(file, &bytes)?;
            fs::remove_file(&previous)?;
            anyhow::Ok(policy)
        };
        let policy = restore().with_context(|| format!("can't roll {} back", file.display()))?;
        announce(verb, policy.info(), true, output).await
    }
}

/// Has every process read its policy file now, and reports how many panes then run `policy`.
async fn announce(verb: &str, policy: &PolicyInfo, force: bool, output: &Output) -> Result<ExitCode> {
    let (mut took, mut refused) = (0, Vec::new());
    for (peer, answer) in Peer::ask_all(peers::all()?, |peer| peer.reload_policy(force)).await {
        match answer {
            Ok(swapped) if swapped.policy == *policy => took += swapped.panes,
            Ok(swapped) => refused.push(format!(
                "process {}: it has another `policy` setting, and runs {}",
                peer.pid().unwrap_or_default(),
                swapped.policy
            )),
            Err(error) => refused.push(peers::failure(&peer, &error)),
        }
    }
    output.report(refused.is_empty(), &json!({ "policy": policy, "panes": took, "refused": refused }), || {
        let refusals: String = refused.iter().map(|line| indented(&format!("! {line}"))).collect();
        let have = if took == 1 { "has" } else { "have" };
        format!("{verb} {}. {} {have} it.\n{refusals}", plain(policy), count(took, "running supervisor"))
    })
}
