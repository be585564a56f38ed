//! What has happened to servers, kept past the end of their agents, and the metrics that follow from it.
//!
//! A supervisor writes a history if [`Options::history_dir`](crate::Options::history_dir) is set. Any number of
//! processes can share one.
//!
//! ```no_run
//! # fn main() -> std::io::Result<()> {
//! let history = mcpmend::history::History::at("/var/lib/agents/history");
//! for episode in history.episodes(None)?.episodes {
//!     println!("{} was down for {} s: {}", episode.server, episode.seconds, episode.code);
//! }
//! print!("{}", history.totals()?.metrics(&[]));
//! # Ok(())
//! # }
//! ```

mod store;
mod totals;
pub(crate) mod tracker;

use serde::{Deserialize, Serialize};
pub use store::{History, Recalled};
pub use totals::Totals;
pub(crate) use tracker::{Place, Record, Tracker, Update};

use crate::status::Phase;

/// One server's course from a failure to its outcome. A relapse soon after a repair belongs to the same episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// An id that no other episode has.
    pub id: String,
    /// The pane's id.
    pub pane: String,
    /// The project's folder.
    pub cwd: String,
    /// The server's name, as in the episode's notices.
    pub server: String,
    /// The episode's number, as in its notices.
    pub episode: u32,
    /// The time of its first notice, in RFC 3339.
    pub started: String,
    /// The time of its last notice, or of its agent's end.
    pub updated: String,
    /// For how long the server had been down in all, up to `updated`.
    pub seconds: f64,
    /// The state of its last notice.
    pub outcome: Phase,
    /// Whether the server was still down at `updated`, and its agent still running.
    pub open: bool,
    /// The code of the [problem](crate::Problem) that was diagnosed.
    pub code: String,
    /// The last error in its notices.
    pub error: Option<String>,
    /// The agent's conversation, if one was known.
    pub session_id: Option<String>,
    /// The path of the journal that has the policy's steps, if one was written.
    pub journal: Option<String>,
}
