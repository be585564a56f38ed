//! How an agent's config names a shim. `wrap` writes that, and `mcpmend-prefix` reads it.

mod command_link;

use std::ffi::OsStr;

pub use command_link::CommandLink;

/// A launcher's copy of `mcpmend`. An entry for a server at a URL has no command to fall back on after an uninstall, so it runs this.
pub const SPARE: &str = "mcpmend-spare";

/// The `claude` function of bash and zsh gives the launcher the id of the interactive shell in this variable.
pub const SHELL_VARIABLE: &str = "MCPMEND_INTERACTIVE_SHELL";

/// The server's own command, if this command line runs `mcpmend shim`.
pub fn shimmed_command(words: &[String]) -> Option<&[String]> {
    let (_, args) = words.split_first().filter(|(program, _)| program.ends_with("mcpmend"))?;
    Some(&args[servers_command(args)?..])
}

/// Whether this command line runs `mcpmend shim`, for a command or for a URL.
pub fn runs_shim(words: &[String]) -> bool {
    shimmed_command(words).is_some()
        || words.split_first().is_some_and(|(program, args)| program.ends_with("mcpmend") && serves_url(args))
}

/// Whether these arguments of `mcpmend` are those of a shim for a server at a URL.
pub fn serves_url(args: &[impl AsRef<OsStr>]) -> bool {
    after_options(args).is_some_and(|index| is_for_url(args[index].as_ref()))
}

/// Where the server's own command is among the arguments of `mcpmend`, which a person may have written.
///
/// None unless they are `shim`, its options and a command.
pub fn servers_command(args: &[impl AsRef<OsStr>]) -> Option<usize> {
    let index = after_options(args).filter(|index| !is_for_url(args[*index].as_ref()))?;
    Some(index + usize::from(args[index].as_ref() == "--")).filter(|index| *index < args.len())
}

fn is_for_url(word: &OsStr) -> bool {
    ["--url", "--header-", "--bearer-"].iter().any(|start| word.to_string_lossy().starts_with(start))
}

/// Where the first argument is that follows `shim` and the options that every shim takes.
fn after_options(args: &[impl AsRef<OsStr>]) -> Option<usize> {
    let mut index = args.first().filter(|first| first.as_ref() == "shim").and(Some(1))?;
    loop {
        index += match &*args.get(index)?.as_ref().to_string_lossy() {
            "--name" | "--codex-config" => 2,
            word if word.starts_with("--name=") => 1,
            _ => return Some(index),
        };
    }
}
