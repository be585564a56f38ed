//! The Agent SDK that has started this process, or is installed beside it, and the CLI that came with that.
//!
//! It is looked for only where the caller's own interpreter would find it. Our own environment and folder are the agent's,
//! and the caller's later arguments may name the agent's files, so none of those count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use mcpmend::internal::unix::Process;
use serde_json::Value;

/// Both SDKs set it for the CLI.
const VERSION_VARIABLE: &str = "CLAUDE_AGENT_SDK_VERSION";

const NODE_PACKAGE: &str = "@anthropic-ai/claude-agent-sdk";

pub struct Sdk {
    pub version: String,
    /// That of the CLI which it was made for.
    pub cli_version: String,
    /// None if it was installed without.
    pub cli: Option<PathBuf>,
}

/// The process that has started this one.
struct Parent {
    program: PathBuf,
    line: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    libraries: BTreeSet<PathBuf>,
}

impl Parent {
    fn read() -> Option<Self> {
        let process = Process::read(parent_id())?;
        let (details, libraries) = (process.details(), process.libraries());
        Some(Self {
            env: details.env(),
            program: details.program?,
            line: details.line,
            cwd: details.cwd?,
            libraries,
        })
    }
}

impl Sdk {
    pub fn calling() -> Option<Self> {
        let version = std::env::var(VERSION_VARIABLE).ok()?;
        let all = Parent::read().into_iter().flat_map(|caller| Self::within_reach_of(&caller));
        all.chain(Self::beside_us()).filter(|sdk| sdk.version == version).min_by_key(|sdk| sdk.cli.is_none())
    }

    fn within_reach_of(caller: &Parent) -> Vec<Self> {
        let name = caller.program.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("node") || name == "bun" {
            Vec::from_iter(script_of(caller).and_then(|script| Self::for_node(&script)))
        } else {
            sites_of(caller).filter_map(|site| Self::for_python(&site)).collect()
        }
    }

    /// In the same environment as our own package.
    pub fn beside_us() -> impl Iterator<Item = Self> {
        let own = std::env::current_exe().and_then(fs::canonicalize).unwrap_or_default();
        let prefix = own.ancestors().nth(2).map(Path::to_owned);
        // `pip install --target` has the packages right beside `bin`.
        let sites = prefix.clone().into_iter().flat_map(sites_in).chain(prefix);
        let sites = sites.filter(|site| site.join("mcpmend/py.typed").exists());
        let is_from_npm = own.iter().any(|part| part == "node_modules");
        let of_node = is_from_npm.then(|| Self::for_node(&own)).flatten();
        sites.filter_map(|site| Self::for_python(&site)).chain(of_node)
    }

    fn for_python(site: &Path) -> Option<Self> {
        let package = site.join("claude_agent_sdk");
        let version_in = |file| {
            let code = read(&package.join(file))?;
            Some(code.split_once("version__ = \"")?.1.split_once('"')?.0.to_owned())
        };
        let cli = Some(package.join("_bundled/claude")).filter(|cli| cli.is_file());
        Some(Self { version: version_in("_version.py")?, cli_version: version_in("_cli_version.py")?, cli })
    }

    fn for_node(importer: &Path) -> Option<Self> {
        let package = resolve(importer, NODE_PACKAGE)?;
        let manifest: Value = serde_json::from_str(&read(&package.join("package.json"))?).ok()?;
        let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
        let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        // Our build for musl also runs where the system has glibc.
        let builds = if cfg!(target_env = "musl") { &["-musl", ""][..] } else { &[""] };
        let cli =
            builds.iter().find_map(|libc| resolve(&package, &format!("{NODE_PACKAGE}-{system}-{cpu}{libc}")));
        Some(Self {
            version: manifest["version"].as_str()?.into(),
            cli_version: manifest["claudeCodeVersion"].as_str()?.into(),
            cli: cli.map(|it| it.join("claude")),
        })
    }
}

/// Opening anything but a file could block.
fn read(path: &Path) -> Option<String> {
    path.is_file().then(|| fs::read_to_string(path).ok())?
}

/// The file that Node resolves its imports from.
fn script_of(node: &Parent) -> Option<PathBuf> {
    let first = |word: &String| match word.split('=').next()? {
        "-e" | "-p" | "--eval" | "--print" => Some(node.cwd.join("eval.js")),
        _ => node.cwd.join(word).canonicalize().ok().filter(|path| path.is_dir() || is_script(path)),
    };
    node.line.iter().skip(1).find_map(first)
}

fn is_script(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["js", "mjs", "cjs", "ts", "mts", "cts"].iter().any(|known| it == *known))
}

/// Where a Python has its packages. A relative path is no help, as it may have changed its folder since.
fn sites_of(python: &Parent) -> impl Iterator<Item = PathBuf> {
    let paths = |name| {
        std::env::split_paths(python.env.get(name).map_or("", String::as_str)).filter(|it| it.is_absolute())
    };
    let typed = Path::new(python.line.first().map_or("", String::as_str));
    let on_path = paths("PATH").map(|folder| folder.join(typed));
    let program = [typed.to_owned()].into_iter().chain(on_path).find(|it| it.is_absolute() && it.is_file());
    let prefix = program.and_then(|program| program.ancestors().nth(2).map(Path::to_owned));
    let loaded = python.libraries.iter().filter_map(|library| {
        library.ancestors().find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))
    });
    paths("PYTHONPATH").chain(loaded.map(Path::to_owned)).chain(prefix.into_iter().flat_map(sites_in))
}

/// As Node finds a package for a file.
fn resolve(importer: &Path, package: &str) -> Option<PathBuf> {
    importer.ancestors().find_map(|folder| folder.join("node_modules").join(package).canonicalize().ok())
}

/// Where a Python that is installed in `prefix` has its packages.
fn sites_in(prefix: PathBuf) -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let pythons = folders.filter(|folder| folder.file_name().to_string_lossy().starts_with("python"));
    pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)))
}
