//! The Agent SDK that has started this process, or is installed beside it, and the CLI that came with that.
//!
//! It is looked for only where the caller's own interpreter would find it, and never from the agent's folder.

use std::fs;
use std::path::{Path, PathBuf};

use mcpmend::supervisor::unix;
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

impl Sdk {
    pub fn calling() -> Option<Self> {
        let version = std::env::var(VERSION_VARIABLE).ok()?;
        let caller = unix::Parent::read().unwrap_or_default();
        let interpreter = caller
            .line
            .first()
            .and_then(|name| which::which_in(name, std::env::var_os("PATH"), &caller.cwd).ok());
        let prefixes =
            interpreter.iter().filter_map(|program| program.ancestors().nth(2).map(Path::to_owned));
        let prefixes = prefixes.chain(absolute_paths("VIRTUAL_ENV"));
        let loaded = caller.libraries.iter().filter_map(|library| {
            library.ancestors().find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))
        });
        let sites =
            absolute_paths("PYTHONPATH").chain(loaded.map(Path::to_owned)).chain(prefixes.flat_map(sites_in));

        let script = caller.line.iter().skip(1).map(|word| caller.cwd.join(word)).find(|path| path.is_file());
        let of_script = script.and_then(|script| Self::for_node(&script.canonicalize().ok()?));
        let all = of_script.into_iter().chain(sites.filter_map(|site| Self::for_python(&site)));
        all.chain(Self::beside_us()).filter(|sdk| sdk.version == version).min_by_key(|sdk| sdk.cli.is_none())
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
            let code = fs::read_to_string(package.join(file)).ok()?;
            Some(code.split_once("version__ = \"")?.1.split_once('"')?.0.to_owned())
        };
        let cli = Some(package.join("_bundled/claude")).filter(|cli| cli.is_file());
        Some(Self { version: version_in("_version.py")?, cli_version: version_in("_cli_version.py")?, cli })
    }

    fn for_node(importer: &Path) -> Option<Self> {
        let package = resolve(importer, NODE_PACKAGE)?;
        let manifest: Value = serde_json::from_slice(&fs::read(package.join("package.json")).ok()?).ok()?;
        let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
        let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let libc = if cfg!(target_env = "musl") { "-musl" } else { "" };
        Some(Self {
            version: manifest["version"].as_str()?.into(),
            cli_version: manifest["claudeCodeVersion"].as_str()?.into(),
            cli: resolve(&package, &format!("{NODE_PACKAGE}-{system}-{cpu}{libc}"))
                .map(|it| it.join("claude")),
        })
    }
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

fn absolute_paths(variable: &str) -> impl Iterator<Item = PathBuf> {
    let paths = Vec::from_iter(std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()));
    paths.into_iter().filter(|path| path.is_absolute())
}
