//! How an agent's config names a shim. `wrap` writes that, and `mcpmend-prefix` reads it.

mod command_link;

use std::ffi::OsStr;

pub use command_link::CommandLink;

/// The server's own command, if this command line runs `mcpmend shim`.
pub fn shimmed_command(words: &[String]) -> Option<&[String]> {
    let (_, args) = words.split_first().filter(|(program, _)| program.ends_with("mcpmend"))?;
    Some(&args[servers_command(args)?..])
}

/// Where the server's own command is among the arguments of `mcpmend`, which a person may have written.
///
/// None unless they are `shim`, its options and a command.
pub fn servers_command(args: &[impl AsRef<OsStr>]) -> Option<usize> {
    let mut index = args.first().filter(|first| first.as_ref() == "shim").and(Some(1))?;
    loop {
        index += match &*args.get(index)?.as_ref().to_string_lossy() {
            "--" => return Some(index + 1).filter(|next| *next < args.len()),
            "--name" | "--codex-config" => 2,
            word if word.starts_with("--name=") => 1,
            _ => return Some(index),
        };
    }
}
