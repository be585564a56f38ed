//! The `notify` program: what it is given, and how it has fared.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use mcpmend::internal::history::Update;
use mcpmend::internal::supervisor::PANE_VARIABLE;
use mcpmend::internal::unix;
use mcpmend::{Notice, Problem};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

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
    pub(super) async fn send(&self, Update { notice, record, fix, .. }: &Update) -> JoinHandle<()> {
        let row = &record.row;
        let about = json!({
            "cwd": row.cwd, "pane": row.pane, "session_id": row.session_id,
            "code": row.code, "fix": fix, "id": row.id, "seconds": row.seconds,
        });
        let (started, this) = (self.start(notice, about).await, self.clone());
        tokio::spawn(async move {
            if let Some(failure) = this.finish(started).await {
                say_aside(format!("the `notify` program {} {failure}", this.path.display())).await;
            }
        })
    }

    /// Runs it with a notice that says that all is well.
    #[allow(dead_code, reason = "only one of the commands checks")]
    pub async fn test(self, pane: &str, cwd: &Path) -> Option<Problem> {
        let about = json!({
            "cwd": cwd.to_string_lossy(), "pane": pane, "session_id": null,
            "code": "test", "fix": null, "id": null, "seconds": 0,
        });
        let notice = Notice::test(format!("{:.3}", jiff::Timestamp::now()));
        self.finish(self.start(&notice, about).await).await;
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

    async fn start(&self, notice: &Notice, about: Value) -> std::io::Result<Child> {
        // With our stdout or stderr it could garble the stream, or keep the client waiting after our exit.
        let mut command = Command::new(&self.path);
        command.env(PANE_VARIABLE, about["pane"].as_str().unwrap_or_default());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut page: serde_json::Map<_, _> = serde_json::from_str(&notice.frame())?;
        page.insert("host".into(), unix::host_name().into());
        page.extend(about.as_object().cloned().unwrap_or_default());

        // Starting a program waits for its file, which may be on a home that hangs.
        let mut child = tokio::task::spawn_blocking(move || command.spawn()).await??;
        if let Some(mut stdin) = child.stdin.take() {
            // A page fits in a pipe. A program that does not want it may have exited already.
            let _ = stdin.write_all(format!("{}\n", Value::from(page)).as_bytes()).await;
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
