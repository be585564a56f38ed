//! `mcpmend policy`: the life cycle of the policy file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpmend::harness::{self, Verdict};
use mcpmend::policy::{BUILTIN, LoadError, Policy, PolicyInfo, Runtime, limits};
use mcpmend::supervisor::control::Peer;
use mcpmend::supervisor::files::{read_bounded, write_atomically};
use serde_json::{Value, json};

use crate::args::Policy as Command;
use crate::output::{BAD, GOOD, Output, count, indented, paint, plain, table};
use crate::shared::Config;
use crate::{peers, replay};

/// Added to the policy file's name: the policy before the last swap, the one that the last
/// rollback took out, and a file that a swap found unreadable.
const PREVIOUS: &str = "previous";
const ROLLED_BACK: &str = "rolled-back";
const DAMAGED: &str = "damaged";

pub async fn policy(command: Command, output: &Output) -> Result<ExitCode> {
    let options = Config::load()?.options;
    let store = Store { runtime: Runtime::new(options.cache_dir.as_deref())?, file: options.policy_file };
    match command {
        Command::Show => store.show(output).await,
        Command::Export { file } => store.export(&file, output),
        Command::Check { file } => {
            let checked = store.check(&read(&file)?);
            output.report(checked.passed(), &checked.json(), || checked.text(&file))
        }
        Command::Swap { file } => store.swap(&file, output).await,
        Command::Rollback => store.roll_back(output).await,
        Command::Replay { journal, policy: None } => replay::replay(&journal, &store.known()?, false, output),
        Command::Replay { journal, policy: Some(file) } => {
            let policy =
                store.runtime.load(&read(&file)?).with_context(|| format!("policy {}", file.display()))?;
            replay::replay(&journal, &[policy], true, output)
        }
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    read_bounded(file, limits::FILE_BYTES).with_context(|| format!("can't read {}", file.display()))
}

struct Store {
    runtime: Runtime,
    file: Option<PathBuf>,
}

impl Store {
    fn file(&self) -> Result<&Path> {
        self.file
            .as_deref()
            .context("there is no home to keep a policy in; set `policy` (or MCPMEND_POLICY) to a path")
    }

    /// None while the built-in policy is in force.
    fn installed(&self) -> Result<Option<Vec<u8>>> {
        self.file.as_deref().filter(|file| file.exists()).map(read).transpose()
    }

    /// Every policy that may have written a journal here.
    fn known(&self) -> Result<Vec<Arc<Policy>>> {
        let files = self.file.iter().flat_map(|file| {
            [file.clone(), file.with_added_extension(PREVIOUS), file.with_added_extension(ROLLED_BACK)]
        });
        let loaded = files.filter_map(|file| self.runtime.load(&read(&file).ok()?).ok());
        Ok(loaded.chain([self.runtime.builtin()?]).collect())
    }

    async fn show(&self, output: &Output) -> Result<ExitCode> {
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
            *running.entry((pane.policy.to_string(), &pane.policy_trouble)).or_default() += 1;
        }

        let file = self.file.as_ref().map(|file| file.to_string_lossy());
        let panes: Vec<_> = census
            .panes
            .iter()
            .map(|(_, pane)| json!({ "id": pane.id, "policy": pane.policy, "trouble": pane.policy_trouble }))
            .collect();
        let json = json!({ "policy": policy.info(), "builtin": is_builtin, "file": file, "error": error, "panes": panes });
        output.report(error.is_none() && running.keys().all(|(_, trouble)| trouble.is_none()), &json, || {
            let origin = if is_builtin { "built in" } else { "from the file" };
            let absent = if is_builtin && error.is_none() { " (not there)" } else { "" };
            let mut text = format!(
                "Policy  {}, {origin}\nFile    {}{absent}\n",
                plain(policy.info()),
                plain(file.as_deref().unwrap_or("none"))
            );
            text.extend(error.as_deref().map(indented));
            for ((policy, trouble), panes) in &running {
                text += &format!("Running {} in {}\n", plain(policy), count(panes, "pane"));
                text.extend(trouble.as_deref().filter(|_| error.is_none()).map(indented));
            }
            text
        })
    }

    fn export(&self, to: &Path, output: &Output) -> Result<ExitCode> {
        let bytes = self.installed()?.unwrap_or_else(|| BUILTIN.into());
        let policy = self.runtime.load(&bytes).context("the installed policy file can't be used")?;
        let is_free = !to.exists() || read(to).is_ok_and(|old| old.is_empty() || old.starts_with(b"\0asm"));
        ensure!(is_free, "{} exists and is not WebAssembly; choose another name", to.display());
        write_atomically(to, &bytes).with_context(|| format!("can't write {}", to.display()))?;
        let json = json!({ "policy": policy.info(), "file": to.to_string_lossy() });
        output.report(true, &json, || format!("Wrote {} to {}\n", plain(policy.info()), plain(to.display())))
    }

    fn check(&self, bytes: &[u8]) -> Checked {
        Checked(self.runtime.load(bytes).map(|policy| (policy.info().clone(), harness::check(&policy))))
    }

    async fn swap(&self, from: &Path, output: &Output) -> Result<ExitCode> {
        let (bytes, file) = (read(from)?, self.file()?);
        let checked = self.check(&bytes);
        let (Ok((policy, _)), true) = (&checked.0, checked.passed()) else {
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

    async fn roll_back(&self, output: &Output) -> Result<ExitCode> {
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
        format!("{verb} {}. {} took it.\n{refusals}", plain(policy), count(took, "running pane"))
    })
}

struct Checked(Result<(PolicyInfo, Verdict), LoadError>);

impl Checked {
    fn passed(&self) -> bool {
        self.0.as_ref().is_ok_and(|(_, verdict)| verdict.passed())
    }

    fn json(&self) -> Value {
        match &self.0 {
            Ok((policy, verdict)) => {
                json!({ "passed": self.passed(), "policy": policy, "findings": verdict.findings, "peak": verdict.peak })
            }
            Err(error) => json!({ "passed": false, "error": error.to_string() }),
        }
    }

    fn text(&self, file: &Path) -> String {
        let (policy, verdict) = match &self.0 {
            Ok(checked) => checked,
            Err(error) => {
                return format!(
                    "{} {}\n",
                    paint(BAD, "✗"),
                    plain(format!("{} is refused: {error}", file.display()))
                );
            }
        };
        let findings = verdict.findings.iter().map(|finding| match &finding.failure {
            None => format!("{} {}\n", paint(GOOD, "✓"), finding.scenario),
            Some(failure) => format!("{} {}\n{}", paint(BAD, "✗"), finding.scenario, indented(failure)),
        });
        let used = [
            ("fuel", verdict.peak.fuel, limits::FUEL),
            ("memory, bytes", verdict.peak.memory_bytes as u64, limits::MEMORY_BYTES as u64),
            ("state, bytes", verdict.peak.state_bytes as u64, limits::STATE_BYTES as u64),
        ];
        let rows = used.map(|(what, peak, limit)| [what.into(), peak.to_string(), limit.to_string()]);
        let head = format!("{}\n\n{} has the interface, and no imports\n", plain(policy), paint(GOOD, "✓"));
        head + &findings.collect::<String>() + "\n" + &table(["IN ONE STEP", "MOST USED", "LIMIT"], rows)
    }
}
