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
pub static PLAIN: LazyLock<PathBuf> = LazyLock::new(|| build(Path::new(ROOT), "plain-policy", None));
pub static HOSTILE: LazyLock<PathBuf> = LazyLock::new(|| build(Path::new(ROOT), "hostile-policy", None));

/// The default policy with another state format, so that in a swap it has only the snapshot to go by.
pub static COUSIN: LazyLock<PathBuf> = LazyLock::new(|| {
    edited("cousin", &[("src/agent/server.rs", "pub took: Millis,", "pub added: u8,\n    pub took: Millis,")])
});

/// The default policy, except that it panics on an event whose `Debug` form has the setting `fails-on`, up to `fails-until`.
pub static FRAGILE: LazyLock<PathBuf> = LazyLock::new(|| {
    const STEP: &str = "let mut state = State::decode(state)?;";
    const PANIC: &str = r#"
        let own: serde_json::Value = serde_json::from_str(&settings.host.policy_settings).unwrap();
        if let Some(sign) = own["fails-on"].as_str().filter(|sign| format!("{event:?}").contains(sign)) {
            assert!(own["fails-until"].as_u64().is_some_and(|until| cx.now >= until), "can't bear {sign}");
        }"#;
    edited(
        "fragile",
        &[
            ("examples/builtin.rs", "\"default\"", "\"fragile\""),
            ("src/component.rs", STEP, &format!("{PANIC}\n{STEP}")),
        ],
    )
});

pub fn load(path: &Path) -> Arc<Policy> {
    RUNTIME.load(&fs::read(path).unwrap()).unwrap()
}

/// One of the examples of rules in `policy-guest/examples`.
pub fn example(name: &str) -> PathBuf {
    build(Path::new(ROOT), "mcpmend-policy", Some(name))
}

/// A copy of the default policy's source, with each `(file, old, new)` replaced.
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
    write("wit/policy.wit", &read("wit/policy.wit"));
    // All copies share a target folder, so each needs names of its own there.
    let (package, example) =
        (format!("name = {name:?}"), format!("name = {name:?}\npath = \"examples/builtin.rs\""));
    let renamings = [
        ("Cargo.toml", "name = \"mcpmend-policy\"", &*package),
        ("Cargo.toml", "name = \"builtin\"", &*example),
        ("Cargo.toml", "[dependencies]", "[lib]\nname = \"mcpmend_policy\"\n[dependencies]"),
    ];
    let edits = [edits, &renamings].concat();
    let mut made = 0;
    for file in
        walkdir::WalkDir::new(root.join("policy-guest")).into_iter().map(|entry| entry.unwrap().into_path())
    {
        let path = file.strip_prefix(root.join("policy-guest")).unwrap();
        let Ok(mut text) = fs::read_to_string(&file) else { continue };
        for (edited, old, new) in edits.iter().filter(|(edited, ..)| Path::new(edited) == path) {
            assert!(text.contains(old), "{edited} no longer has {old}");
            (text, made) = (text.replace(old, new), made + 1);
        }
        write(&format!("policy-guest/{}", path.display()), &text);
    }
    assert_eq!(made, edits.len(), "a file of {edits:?} is gone");
    build(&copy, name, Some(name))
}

fn build(workspace: &Path, package: &str, example: Option<&str>) -> PathBuf {
    let target = Path::new(PREBUILT.unwrap_or(SCRATCH)).join("policies");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args([
        "build",
        "--profile=guest",
        "--target=wasm32-unknown-unknown",
        "-p",
        package,
    ]);
    cargo.args(example.map(|name| format!("--example={name}")));
    if PREBUILT.is_none() {
        let output = cargo.arg("--target-dir").arg(&target).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let file = example.map_or_else(|| package.replace('-', "_"), |name| format!("examples/{name}"));
    target.join("wasm32-unknown-unknown/guest").join(file).with_extension("wasm")
}
