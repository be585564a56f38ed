//! Cursor, as its documentation has it. Which servers are approved or turned off, only Cursor knows.

use mcpmend::internal::evidence::Dialect;

use super::remote::USUAL_FORM;
use super::shape::USUAL;
use super::start::{editors_env_file, fill_for_editor};
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static CURSOR: Adapter = Adapter {
    word: "cursor",
    title: "Cursor",
    client: "cursor-vscode",
    table: "mcpServers",
    entries: None,
    sources: |place| {
        let source = |(folder, scope): (std::path::PathBuf, _)| Source {
            path: folder.join(".cursor/mcp.json"),
            scope,
            syntax: Syntax::Jsonc,
        };
        [(place.home(), Scope::User), (place.cwd.clone(), Scope::Project)].map(source).into()
    },
    merges: |_, _| false,
    trusts: |_| false,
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
        variable: Some("${env:"),
        without_variables: "",
        start_limit: "",
    },
};

/// Its own links for installing a server put a whole command line into `command`.
fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    let mut start = Start::new(place, server, "env", fill_for_editor);
    if let Some(words) = shlex::split(&start.words[0])
        .filter(|words| words.len() > 1 && !start.cwd.join(&start.words[0]).is_file())
    {
        start.words.splice(..1, words);
    }
    start.inherited.extend(editors_env_file(place, server));
    Ok(start)
}
