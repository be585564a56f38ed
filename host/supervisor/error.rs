//! What a call of a supervisor can fail with.

use std::io;
use std::path::PathBuf;

use crate::policy::PolicyFault;

/// Why a supervisor could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("a pane with the id `{0}` is open already; drop its handle, or use `take_over`")]
    PaneExists(String),
    #[error("no pane has the id `{0}`")]
    NoPane(String),
    #[error("the pane `{0}` has no running CLI")]
    NotRunning(String),
    #[error("the CLI of the pane `{0}` has not reported its servers yet")]
    NoStatusYet(String),
    #[error("the pane `{pane}` has no server `{server}`")]
    UnknownServer { pane: String, server: String },
    #[error("can't start {} in {}: {cause}", program.display(), cwd.display())]
    Start { program: PathBuf, cwd: PathBuf, cause: io::Error },
    #[error("lost track of the CLI's process: {0}")]
    Wait(io::Error),
    #[error("no policy is loaded")]
    NoPolicy,
    #[error("the policy failed: {0}")]
    Policy(#[from] PolicyFault),
    #[error("the servers of the pane `{0}` were still loading after two minutes")]
    StillLoading(String),
}
