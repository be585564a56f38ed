//! Policies for the tests, built from source.

#![allow(dead_code, reason = "each test target uses its own part of the rig")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use mcpmend::policy::{Policy, Runtime};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Under Wine there is no cargo. This is the scratch folder of a native run, which has built them all.
const PREBUILT: Option<&str> = option_env!("PREBUILT_POLICIES");

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(Some(&Path::new(SCRATCH).join("compiled"))).unwrap());
pub static BUILTIN: LazyLock<Arc<Policy>> = LazyLock::new(|| RUNTIME.builtin().unwrap());
pub static PLAIN: LazyLock<PathBuf> = LazyLock::new(|| build(Path::new(ROOT), "plain-policy"));
pub static HOSTILE: LazyLock<PathBuf> = LazyLock::new(|| build(Path::new(ROOT), "hostile-policy"));

/// The default policy with another state format, so that in a swap it has only the snapshot to go by.
pub static COUSIN: LazyLock<PathBuf> = LazyLock::new(|| {
    edited("cousin", &[("state.rs", "pub took: Millis,", "pub added: u8,\n    pub took: Millis,")])
});

/// The default policy, except that it panics on an event whose `Debug` form has the setting `fails-on`, up to `fails-until`.
pub static FRAGILE: LazyLock<PathBuf> = LazyLock::new(|| {
    const STEP: &str = "let (mut state, settings) = ";
    const PANIC: &str = r#"
        let own: serde_json::Value = serde_json::from_str(&cx.settings).unwrap();
        if let Some(sign) = own["fails-on"].as_str().filter(|sign| format!("{event:?}").contains(sign)) {
            assert!(own["fails-until"].as_u64().is_some_and(|until| cx.now >= until), "can't bear {sign}");
        }"#;
    edited(
        "fragile",
        &[("lib.rs", "\"default\"", "\"fragile\""), ("lib.rs", STEP, &format!("{PANIC}\n{STEP}"))],
    )
});

pub fn load(path: &Path) -> Arc<Policy> {
    RUNTIME.load(&fs::read(path).unwrap()).unwrap()
}

/// The default policy as an author would change it: a copy of its source, with each `(file, old, new)` replaced.
pub fn edited(name: &str, edits: &[(&str, &str, &str)]) -> PathBuf {
    let (root, copy) = (Path::new(ROOT), Path::new(SCRATCH).join("edited").join(name));
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    // Files that have not changed keep their dates, so that cargo need not build them again.
    let write = |path: &str, text: &str| {
        let path = copy.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if fs::read_to_string(&path).ok().as_deref() != Some(text) {
            fs::write(path, text).unwrap();
        }
    };
    let manifest = read("Cargo.toml");
    let shared = &manifest[manifest.find("[workspace.package]").unwrap()..];
    write("Cargo.toml", &format!("[workspace]\nmembers = [\"policy-guest\"]\nresolver = \"3\"\n{shared}"));
    write("Cargo.lock", &read("Cargo.lock"));
    write("wit/1.1.0/policy.wit", &read("wit/1.1.0/policy.wit"));
    write("policy-guest/Cargo.toml", &read("policy-guest/Cargo.toml").replace("policy-guest", name));
    for file in fs::read_dir(root.join("policy-guest/src")).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        let mut text = read(&format!("policy-guest/src/{file}"));
        for (_, old, new) in edits.iter().filter(|(edited, ..)| *edited == file) {
            assert!(text.contains(old), "{file} no longer has {old}");
            text = text.replace(old, new);
        }
        write(&format!("policy-guest/src/{file}"), &text);
    }
    build(&copy, name)
}

fn build(workspace: &Path, package: &str) -> PathBuf {
    let target = Path::new(PREBUILT.unwrap_or(SCRATCH)).join("policies");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args([
        "build",
        "--profile=guest",
        "--target=wasm32-unknown-unknown",
        "-p",
        package,
    ]);
    if PREBUILT.is_none() {
        let output = cargo.arg("--target-dir").arg(&target).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    target.join("wasm32-unknown-unknown/guest").join(package.replace('-', "_")).with_extension("wasm")
}
