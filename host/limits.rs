//! The limits that more than one part of the host keeps to. `docs/limits.md` lists them with the others.

/// The most servers that a pane looks after. Any more are left to the CLI.
pub const MAX_SERVERS: usize = 256;

/// The longest name of a server that is looked after, in bytes.
pub const MAX_NAME_BYTES: usize = 256;

/// The largest `.mcp.json`, catalog or settings file that is read.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The longest that `strict` holds the first message for the required servers.
pub const STRICT_HOLD_SECONDS: u32 = 120;

/// A line longer than this streams through, and only its head is looked at.
pub const LONG_LINE: usize = 8 << 20;

/// The same, for a line whose start shows that nothing need be taken out of it or put into it.
pub const LONG_PLAIN_LINE: usize = 8 << 10;

/// The longest error that the operator is shown, in characters.
pub const LONGEST_ERROR: usize = 300;

/// The longest line of a policy's log that is kept, in characters.
pub const LONGEST_LOG_LINE: usize = 1000;

/// How many lines of a policy's log the doctor can show.
pub const KEPT_LOG_LINES: usize = 20;
