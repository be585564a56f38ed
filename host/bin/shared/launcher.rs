//! What an agent's config or environment names of ours. It outlives an upgrade, a moved venv and an uninstall.
//!
//! Each installation has a folder of its own in the user's data folder:
//!
//! | Path | Is |
//! |---|---|
//! | `mcpmend-prefix` | A copy of that small program. It runs the plain server or shell if the next link leads nowhere. |
//! | `mcpmend` | A link to the installed program |
//! | `mcpmend-spare` | A copy of the installed program, once an entry for a server at a URL needs one |
//! | `bin/mcpmend` | A link to the copy, for an entry of a config that says `mcpmend shim` |
//! | `bin/mcpmend-claude` | A link to the copy, for the alias |
//! | `folders-1.json` | Where the user's folders are, for a shim whose agent does not pass that on |
//! | `hooks.json` | The settings with which the alias gives Claude Code its hooks |
//! | `codex/HASH/config.toml` | A link to one of Codex's configs |
//! | `codex/HASH/servers/NAME/COMMAND` | A link to the copy, for the `command` of one entry there |
//! | `gemini/HASH/servers/NAME/COMMAND` | The same, for an extension of Gemini CLI's |

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use mcpmend::internal::files::write_atomically;
use mcpmend::internal::hooks;
use mcpmend::internal::prefix::{CommandLink, PROGRAM, SPARE};
use sha2::{Digest, Sha256};

use super::config::data_folder;

/// The folders from which `uvx`, `npx` and `pnpm dlx` run a package that is not installed.
const TEMPORARY: [&str; 3] = ["archive-v0", "_npx", "dlx"];

const NO_HOME: &str = "there is no home folder; set HOME or XDG_DATA_HOME";

pub struct Launcher {
    folder: PathBuf,
    installed: PathBuf,
    /// The programs are to be copied there.
    is_copy: bool,
}

#[allow(dead_code, reason = "each command uses its own part")]
impl Launcher {
    /// Nothing is written yet.
    pub fn of_this_installation() -> Result<Self> {
        let own = installed("mcpmend")?;
        // A link on `PATH` that leads here is likelier to outlast an upgrade than its target.
        let leads_here =
            |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|real| real == own);
        Self::of(which::which("mcpmend").ok().filter(leads_here).unwrap_or(own), false)
    }

    /// For what is written into the user's files. A temporary installation gets a copy in the data folder.
    pub fn lasting() -> Result<Self> {
        match Self::is_temporary(&installed("mcpmend")?) {
            true => Self::of(Self::copies()?.join("mcpmend"), true),
            false => Self::of_this_installation(),
        }
    }

    fn of(installed: PathBuf, is_copy: bool) -> Result<Self> {
        let folder = data_folder().context(NO_HOME)?.join("launchers").join(short_hash(&installed));
        Ok(Self { folder, installed, is_copy })
    }

    pub fn is_temporary(program: &Path) -> bool {
        program.iter().any(|part| TEMPORARY.iter().any(|name| part == *name))
    }

    /// The folder for the copy of a temporary installation.
    pub fn copies() -> Result<PathBuf> {
        Ok(data_folder().context(NO_HOME)?.join("programs"))
    }

    /// The folder of the launcher that this path is in, of whichever installation.
    pub fn folder_of(path: &Path) -> Option<&Path> {
        path.ancestors().find(|folder| folder.parent().is_some_and(|all| all.ends_with("mcpmend/launchers")))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    pub fn prefix(&self) -> PathBuf {
        self.folder.join(PROGRAM)
    }

    pub fn program(&self) -> PathBuf {
        self.folder.join("bin/mcpmend")
    }

    /// Where the links for the entries of this config are.
    pub fn link_folder(&self, agent: &str, config: &Path) -> PathBuf {
        self.folder.join(agent).join(short_hash(config))
    }

    pub fn install(&self) -> Result<()> {
        let source = installed(PROGRAM)?;
        let write = || {
            if self.is_copy {
                fs::create_dir_all(self.installed.with_file_name(""))?;
                for name in ["mcpmend", "mcpmend-claude", PROGRAM] {
                    copy_if_changed(&source.with_file_name(name), &self.installed.with_file_name(name))?;
                }
            }
            fs::create_dir_all(&self.folder)?;
            copy_if_changed(&source, &self.prefix())?;
            link(&self.installed, &self.folder.join("mcpmend"))?;
            link(&self.prefix(), &self.program())?;
            link(&self.prefix(), &self.program().with_file_name("mcpmend-claude"))?;
            which::which(self.prefix()).map_err(|_| io::Error::other("its programs can't be run"))
        };
        write().map(drop).with_context(|| self.is_unusable())
    }

    pub fn install_spare(&self) -> Result<()> {
        copy_if_changed(&installed("mcpmend")?, &self.folder.join(SPARE)).with_context(|| self.is_unusable())
    }

    /// Returns the file's path.
    pub fn install_hooks(&self) -> Result<PathBuf> {
        let program = self.program();
        let line = format!("{} hook", shlex::try_quote(&program.to_string_lossy())?);
        let (path, settings) = (self.folder.join("hooks.json"), format!("{:#}\n", hooks::settings(&line)));
        if fs::read_to_string(&path).ok().as_ref() != Some(&settings) {
            write_atomically(&path, settings.as_bytes())?;
        }
        Ok(path)
    }

    pub fn link_entry(&self, config: &Path, entry: &CommandLink) -> Result<()> {
        entry
            .codex_config()
            .map_or(Ok(()), |path| link(config, &path))
            .and_then(|()| link(&self.prefix(), &entry.path()))
            .with_context(|| self.is_unusable())
    }

    fn is_unusable(&self) -> String {
        format!("{} can't be used; set XDG_DATA_HOME to a folder that can", self.folder.display())
    }
}

/// One of the programs beside this one.
pub fn installed(name: &str) -> Result<PathBuf> {
    let own =
        std::env::current_exe().and_then(|own| own.canonicalize()).context("can't find this program")?;
    let path = own.with_file_name(name);
    which::which(&path).ok().with_context(|| format!("{} is missing; install mcpmend again", path.display()))
}

fn short_hash(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..4])
}

/// The copy has the date of its source, and is replaced in one step, as agents may be running it.
fn copy_if_changed(source: &Path, copy: &Path) -> io::Result<()> {
    let stamp = |path: &Path| fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?)));
    let (length, date) = stamp(source)?;
    if stamp(copy).is_ok_and(|copy| copy == (length, date)) {
        return Ok(());
    }
    let draft = tempfile::NamedTempFile::new_in(copy.parent().unwrap_or(copy))?;
    fs::copy(source, &draft)?;
    draft.as_file().set_modified(date).and_then(|()| draft.as_file().sync_all())?;
    // A file that is open for writing can't be run.
    Ok(draft.into_temp_path().persist(copy)?)
}

/// A link's path determines its target, so one that is there is right.
fn link(target: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    symlink(target, path)
        .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
