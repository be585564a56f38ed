//! Restarting a CLI under its client: the new arguments, the requests to replay, and the reasons not to.

mod agreement;
mod prefix;

pub use agreement::Agreement;
pub use prefix::{drop_prefix, move_settings_to_file};

/// Why a restart would lose something, or widen what the agent may do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("`{0}` can't be carried over")]
    Flag(String),
    #[error("the client sent {0}, which can't be replayed")]
    Request(String),
    #[error("plan mode was entered on the way")]
    PlanMode,
    #[error("the agent has moved to another folder")]
    Moved,
    #[error("permissions were narrowed during the conversation")]
    Narrowed,
    #[error("the CLI can't list its permission rules")]
    UnlistedRules,
    #[error("this CLI does not say when it is idle")]
    NoStateFrames,
    #[error("the conversation has not been saved")]
    Unsaved,
    #[error("the shell prefix can't be taken out of the `--settings` given")]
    Settings,
}
