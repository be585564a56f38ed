//! The rules of `docs/architecture.md`, held against the source.

use std::fs;
use std::path::Path;

/// From the bottom up. A module may import only from the layers below its own, so there can be no cycle.
const LAYERS: [&[&str]; 8] = [
    &["json", "launcher", "limits", "lines", "os", "secrets", "settings", "text"],
    &["mcp", "policy"],
    &["journal", "status"],
    &["claude", "runner", "history"],
    &["attach", "diagnose", "http", "launch", "observed"],
    &["pane", "shim"],
    &["harness", "supervisor"],
    &["bin", "build", "internal", "lib"],
];

/// Each file's module, path and code, without comments and unit tests.
fn sources() -> Vec<(String, String, String)> {
    let host = Path::new(env!("CARGO_MANIFEST_DIR")).join("host");
    let files = walkdir::WalkDir::new(&host).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&host).unwrap().to_str().unwrap().replace('\\', "/");
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (path.split(['/', '.']).next().unwrap().to_owned(), path, code.join("\n"))
    };
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).map(read).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let layer = |module: &str| LAYERS.iter().position(|modules| modules.contains(&module));
    let mut imports = 0;
    for (module, path, code) in sources().iter().filter(|(module, ..)| module != "bin") {
        let depth = path.matches('/').count() + usize::from(!path.ends_with("mod.rs"));
        assert!(layer(module).is_some() && !code.contains(&"super::".repeat(depth)), "{path}");
        for rest in code.split("crate::").skip(1) {
            let other = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(
                other == module || layer(other).is_some_and(|other| Some(other) < layer(module)),
                "{path} uses {other}"
            );
            imports += 1;
        }
    }
    assert!(imports > 100);
}

#[test]
fn what_belongs_to_one_module_is_in_no_other() {
    let sources = sources();
    let only_in = |words: &[&str], places: &[&str]| {
        for word in words {
            let found = sources.iter().filter(|(module, _, code)| module != "bin" && code.contains(word));
            let paths: Vec<_> = found.map(|(_, path, _)| path).collect();
            let is_allowed = |path: &&String| places.iter().any(|place| path.starts_with(place));
            assert!(!paths.is_empty() && paths.iter().all(is_allowed), "{word} is in {paths:?}");
        }
    };
    only_in(&["wasmtime"], &["policy/"]);
    only_in(&["tokio"], &["http/", "os/", "supervisor/"]);
    only_in(&["reqwest", "rustls"], &["http/"]);
    only_in(&["rustix", "libc::", "std::os::"], &["os/"]);
    only_in(
        &["\"CLAUDE_", "\"MCP_TIMEOUT", "\"mcp_status", "\"subtype\"", "\"pending\"", "\"needs-auth\""],
        &["claude/", "harness/"],
    );
    only_in(&["impl Pane {"], &["pane/mod.rs"]);

    let does_io = [
        "supervisor/",
        "http/",
        "os/",
        "build.rs",
        "internal.rs",
        "policy/cache.rs",
        "claude/logs.rs",
        "claude/config/",
        "launch/sync.rs",
        "history/store.rs",
    ];
    only_in(&["fs::", "os::files", "Instant", "SystemTime::now"], &does_io);
}
