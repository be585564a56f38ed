//! `mcpmend policy new`: a crate that builds a policy with nothing else of mcpmend's.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::output::{Output, plain};

/// The folders in `template` are links to the two policies' sources, as a package leaves out the crates within it.
macro_rules! sources {
    ($folder:literal: $($module:ident)*) => {
        &[$((
            concat!("src/", stringify!($module), ".rs"),
            include_str!(concat!("template/", $folder, "/", stringify!($module), ".rs")),
        )),*]
    };
}

struct Template {
    /// The name that it gives itself.
    origin: &'static str,
    sources: &'static [(&'static str, &'static str)],
    /// Those that not both have.
    dependencies: &'static str,
    guide: &'static str,
}

const DEFAULT: Template = Template {
    origin: "default",
    sources: sources!("default":
        cli demand heap hold ladder lib liveness log missing planner quote repair
        settings shim silence snapshot starts state status stuck telling tests timers tuning verdict
    ),
    dependencies: "postcard = { version = \"1\", default-features = false, features = [\"alloc\"] }\nstrsim = \"0.11\"\n",
    guide: include_str!("template/guide.md.in"),
};

const PLAIN: Template = Template {
    origin: "plain",
    sources: sources!("plain": lib),
    dependencies: "",
    guide: "All of the policy, with its test, is in `src/lib.rs`.",
};

pub fn new(dir: &Path, is_plain: bool, output: &Output) -> Result<ExitCode> {
    let cannot = || format!("can't make a policy in {}", dir.display());
    fs::create_dir_all(dir).with_context(cannot)?;
    let mut entries = fs::read_dir(dir).with_context(cannot)?.flatten();
    ensure!(
        entries.all(|entry| entry.file_name() == ".git"),
        "{} is not empty; choose a new folder",
        dir.display()
    );

    let folder = dir.canonicalize().with_context(cannot)?;
    let name = crate_name(&folder.file_name().unwrap_or_default().to_string_lossy());
    let files = if is_plain { PLAIN } else { DEFAULT }.files(&name);
    files.iter().try_for_each(|(path, text)| create(&dir.join(path), text)).with_context(cannot)?;

    let paths: Vec<_> = files.iter().map(|(path, _)| path).collect();
    output.report(true, &json!({ "name": name, "dir": folder.to_string_lossy(), "files": paths }), || {
        let readme = include_str!("template/README.md.in");
        let commands =
            readme.lines().filter(|line| line.starts_with("cargo ") || line.starts_with("mcpmend "));
        let commands: String = commands.map(|line| format!("  {line}\n")).collect();
        format!("Made the policy {name} in {}. Edit it, and then, there:\n\n{commands}", plain(dir.display()))
    })
}

impl Template {
    fn files(&self, name: &str) -> Vec<(&'static str, String)> {
        let fill = |text: &str| {
            (text.replace("{name}", name).replace("{origin}", self.origin))
                .replace("{dependencies}", self.dependencies)
                .replace("{guide}", self.guide.trim_end())
        };
        let own_name = format!("name: {:?}.into()", self.origin);
        let source = |&(path, text): &(&'static str, &str)| {
            let text = text.replace("../../wit/1.1.0", "wit").replace("../wit/1.1.0", "wit");
            (path, text.replace(&own_name, "name: env!(\"CARGO_PKG_NAME\").into()"))
        };
        let rest = [
            ("README.md", fill(include_str!("template/README.md.in"))),
            ("Cargo.toml", fill(include_str!("template/Cargo.toml.in"))),
            (".gitignore", "/target\n".into()),
            ("rustfmt.toml", include_str!("../../../../rustfmt.toml").into()),
            ("wit/policy.wit", include_str!("../../../../wit/1.1.0/policy.wit").into()),
        ];
        rest.into_iter().chain(self.sources.iter().map(source)).collect()
    }
}

/// The folder's name, as far as cargo allows it.
fn crate_name(folder: &str) -> String {
    let words =
        folder.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if name.starts_with(char::is_alphabetic) {
        name
    } else {
        format!("policy-{name}").trim_end_matches('-').into()
    }
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(path)?.write_all(text.as_bytes())
}
