//! `mcpmend policy replay`: where a candidate, or other settings, would have made a difference.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::text::decode_lossy;
use mcpmend::journal::{self, Checkpoint, Decision, Difference, Entry, Journal, Replayed};
use mcpmend::policy::{Policy, PolicyInfo};
use serde::Serialize;
use serde_json::{Value, json};

use super::store::Store;
use super::timeline::{actions, decision, event, time, timeline};
use crate::args::Replay;
use crate::output::{BAD, BUSY, FAINT, GOOD, Output, STRONG, count, indented, paint, plain};
use crate::shared::Overlay;

/// How many kinds of difference the summary's text has.
const KINDS_SHOWN: usize = 20;

const OUTDATED: &str = "it was written under an earlier policy interface";

pub fn replay(args: &Replay, store: &Store, output: &Output) -> Result<ExitCode> {
    let cast = Cast::new(args, store)?;
    match &args.journals[..] {
        [path] if !path.is_dir() => {
            cast.replay(path).with_context(|| format!("journal {}", path.display()))?.report(output)
        }
        [] => {
            let folder = store.options.journal_dir.clone().filter(|folder| folder.is_dir());
            summarise(&[folder.context("no agent has written a journal here yet; name one")?], &cast, output)
        }
        paths => summarise(paths, &cast, output),
    }
}

/// Who takes the steps again, and with what.
struct Cast {
    policies: Vec<Arc<Policy>>,
    /// The one policy takes every step. Otherwise each takes those that it wrote.
    is_candidate: bool,
    settings: Option<Overlay>,
}

impl Cast {
    fn new(args: &Replay, store: &Store) -> Result<Self> {
        let settings = args.settings.as_deref().map(Overlay::read).transpose()?;
        let candidate = match &args.policy {
            Some(file) => store
                .runtime
                .load(&super::read(file)?)
                .with_context(|| format!("policy {}", file.display()))?,
            None if settings.is_some() => {
                store.runtime.load(&store.in_force()?).context("the installed policy")?
            }
            None => return Ok(Self { policies: store.known()?, is_candidate: false, settings }),
        };
        if let Some(overlay) = &settings {
            let checked = candidate.check_settings(&overlay.over(&(&store.options.settings).into()));
            checked.with_context(|| format!("the policy {} refuses the settings", candidate.info()))?;
        }
        Ok(Self { policies: vec![candidate], is_candidate: true, settings })
    }

    fn choose(&self, checkpoint: &Checkpoint) -> Option<&Policy> {
        self.policies
            .iter()
            .map(Arc::as_ref)
            .find(|policy| self.is_candidate || *policy.info() == checkpoint.policy)
    }

    fn replay(&self, path: &Path) -> Result<Run> {
        let mut journal = read(path)?;
        if journal.is_outdated {
            let unknown =
                journal.entries.iter().find_map(|entry| Some(entry.checkpoint.as_ref()?.policy.clone()));
            return Ok(Run { journal, replayed: Replayed::default(), unknown });
        }
        let (mut unknown, mut is_rerun) = (None, self.settings.is_none());
        for checkpoint in journal.entries.iter_mut().filter_map(|entry| entry.checkpoint.as_mut()) {
            match self.choose(checkpoint) {
                Some(policy) => is_rerun &= *policy.info() == checkpoint.policy,
                None => _ = unknown.get_or_insert_with(|| checkpoint.policy.clone()),
            }
            self.settings.iter().for_each(|overlay| checkpoint.settings = overlay.over(&checkpoint.settings));
        }
        let mut replayed = journal::replay_all(&journal, |checkpoint| self.choose(checkpoint));
        // A candidate's author wants to see what that logs.
        if !is_rerun {
            journal.entries.iter_mut().for_each(|entry| entry.log.clear());
            replayed.log.drain(..).for_each(|(index, line)| journal.entries[index].log.push(line));
        }
        Ok(Run { journal, replayed, unknown })
    }
}

pub fn read(path: &Path) -> Result<Journal> {
    let bytes = read_bounded(path, journal::MAX_BYTES)?;
    ensure!(
        bytes.len() <= journal::MAX_BYTES,
        "it is over {} MB, which no journal is",
        journal::MAX_BYTES >> 20
    );
    // A crash can cut the last line in the middle of a character.
    Ok(Journal::parse(&decode_lossy(&bytes))?)
}

/// One journal, run again.
struct Run {
    journal: Journal,
    replayed: Replayed,
    /// A policy whose steps were passed over, as it is no longer installed.
    unknown: Option<PolicyInfo>,
}

impl Run {
    fn report(&self, output: &Output) -> Result<ExitCode> {
        let Self { journal, replayed: Replayed { differences, compared, .. }, unknown } = self;
        let listed = self.differences();
        let json = json!({
            "pane": journal.pane, "entries": journal.entries, "not_replayed": unknown, "compared": compared,
            "difference": listed.first(), "differences": listed,
        });
        output.report(differences.is_empty(), &json, || {
            let shown = &journal.entries[..differences.last().map_or(journal.entries.len(), |last| last.entry + 1)];
            let from = plain(shown.first().map_or("its start", |entry| &entry.at));
            let end = match unknown {
                _ if !differences.is_empty() => differences.iter().enumerate().map(|it| self.describe(it)).collect(),
                _ if journal.is_outdated => paint(BUSY, format!("Its steps were not run again, as {OUTDATED}.")) + "\n",
                Some(policy) => {
                    let words = format!("No difference, but the steps of {policy} were not run again, as it is no longer installed.");
                    paint(BUSY, words) + "\n"
                }
                None => paint(GOOD, format!("No difference in {}.", count(shown.len(), "step"))) + "\n",
            };
            format!("Journal of {}, from {from}\n{}\n{end}", plain(&journal.pane), timeline(shown))
        })
    }

    fn differences(&self) -> Vec<Value> {
        self.replayed
            .differences
            .iter()
            .map(|it| json!({ "entry": it.entry, "instead": it.instead }))
            .collect()
    }

    fn describe(&self, (index, Difference { entry: step, instead, .. }): (usize, &Difference)) -> String {
        let (entry, which) = (&self.journal.entries[*step], if index == 0 { "The first" } else { "Another" });
        let head = format!(
            "{which} difference is at step {}, {}, on: {}",
            step + 1,
            time(entry.context.now),
            event(entry)
        );
        paint(BAD, head) + "\n" + &contrast(&decision(&entry.decision), &decision(instead))
    }
}

fn contrast(recorded: &str, instead: &str) -> String {
    indented(&plain(format!("recorded: {recorded}"))) + &indented(&plain(format!("instead:  {instead}")))
}

/// Differences that read alike.
#[derive(Serialize)]
struct Kind {
    recorded: String,
    instead: String,
    count: usize,
    /// The first of them.
    file: String,
    step: usize,
    on: String,
}

#[derive(Default, Serialize)]
struct Summary {
    steps: usize,
    compared: usize,
    /// The journals with any difference.
    differing: usize,
    /// The journals with steps of a policy that is no longer installed.
    not_replayed: usize,
    /// The journals of an earlier interface.
    outdated: usize,
    kinds: Vec<Kind>,
    unreadable: Vec<String>,
}

fn summarise(paths: &[PathBuf], cast: &Cast, output: &Output) -> Result<ExitCode> {
    let (mut summary, mut kinds, mut journals) = (Summary::default(), BTreeMap::new(), Vec::new());
    for path in files(paths)? {
        let file = path.display().to_string();
        let Ok(run) =
            cast.replay(&path).map_err(|error| summary.unreadable.push(format!("{file}: {error:#}")))
        else {
            continue;
        };
        let Run { journal, replayed: Replayed { differences, compared, .. }, unknown } = &run;
        summary.steps += journal.entries.len();
        summary.compared += compared;
        summary.differing += usize::from(!differences.is_empty());
        summary.not_replayed += usize::from(unknown.is_some() && !journal.is_outdated);
        summary.outdated += usize::from(journal.is_outdated);
        for difference in differences {
            let entry = &journal.entries[difference.entry];
            let (recorded, instead) = gist(entry, &difference.instead);
            let (file, step, on) = (file.clone(), difference.entry + 1, event(entry));
            let kind = kinds.entry((recorded.clone(), instead.clone()));
            kind.or_insert(Kind { recorded, instead, count: 0, file, step, on }).count += 1;
        }
        journals.push(json!({
            "file": file, "pane": journal.pane, "steps": journal.entries.len(), "compared": compared,
            "not_replayed": unknown, "differences": run.differences(),
        }));
    }
    summary.kinds = kinds.into_values().collect();
    summary.kinds.sort_by_key(|kind| Reverse(kind.count));

    let json = json!({ "journals": journals, "summary": summary });
    let code = output.report(summary.differing == 0, &json, || summary.text(journals.len()))?;
    let unread = count(summary.unreadable.len(), "file");
    ensure!(summary.unreadable.is_empty(), "{unread} could not be replayed; see the report for why");
    Ok(code)
}

/// With the journals that are in each folder. An empty one is what a full disk leaves.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_journal = |file: &PathBuf| {
        file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
            && file.metadata().is_ok_and(|file| file.len() > 0)
    };
    let mut files: Vec<_> = paths.iter().filter(|path| !path.is_dir()).cloned().collect();
    for folder in paths.iter().filter(|path| path.is_dir()) {
        let (entries, before) =
            (folder.read_dir().with_context(|| format!("can't read {}", folder.display()))?, files.len());
        files.extend(entries.flatten().map(|entry| entry.path()).filter(is_journal));
        ensure!(
            files.len() > before,
            "{} has no .jsonl file; `mcpmend doctor AGENT` shows where journals are",
            folder.display()
        );
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// What was decided then and now, without the times, which would make each difference a kind of its own.
fn gist(entry: &Entry, instead: &Decision) -> (String, String) {
    let at = |decision: &Decision| decision.tick_at.unwrap_or(u64::MAX);
    let (recorded, mut own) = (actions(&entry.decision), actions(instead));
    let timer = match at(instead).cmp(&at(&entry.decision)) {
        Ordering::Less => Some("wake sooner"),
        Ordering::Greater if instead.tick_at.is_none() => Some("set no timer"),
        Ordering::Greater => Some("wake later"),
        Ordering::Equal => (recorded == own).then_some("in other words"),
    };
    if recorded == own {
        own = Vec::from_iter((!own.is_empty()).then(|| "the same".into()));
    }
    own.extend(timer.filter(|_| instead.fault.is_none()).map(String::from));
    let list = |done: Vec<String>| if done.is_empty() { "wait".into() } else { done.join(", ") };
    (list(recorded), list(own))
}

impl Summary {
    fn text(&self, journals: usize) -> String {
        let all = count(journals, "journal");
        let mut text =
            format!("{all}, with {}, of which {} were compared.\n", count(self.steps, "step"), self.compared);
        for kind in self.kinds.iter().take(KINDS_SHOWN) {
            let place = paint(FAINT, format!("first at step {} of {}", kind.step, kind.file));
            text += &format!("\n{}, {place}\n", paint(STRONG, count(kind.count, "time")));
            text += &indented(&plain(format!("on:       {}", kind.on)));
            text += &contrast(&kind.recorded, &kind.instead);
        }
        if self.kinds.len() > KINDS_SHOWN {
            text += &format!("\n`--json` has the other {}.\n", count(self.kinds.len() - KINDS_SHOWN, "kind"));
        }
        let passed_over = (self.not_replayed > 0).then(|| {
            format!(
                "{} had steps of a policy that is no longer installed; `--policy FILE` runs them",
                count(self.not_replayed, "journal")
            )
        });
        let outdated = (self.outdated > 0).then(|| {
            format!(
                "{} of an earlier policy interface could not be run again",
                count(self.outdated, "journal")
            )
        });
        text += "\n";
        text.extend(
            self.unreadable
                .iter()
                .chain(&passed_over)
                .chain(&outdated)
                .map(|line| paint(BUSY, format!("! {line}")) + "\n"),
        );
        let places = count(self.kinds.iter().map(|kind| kind.count).sum::<usize>(), "difference");
        text + &match self.differing {
            0 => paint(GOOD, "No difference."),
            differing => paint(BAD, format!("{places}, in {differing} of {all}.")),
        } + "\n"
    }
}
