//! Claude Desktop, as the protocol's guides have it. It has one file and no projects, and a server gets few of its variables.

use mcpmend::internal::evidence::Dialect;

use super::remote::USUAL_FORM;
use super::shape::USUAL;
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static DESKTOP: Adapter = Adapter {
    word: "claude-desktop",
    title: "Claude Desktop",
    client: "claude-ai",
    table: "mcpServers",
    entries: None,
    sources: |place| {
        Source::all(
            Scope::User,
            Syntax::Json,
            [place.app_folder("Claude").join("claude_desktop_config.json")],
        )
        .collect()
    },
    merges: |_, _| false,
    trusts: |_| true,
    works_untrusted: true,
    turns_off: |_, _| None,
    forbids_shims: |_, _| None,
    limits: |_| Default::default(),
    usual_start_limit: None,
    start,
    remote: &USUAL_FORM,
    shapes: USUAL,
    stops_at_flaw: false,
    ignored_keys: &[("environment", "Rename it to \"env\".")],
    dialect: Dialect {
        arguments: "\"args\"",
        variable: None,
        without_variables: "Write the value itself.",
        start_limit: "",
    },
};

const PASSED: [&str; 6] = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];

/// A server's folder is not defined, and is often the root.
fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    let start =
        Start::new(place, server, "env", |text, _| text.into()).inheriting(|name, _| PASSED.contains(&name));
    Ok(Start { cwd: "/".into(), ..start })
}
