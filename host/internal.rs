//! What this package's own commands, tests and fuzzers need from the library. No release promises any of it.

pub use crate::claude::Secrets;
pub use crate::claude::frames::classify;
pub use crate::limits::{MAX_NAME_BYTES, MAX_SERVERS};
pub use crate::policy::slot::PolicySlot;

pub mod config {
    pub use crate::claude::config::{
        FlawKind, MCP_JSON, McpJson, all_hooks, has_command_rules, read_now, repository, text_of, unapproved,
    };
    pub use crate::diagnose::{hidden_servers, repeated_servers};
    pub use crate::limits::MAX_FILE_BYTES;
}

pub mod evidence {
    pub use crate::claude::frames::inquiry::{answer_in, reconnect_request, tools_request};
    pub use crate::claude::logs::LOG_DELAY;
    pub use crate::diagnose::{
        Diagnosis, Dialect, KeptOut, Outcome, Trial, Watched, before_start, hand_back, problem_of, row_of,
    };
    pub use crate::mcp::observation::Observation;
}

pub mod files {
    pub use crate::launch::sync::{Audience, Retired, Syncing};
    pub use crate::os::files::{
        Stamp, check_replaceable, create_private_folder, files_in, prune, publish_atomically, read_bounded,
        replace_if_unchanged, write_atomically,
    };
}

pub mod history {
    pub use crate::history::tracker::{Record, Update};
}

pub mod hooks {
    pub use crate::claude::hooks::{is_conversation, settings};
}

#[cfg(all(unix, feature = "cli"))]
pub mod http {
    pub use crate::http::*;
}

pub mod prefix {
    pub use crate::claude::PREFIX_VARIABLE;
    pub use crate::claude::config::prefix::{
        Hindrance, PROGRAM, is_own, offer, plain_path, servers_started_by, withdraw,
    };
    pub use crate::launcher::{
        CommandLink, SHELL_VARIABLE, SPARE, runs_shim, servers_command, serves_url, shimmed_command,
    };
    pub use crate::mcp::opens_session;
}

pub mod shim {
    pub use crate::shim::*;
}

pub mod supervisor {
    pub use crate::supervisor::{PANE_VARIABLE, SettingsFile};
    #[cfg(unix)]
    pub use crate::supervisor::{SOCKET_VARIABLE, control, shim};
}

pub mod text {
    pub use crate::text::{
        Splice, decode, decode_lossy, harmless, is_unprintable, line_at, printable, shell_word, shorten,
        spliced,
    };
}

#[cfg(unix)]
pub mod unix {
    pub use crate::os::processes::{end_with_parent, exec, set_variable, use_one_heap};
    pub use crate::os::reaper::signal_child;
    pub use crate::os::signals::{SIGKILL, SIGTERM, Signals, ends_process, exit_like, survive_file_limit};
    pub use crate::os::sockets::{check_private_folder, host_name};
    pub use crate::os::stdio::{
        OwnStdio, peek_stdin, stdin_is_ready, stdio_is_sockets, stdout_is_closed, terminal_columns,
        terminal_rows,
    };
    pub use crate::os::table::{Details, Process, parents_arguments};
    pub use crate::supervisor::signals::forward_signals;
}
