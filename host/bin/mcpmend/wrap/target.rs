//! A config file that is to get shims or to lose them, with what its agent makes of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::remote::Verdict;
use super::{Change, fitness};
use crate::adapters::codex::CODEX;
use crate::adapters::{ALL, Adapter, Place, Scope, Source};

/// The names of the files that a project commits.
const PROJECT_FILES: [&str; 7] = [
    ".mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    "opencode.json",
    "opencode.jsonc",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
];

pub struct Target {
    /// It is absolute.
    pub path: PathBuf,
    /// The key of its servers, if its agent is known.
    pub table: Option<&'static str>,
    /// Other people or machines may have the file too, so it never gets a path of this machine's.
    pub is_shared: bool,
    /// The agent, if it may merge this file's entries key by key with ones that can't be seen from here.
    pub merged_by: Option<&'static str>,
    /// Why none of its entries may have a shim.
    pub obstacle: Option<&'static str>,
    /// The entries whose `command` and `args` may come from different files.
    pub split: Vec<String>,
    pub agent: Option<(&'static Adapter, Source)>,
    /// On its entries for servers at a URL. One with no verdict is not converted.
    pub verdicts: BTreeMap<String, Verdict>,
}

impl Target {
    /// Those of an agent's files that exist and are `wanted`.
    pub fn all_of(agent: &'static Adapter, place: &Place, wanted: impl Fn(&Source) -> bool) -> Vec<Self> {
        let mut sources = agent.sources(place);
        sources.retain(|source| source.path.exists() && wanted(source));
        sources.iter().map(|source| Self::of_source(agent, source, place)).collect()
    }

    fn of_source(agent: &'static Adapter, source: &Source, place: &Place) -> Self {
        Self {
            path: source.path.clone(),
            table: Some(agent.table),
            is_shared: !source.scope.is_private(),
            merged_by: (is_toml(&source.path) || source.scope == Scope::Extension).then_some(agent.word),
            obstacle: (agent.forbids_shims)(place, source),
            split: agent.split_servers(source, place),
            agent: Some((agent, source.clone())),
            verdicts: BTreeMap::new(),
        }
    }

    /// For a file that is named by its path. A project's file is judged as from that project's folder.
    pub fn of_file(path: &Path, place: &Place) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let real = path.canonicalize().ok();
        let name = PROJECT_FILES.iter().find(|name| path.ends_with(name));
        let top = name.and_then(|name| path.ancestors().nth(Path::new(name).iter().count()));
        let project = top.map(|top| Place { cwd: top.into(), ..place.clone() });
        let project = project.filter(|it| it.repository().is_some() || place.cwd.starts_with(&it.cwd));
        for (place, agent) in
            [place].into_iter().chain(&project).flat_map(|place| ALL.map(|agent| (place, agent)))
        {
            let is_it = |source: &&Source| real.is_some() && source.path.canonicalize().ok() == real;
            if let Some(source) = agent.sources(place).iter().find(is_it) {
                return Ok(Self::of_source(agent, source, place));
            }
        }
        let obstacle = fitness::against_file(&path, is_toml(&path));
        Ok(Self {
            table: None,
            is_shared: project.is_some(),
            merged_by: is_toml(&path).then_some(CODEX.word),
            obstacle,
            split: Vec::new(),
            agent: None,
            verdicts: BTreeMap::new(),
            path,
        })
    }

    /// Whether it is a file of the user's own that git tracks, and so may carry to their other machines.
    pub fn is_dotfile(&self) -> bool {
        let is_own =
            self.agent.as_ref().is_some_and(|(_, it)| matches!(it.scope, Scope::User | Scope::Profile));
        is_own && self.path.canonicalize().is_ok_and(|real| is_tracked(&real))
    }

    /// Whether `setup` leaves it alone. A dotfile gets a launcher's path only once `wrap` has put one there.
    pub fn needs_asking(&self) -> bool {
        let shimmed = || Change::plan(self, None, |entry| !entry.has_launcher());
        self.is_dotfile() && shimmed().is_ok_and(|change| change.entries.is_empty())
    }
}

/// git is run only in a repository, as on a Mac that lacks it the command opens a dialog.
fn is_tracked(path: &Path) -> bool {
    let mut git = Command::new("git");
    git.args(["--literal-pathspecs", "ls-files", "--error-unmatch"])
        .arg(path)
        .current_dir(path.with_file_name(""));
    git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    path.ancestors().any(|folder| folder.join(".git").exists()) && git.status().is_ok_and(|it| it.success())
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
