//! The outages that have been paged and have not ended. An outage can outlast its agent, and a later run then sends its end.
//!
//! Each is a file `pages/v1/KEY.json` in the state folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{create_private_folder, files_in, prune, read_bounded, write_atomically};
use mcpmend::internal::unix::Process;
use mcpmend::{Phase, Supervisor};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::{Page, Program};
use crate::shared::Operator;
use crate::shared::config::state_folder;

/// The longest that a page waits for the disk.
const PATIENCE: Duration = Duration::from_secs(2);

const KEPT: usize = 1024;

#[derive(Clone)]
pub struct Unresolved {
    folder: Option<PathBuf>,
    agent: Option<(u32, u64)>,
    pager: Option<(u32, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Paged {
    /// The process of the agent, and the one that has sent the page. They differ for a shim.
    agent: Option<(u32, u64)>,
    pager: Option<(u32, u64)>,
    page: Page,
}

impl Unresolved {
    pub fn new(agent: u32) -> Self {
        let [agent, pager] = [agent, std::process::id()].map(|pid| Some(Process::read(pid)?.id()));
        Self { folder: state_folder("pages").map(|folder| folder.join("v1")), agent, pager }
    }

    /// Keeps or forgets the outage of a page that is about to go. Says whether another shim of this agent has paged it already.
    pub async fn note(&self, page: &Page) -> bool {
        let Some(folder) = self.folder.clone() else { return false };
        let paged = Paged { agent: self.agent, pager: self.pager, page: page.clone() };
        let noting = spawn_blocking(move || {
            let file = folder.join(format!("{}.json", paged.page.text("key")));
            if paged.page.ends_outage() {
                let _ = fs::remove_file(file);
                return false;
            }
            let is_repeat = read(&file).is_some_and(|it| it.agent == paged.agent && it.pager != paged.pager);
            let _ = create_private_folder(&folder)
                .and_then(|()| write_atomically(&file, &serde_json::to_vec(&paged)?))
                .and_then(|()| prune(&folder, "", KEPT));
            is_repeat
        });
        matches!(timeout(PATIENCE, noting).await, Ok(Ok(true)))
    }

    /// Sends the end of each outage that an earlier run in this folder has left, once its server works here.
    pub async fn resolve(self, supervisor: Supervisor, program: Program, closing: impl Future<Output = ()>) {
        let (pane, began, mut closing) = (Operator::pane_id(), Instant::now(), pin!(closing));
        let mut left = tokio::select! {
            left = spawn_blocking(move || self.left_here()) => left.unwrap_or_default(),
            () = &mut closing => return,
        };
        while !left.is_empty() {
            tokio::select! {
                () = sleep((began.elapsed() / 16).clamp(Duration::from_millis(10), Duration::from_secs(5))) => {}
                () = &mut closing => return,
            }
            let Some(status) = supervisor.snapshot(&pane).ok().filter(|status| status.reported) else {
                continue;
            };
            let server =
                |page: &Page| status.servers.iter().find(|server| server.name == page.text("server"));
            left.retain(|(_, page)| server(page).is_some());
            let works = |page: &Page| {
                server(page).is_some_and(|it| it.status == "connected" && it.phase == Phase::Ok)
            };
            for (file, _) in Vec::from_iter(left.extract_if(.., |(_, page)| works(page))) {
                // Whoever removes the file sends the page.
                let claim = move || read(&file).filter(|it| it.is_left() && fs::remove_file(&file).is_ok());
                if let Ok(Some(Paged { page, .. })) = spawn_blocking(claim).await {
                    let _ = program.send(&page.resolved(&pane)).await.await;
                }
            }
        }
    }

    fn left_here(&self) -> Vec<(PathBuf, Page)> {
        let cwd = std::env::current_dir().unwrap_or_default();
        let files = self.folder.iter().flat_map(|folder| files_in(folder));
        let pages = files.filter_map(|file| read(&file).map(|paged| (file, paged.page)));
        pages.filter(|(_, page)| Path::new(page.text("cwd")) == cwd).collect()
    }
}

impl Paged {
    /// While its pager runs, the outage is that one's to end.
    fn is_left(&self) -> bool {
        self.pager.and_then(Process::find).is_none()
    }
}

fn read(file: &Path) -> Option<Paged> {
    serde_json::from_slice(&read_bounded(file, MAX_FILE_BYTES).ok()?).ok()
}
