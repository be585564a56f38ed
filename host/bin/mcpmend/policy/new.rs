//! `mcpmend policy new`: a crate that builds a policy with nothing else of mcpmend's.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use serde_json::json;

use crate::output::{Output, plain};

/// These two are links into the policies' crates, as a package leaves out the crates within it.
static LIBRARY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/host/bin/mcpmend/policy/template/default");
const PLAIN: &str = include_str!("template/plain/lib.rs");

const INTERFACE: &str = include_str!("../../../../wit/policy.wit");

/// A path in the new crate, and the text of that file.
type Files = Vec<(String, String)>;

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
    let files = files(&name, is_plain);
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

fn files(name: &str, is_plain: bool) -> Files {
    let (guide, dependencies, own) = if is_plain {
        let source =
            PLAIN.replace("../../wit", "wit").replace("\"plain\".into()", "env!(\"CARGO_PKG_NAME\").into()");
        let own = vec![("src/lib.rs".into(), source), ("wit/policy.wit".into(), INTERFACE.into())];
        (include_str!("template/plain-guide.md.in"), include_str!("template/plain-dependencies.toml.in"), own)
    } else {
        let mut own = vec![
            ("src/lib.rs".into(), include_str!("template/rules.rs.in").into()),
            ("default-policy/Cargo.toml".into(), include_str!("template/library.toml.in").into()),
            ("wit/policy.wit".into(), INTERFACE.into()),
        ];
        add_library(&LIBRARY, &mut own);
        (include_str!("template/guide.md.in"), "mcpmend-policy = { path = \"default-policy\" }", own)
    };
    let fill = |text: &str| {
        text.replace("{name}", name)
            .replace("{dependencies}", dependencies.trim_end())
            .replace("{guide}", guide.trim_end())
    };
    let common = [
        ("README.md", fill(include_str!("template/README.md.in"))),
        ("Cargo.toml", fill(include_str!("template/Cargo.toml.in"))),
        (".gitignore", "/target\n".into()),
        ("rustfmt.toml", include_str!("../../../../rustfmt.toml").into()),
    ];
    common.into_iter().map(|(path, text)| (path.into(), text)).chain(own).collect()
}

/// The library is in no registry, so each crate gets a copy.
fn add_library(folder: &Dir<'_>, files: &mut Files) {
    let file = |file: &include_dir::File<'_>| {
        (
            format!("default-policy/src/{}", file.path().display()),
            String::from_utf8_lossy(file.contents()).into_owned(),
        )
    };
    files.extend(folder.files().map(file));
    folder.dirs().for_each(|folder| add_library(folder, files));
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
