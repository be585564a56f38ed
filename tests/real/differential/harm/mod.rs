//! Ways in which a supervisor could do harm. Each story runs bare and shimmed at once, and compares what a user would.

mod guards;
mod hooks;
mod leaks;
mod odd_lines;
mod restarts;
mod starts;
mod working;

use serde_json::Value;

use crate::rig::client::{Client, Turn};
use crate::rig::mcp::{Mcp, shimmed};
use crate::rig::{Project, Server, wait_until};

/// One side of a story, with a `habit_server.py` named `db`.
struct Side {
    project: Project,
    db: Server,
    is_shimmed: bool,
}

/// Returns what the story has returned on the bare side, and on the shimmed one.
fn both<T: Send>(habits: Value, story: impl Fn(&mut Side) -> T + Sync) -> [T; 2] {
    let run = |is_shimmed| {
        let mut project = Project::new();
        let notify = project.script("notify", "cat >> ../pages");
        project.write("home/.config/mcpmend/config.toml", format!("notify = {notify:?}\n"));
        let db = project.unlisted_server("db", habits.clone());
        story(&mut Side { project, db, is_shimmed })
    };
    std::thread::scope(|scope| {
        [false, true].map(|is_shimmed| scope.spawn(move || run(is_shimmed))).map(|it| it.join().unwrap())
    })
}

impl Side {
    fn set(&self, setting: &str) {
        let path = "home/.config/mcpmend/config.toml";
        self.project.write(path, format!("{}{setting}\n", self.project.read(path)));
    }

    fn command(&self, entry: &Value) -> mcpmend::Invocation {
        self.project.command_of(&if self.is_shimmed { shimmed("db", entry) } else { entry.clone() })
    }

    /// A plain client, before its handshake.
    fn client(&self) -> Mcp {
        Mcp::start(&self.command(&self.db.with_habits()))
    }

    /// A real agent, once its model has the server's tools.
    fn agent(&mut self, client: Client, entry: &Value) -> Turn {
        let mut turn = client.start(&mut self.project, entry, self.is_shimmed);
        turn.await_tools();
        turn
    }

    /// A call goes behind a probe only once the server has answered two, and has then been quiet for a second.
    fn fall_quiet(&self) {
        wait_until("the first probes", || !self.is_shimmed || self.db.heard("ping") >= 2);
        std::thread::sleep(std::time::Duration::from_millis(1100));
    }

    fn pages(&self) -> usize {
        self.project.read("pages").lines().count()
    }
}
