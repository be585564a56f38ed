//! All that `setup` or its undoing would change on this machine. A file that can't be changed does not hold up the others.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use mcpmend::internal::prefix::SPARE;

use super::edit::Edit;
use super::shell::{self, ShellFile};
use super::{Receipt, lazy};
use crate::adapters::{ALL, Place};
use crate::folders;
use crate::shared::{Config, Launcher};
use crate::wrap::{Change, Direction, Entry, Target, Uncovered, Verdict};

pub struct Plan {
    pub direction: Direction,
    pub launcher: Launcher,
    receipt: Receipt,
    /// Each with the title of its agent, if that is known.
    pub configs: Vec<(Option<&'static str>, Change)>,
    pub shells: Vec<ShellFile>,
    /// The line in the settings that makes servers lazy, if it is added or taken out.
    pub lazy: Option<Edit>,
    /// Whether the shells' lines have the alias.
    pub has_claude: bool,
    pub uncovered: Vec<Uncovered>,
    /// The files that have had shims and are no longer there, for the undoing.
    pub moved: Vec<PathBuf>,
    /// A line for each file that is left as it is.
    pub errors: Vec<String>,
}

impl Plan {
    pub async fn new(direction: Direction, place: &Place) -> Result<Self> {
        let mut plan = Self {
            direction,
            launcher: Launcher::lasting()?,
            receipt: Receipt::read()?,
            configs: Vec::new(),
            shells: Vec::new(),
            lazy: None,
            has_claude: has_claude(place),
            uncovered: Vec::new(),
            moved: Vec::new(),
            errors: Vec::new(),
        };
        let (wraps, mut seen) = (direction == Direction::Wrap, BTreeSet::new());
        let of_agents = ALL.into_iter().flat_map(|agent| {
            Target::all_of(agent, place, |source| source.scope.is_private())
                .into_iter()
                .map(|it| (Some(agent.title), it))
        });
        let (noted, moved): (Vec<_>, _) =
            plan.receipt.entries.keys().filter(|_| !wraps).cloned().partition(|path| path.exists());
        plan.moved = moved;
        let noted =
            noted.iter().map(|path| Ok((None, Target::of_file(path, place)?))).collect::<Result<Vec<_>>>()?;
        // Two agents may share one file, through a symlink.
        let mut targets =
            Vec::from_iter(of_agents.chain(noted).filter(|(_, it)| seen.insert(it.path.canonicalize().ok())));
        if wraps {
            let left = targets.extract_if(.., |(_, target)| target.needs_asking());
            plan.uncovered.extend(left.filter_map(|(_, target)| Uncovered::in_dotfile(&target)));
            Verdict::pass_on(targets.iter_mut().map(|(_, target)| target).collect(), place, |_| true).await;
        }
        for (title, target) in targets {
            plan.add_config(title, &target);
        }

        let shells =
            shell::files(place).into_iter().filter(|(_, is_used)| *is_used || !wraps).map(|(path, _)| path);
        for path in
            shells.chain(plan.receipt.shells.iter().filter(|_| !wraps).cloned()).collect::<BTreeSet<_>>()
        {
            match ShellFile::plan(&path, wraps.then_some(&plan.launcher), plan.has_claude)
                .and_then(|file| file.edit.check().map(|()| file))
            {
                Ok(file)
                    if !seen.insert(Some(path.canonicalize().unwrap_or(path)))
                        || !(wraps || file.edit.is_needed()) => {}
                Ok(file) => plan.shells.push(file),
                Err(error) => plan.errors.push(format!("{error:#}")),
            }
        }
        if wraps {
            plan.uncovered
                .extend(ALL.into_iter().flat_map(|agent| Uncovered::of(agent, place, &plan.launcher)));
        }
        Ok(plan)
    }

    pub fn add_lazy(&mut self) {
        match lazy::plan(self.direction) {
            Ok(edit) => self.lazy = Some(edit).filter(Edit::is_needed),
            Err(error) => self.errors.push(format!("{error:#}")),
        }
    }

    fn add_config(&mut self, title: Option<&'static str>, target: &Target) {
        let noted = self.receipt.entries.get(&target.path);
        let is_ours =
            |entry: &Entry| entry.has_launcher() || noted.is_some_and(|names| names.contains(&entry.name));
        let change = match self.direction {
            Direction::Wrap => Change::plan(target, Some(&self.launcher), |entry| {
                entry.shim().is_some() && !entry.has_launcher()
            }),
            Direction::Unwrap => {
                Change::plan(target, None, |entry| entry.shim().is_none() || !is_ours(entry))
            }
        };
        match change.and_then(Change::checked) {
            Ok(change) if change.entries.is_empty() => {}
            Ok(change) => self.configs.push((title, change)),
            Err(error) => self.errors.push(format!("{error:#}")),
        }
    }

    /// How many files it changes.
    pub fn len(&self) -> usize {
        self.configs.iter().filter(|(_, it)| it.is_needed()).count()
            + self.shells.iter().filter(|it| it.edit.is_needed()).count()
            + self.lazy.iter().count()
    }

    /// Adds to the errors those of the files that could not be written after all.
    pub fn carry_out(&mut self) -> Result<()> {
        let Self { launcher, receipt, configs, shells, lazy, errors, .. } = self;
        if self.direction == Direction::Wrap {
            launcher.install().and_then(|()| folders::note_beside(launcher))?;
            receipt.agents.extend(ALL.map(|agent| agent.word.into()));
            receipt.shells.extend(shells.iter().map(|file| file.edit.path.clone()));
            configs
                .iter()
                .for_each(|(_, change)| receipt.note(None, std::slice::from_ref(change), Direction::Wrap));
            receipt.write()?;
        }
        let edits = shells.iter().map(|file| &file.edit).chain(&*lazy);
        let made = configs.iter().map(|(_, change)| change.make(launcher)).chain(edits.map(Edit::make));
        errors.extend(made.filter_map(Result::err).map(|error| format!("{error:#}")));
        if self.direction == Direction::Unwrap && errors.is_empty() {
            // The launchers stay, as a running agent may have one in front of its Bash calls.
            if self.moved.is_empty() {
                let _ = fs::remove_dir_all(Launcher::copies()?);
                let _ = fs::remove_file(launcher.folder().join(SPARE));
            }
            Receipt::default().write()?;
        }
        Ok(())
    }
}

/// Nothing is run to find that out.
pub fn has_claude(place: &Place) -> bool {
    let is_found = Config::load().and_then(|config| config.claude([""; 0])).is_ok();
    is_found || place.path("CLAUDE_CONFIG_DIR").unwrap_or_else(|| place.home()).join(".claude.json").exists()
}
