//! The `notify` program: running it, and how it has fared.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use mcpmend::Problem;
use mcpmend::internal::supervisor::PANE_VARIABLE;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Page;
use crate::shared::log::say_aside;

/// When it is killed.
const LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Program {
    path: PathBuf,
    /// How its last run has failed, if it has.
    failure: Arc<Mutex<Option<String>>>,
}

impl Program {
    pub fn new(path: PathBuf) -> Self {
        Self { path, failure: Arc::default() }
    }

    /// Returns once it has started.
    pub(super) async fn send(&self, page: &Page) -> JoinHandle<()> {
        let (started, this) = (self.start(page).await, self.clone());
        tokio::spawn(async move {
            if let Some(failure) = this.finish(started).await {
                say_aside(format!("the `notify` program {} {failure}", this.path.display())).await;
            }
        })
    }

    /// Runs it with a notice that says that all is well.
    #[allow(dead_code, reason = "only one of the commands checks")]
    pub async fn test(self, pane: &str, cwd: &Path) -> Option<Problem> {
        self.finish(self.start(&Page::test(pane, cwd)).await).await;
        self.problem()
    }

    /// This blocks.
    pub fn problem(&self) -> Option<Problem> {
        let failure = match which::which(&self.path) {
            Ok(_) => self.failure.lock().clone()?,
            Err(_) if self.path.is_file() => "is not executable".into(),
            Err(_) => "is missing".into(),
        };
        Some(Problem::new(
            "notify",
            None,
            format!("The `notify` program {} {failure}, so nobody is paged.", self.path.display()),
            "Set `notify` to a program that reads a notice on its stdin and exits 0. It takes no arguments.",
        ))
    }

    async fn start(&self, page: &Page) -> std::io::Result<Child> {
        // With our stdout or stderr it could garble the stream, or keep the client waiting after our exit.
        let mut command = Command::new(&self.path);
        command.env(PANE_VARIABLE, page.text("pane"));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());

        // Starting a program waits for its file, which may be on a home that hangs.
        let mut child = tokio::task::spawn_blocking(move || command.spawn()).await??;
        if let Some(mut stdin) = child.stdin.take() {
            // A page fits in a pipe. A program that does not want it may have exited already.
            let _ = stdin.write_all((serde_json::to_string(page)? + "\n").as_bytes()).await;
        }
        Ok(child)
    }

    /// Returns a failure that is news. What the program prints is not kept, as it may hold a webhook's secret.
    async fn finish(&self, started: std::io::Result<Child>) -> Option<String> {
        let failure = match started {
            Err(error) => Some(format!("can't be run ({error})")),
            Ok(mut child) => match timeout(LIMIT, child.wait()).await {
                Ok(ended) => ended
                    .ok()
                    .filter(|status| !status.success())
                    .map(|status| format!("has failed ({status})")),
                Err(_) => {
                    let _ = child.kill().await;
                    Some(format!("was killed after {} s", LIMIT.as_secs()))
                }
            },
        };
        let before = std::mem::replace(&mut *self.failure.lock(), failure.clone());
        failure.filter(|_| before.is_none())
    }
}
