//! What is to be done to one config file. It is worked out in full before anything is written.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpmend::internal::files::{check_replaceable, read_bounded, replace_if_unchanged};
use mcpmend::internal::prefix::CommandLink;
use mcpmend::internal::text::{decode, spliced};
use serde_json::{Value, json};

use super::edit::{BARE_NAME, Entry, Shims};
use super::remote::{self, Layout, Verdict};
use super::target::{Target, is_toml};
use crate::folders;
use crate::shared::Launcher;

/// Claude Code's user config also holds the history of every project.
const MOST_BYTES: usize = 64 << 20;

pub struct Change {
    pub path: PathBuf,
    pub is_shared: bool,
    before: String,
    after: String,
    /// Its entries as they are now, apart from those that are spared.
    pub entries: Vec<Entry>,
    pub has_spared_any: bool,
    pub changed: Vec<String>,
    pub unchanged: Vec<String>,
    pub skipped: Vec<(String, String)>,
    needs_launcher: bool,
    needs_spare: bool,
    links: Vec<CommandLink>,
    layouts: Vec<Layout>,
}

impl Change {
    /// With a `launcher` the entries get shims, and with none they lose them. Those that it `spares` stay as they are.
    pub fn plan(
        target: &Target,
        launcher: Option<&Launcher>,
        spares: impl Fn(&Entry) -> bool,
    ) -> Result<Self> {
        Self::work_out(target, launcher, &spares).with_context(|| as_it_was(&target.path))
    }

    fn work_out(
        target: &Target,
        launcher: Option<&Launcher>,
        spares: &dyn Fn(&Entry) -> bool,
    ) -> Result<Self> {
        let Target { path, is_shared, obstacle, split, .. } = target;
        let own = launcher.filter(|_| !is_shared);
        let program = own.map_or(BARE_NAME.into(), Launcher::program);
        let shims = Shims {
            program: program
                .to_str()
                .context("the data folder's path must be UTF-8; set XDG_DATA_HOME to one that is")?,
            link_folder: own.zip(target.merged_by).map(|(launcher, agent)| launcher.link_folder(agent, path)),
            fills_in_variables: !is_toml(path),
            obstacle: *obstacle,
            split,
        };
        let (shims, before) = (launcher.map(|_| &shims), read(path)?);
        let all = entries_in(target, &before)?;
        let is_meant: Vec<_> = all.iter().map(|entry| !spares(entry)).collect();
        let (mut after, new_entries) = edited(target, &before, shims, &is_meant)
            .context("its layout can't be kept; put `mcpmend shim --` in front of each command by hand")?;

        let (mut changed, mut unchanged, mut skipped, mut entries) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut layouts, mut needs_spare) = (Vec::new(), false);
        for (index, entry) in all.into_iter().enumerate().filter(|(index, _)| is_meant[*index]) {
            let (name, is_spliced) = (entry.name.clone(), !entry.splices(&before, shims).is_empty());
            let outcome = match entry.members {
                Some(_) => remote::step(target, &after, index, shims.map(|shims| shims.program))
                    .map_err(|why| format!("skipped, as {why}")),
                None => entry.obstacle(shims).map_or(Ok(None), |why| Err(why.into())),
            };
            needs_spare |= own.is_some() && entry.members.is_some() && outcome.is_ok();
            match outcome {
                Err(why) => skipped.push((name, why)),
                Ok(None) if is_spliced => changed.push(name),
                Ok(None) => unchanged.push(name),
                Ok(Some(step)) => {
                    match target.verdicts.get(&name) {
                        Some(Verdict::Unsafe(why)) => {
                            skipped.push((name, format!("loses its shim, as {why}")))
                        }
                        _ => changed.push(name),
                    }
                    after = step.text;
                    layouts.push(step.layout);
                }
            }
            entries.push(entry);
        }
        let needs_launcher = own.is_some() && skipped.len() < entries.len();
        let links = new_entries.iter().filter_map(Entry::command_link).collect();
        Ok(Self {
            path: path.clone(),
            is_shared: *is_shared,
            before,
            after,
            entries,
            has_spared_any: is_meant.contains(&false),
            changed,
            unchanged,
            skipped,
            needs_launcher,
            needs_spare,
            links,
            layouts,
        })
    }

    pub fn is_needed(&self) -> bool {
        self.after != self.before
    }

    /// Fails unless the file can be replaced, or need not be.
    pub fn checked(self) -> Result<Self> {
        if self.is_needed() {
            check_replaceable(&self.path).with_context(|| as_it_was(&self.path))?;
        }
        Ok(self)
    }

    pub fn make(&self, launcher: &Launcher) -> Result<()> {
        let make = || {
            if self.needs_launcher {
                launcher.install().and_then(|()| folders::note_beside(launcher))?;
                self.links.iter().try_for_each(|link| launcher.link_entry(&self.path, link))?;
            }
            if self.needs_spare {
                launcher.install_spare()?;
            }
            if self.is_needed() {
                self.layouts.iter().filter(|layout| !layout.is_empty()).try_for_each(Layout::write)?;
                replace_if_unchanged(&self.path, self.before.as_bytes(), self.after.as_bytes())?;
                let _ = self.layouts.iter().filter(|layout| layout.is_empty()).try_for_each(Layout::write);
            }
            anyhow::Ok(())
        };
        make().with_context(|| as_it_was(&self.path))
    }

    /// A line for each entry, with these words for one that is changed and for one that is not.
    pub fn rows(&self, changed: &str, unchanged: &str) -> Vec<String> {
        let all = (self.changed.iter().map(|name| (name, changed)))
            .chain(self.unchanged.iter().map(|name| (name, unchanged)))
            .chain(self.skipped.iter().map(|(name, why)| (name, &**why)));
        all.map(|(name, what)| format!("  {name}: {what}")).collect()
    }

    pub fn to_json(&self) -> Value {
        let skipped =
            Vec::from_iter(self.skipped.iter().map(|(name, why)| json!({ "name": name, "reason": why })));
        json!({ "file": self.path.to_string_lossy(), "changed": self.changed, "unchanged": self.unchanged, "skipped": skipped })
    }
}

fn as_it_was(path: &Path) -> String {
    format!("{} is left as it is", path.display())
}

/// The new text, and its entries as they are read back from it. An entry takes two steps if its old shim must go first.
fn edited(
    target: &Target,
    text: &str,
    shims: Option<&Shims<'_>>,
    is_meant: &[bool],
) -> Option<(String, Vec<Entry>)> {
    let mut text = text.to_owned();
    for _ in 0..3 {
        let entries = entries_in(target, &text).ok().filter(|now| now.len() == is_meant.len())?;
        let meant = entries.iter().zip(is_meant).filter(|(_, is_meant)| **is_meant);
        let splices: Vec<_> = meant.flat_map(|(entry, _)| entry.splices(&text, shims)).collect();
        if splices.is_empty() {
            return Some((text, entries));
        }
        text = spliced(&text, splices);
    }
    None
}

/// With any byte order mark.
fn read(path: &Path) -> Result<String> {
    let bytes = read_bounded(path, MOST_BYTES)?;
    ensure!(bytes.len() <= MOST_BYTES, "it is over {} MB; is it a config file?", MOST_BYTES >> 20);
    decode(&bytes)?;
    String::from_utf8(bytes).ok().context("it is UTF-16, which no agent reads; save it as UTF-8")
}

pub(super) fn entries_in(target: &Target, text: &str) -> Result<Vec<Entry>> {
    // Spaces keep every offset as it is.
    let text = text.strip_prefix('\u{feff}').map_or_else(|| text.into(), |rest| format!("   {rest}"));
    if is_toml(&target.path) {
        super::toml::entries(&text)
    } else {
        super::json::entries(&text, target.table)
    }
}
