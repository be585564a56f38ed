//! The hooks through which a person in the CLI's terminal hears of its servers.
//!
//! They go in with `--settings`, where they add to the user's own. A plugin would do too, but the CLI refuses to start with one
//! if an administrator has set `disableSideloadFlags`, which may be on a server where we can't see it.

use serde_json::{Value, json};

use super::Invocation;

/// The flags of an ordinary conversation that take no value, those that take one or none, and those that take a list.
const SWITCHES: &str = "-c --continue --fork-session --verbose --ide --chrome --no-chrome --strict-mcp-config \
    --dangerously-skip-permissions --allow-dangerously-skip-permissions --disable-slash-commands --ax-screen-reader";
const WITH_VALUE: &str = "-r --resume -w --worktree -d --debug --debug-file -n --name --session-id --from-pr --agent --agents \
    --model --fallback-model --effort --permission-mode --system-prompt --append-system-prompt --plugin-dir --setting-sources";
const WITH_LIST: &str =
    "--add-dir --mcp-config --tools --allowedTools --allowed-tools --disallowedTools --disallowed-tools";

/// Whether these arguments surely begin a conversation in this terminal, and have no `--settings`, which a second would replace.
///
/// The CLI takes some of its commands, such as `logs`, for a prompt if a flag comes first. So an unknown flag or a lone word
/// counts as a no.
pub fn is_conversation(cli: &Invocation) -> bool {
    let mut values_left = 0;
    cli.args.iter().map(|word| word.to_string_lossy()).all(|word| {
        if !word.starts_with('-') {
            let is_value = values_left > 0;
            values_left -= usize::from(is_value);
            return is_value || word.contains(' ');
        }
        let (flag, value) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
        let kinds = [(SWITCHES, 0), (WITH_VALUE, 1), (WITH_LIST, usize::MAX)];
        let kind = kinds.into_iter().find(|(flags, _)| flags.split(' ').any(|known| known == flag));
        values_left = kind.filter(|_| value.is_none()).map_or(0, |(_, values)| values);
        kind.is_some()
    })
}

/// Runs this line of shell at each prompt, after a failed call of a server's tool, and at the end of each turn.
pub fn settings(line: &str) -> Value {
    // Whatever has become of the program, the hook must take its input and succeed, or the CLI would complain or block the prompt.
    let command = format!("{line} 2>/dev/null </dev/null; command -p cat >/dev/null; exit 0");
    let hooks = json!([{ "type": "command", "command": command, "timeout": 5 }]);
    json!({ "hooks": {
        "UserPromptSubmit": [{ "hooks": hooks }],
        "PostToolUseFailure": [{ "matcher": "mcp__.*", "hooks": hooks }],
        "Stop": [{ "hooks": hooks }],
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_surely_a_conversation_gets_the_hooks() {
        let is = |args: &[&str]| is_conversation(&Invocation::new("claude", "/").args(args));
        let yes: [&[&str]; 5] = [
            &[],
            &["fix the build"],
            &["-r"],
            &["--model", "opus", "-c"],
            &["--add-dir", "a", "b", "--effort=low"],
        ];
        let no: [&[&str]; 7] = [
            &["logs", "x"],
            &["--dangerously-skip-permissions", "attach", "x"],
            &["--model=opus", "update"],
            &["--model", "opus", "update"],
            &["--settings", "{}"],
            &["--bg", "fix the build"],
            &["-p", "fix the build"],
        ];
        assert_eq!((yes.map(is), no.map(is)), ([true; 5], [false; 7]));
    }
}
