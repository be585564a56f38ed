//! Claude Code's terminal UI or another program, in a tmux of its own.

use std::path::PathBuf;
use std::process::Command;

use mcpmend::Invocation;
use serde_json::json;

use super::{Project, on_path, run};

pub struct Terminal {
    socket: PathBuf,
}

impl Terminal {
    pub fn open(project: &Project, cli: &Invocation) -> Self {
        let state = json!({
            "hasCompletedOnboarding": true, "theme": "dark", "hasSeenAutoDefaultNudge": true,
            "customApiKeyResponses": { "approved": ["dummy"], "rejected": [] },
            "projects": { cli.cwd.to_str().unwrap(): { "hasTrustDialogAccepted": true } },
        });
        project.write("home/.claude.json", state.to_string());
        let socket = project.path(&format!("tmux-{}", super::model::fresh_id()));
        let tmux = project
            .invocation(on_path("tmux"))
            .envs(cli.env())
            .args(["-u", "-f", "/dev/null", "-S"])
            .args([&socket]);
        let tmux = tmux.args(["new-session", "-d", "-x", "200", "-y", "60", "env"]).args([&cli.program]);
        let ran = run(&tmux.args(&cli.args), b"");
        assert_eq!(ran.code, 0, "{ran:?}");
        Self { socket }
    }

    fn tmux(&self, args: &[&str]) -> String {
        let output = Command::new("tmux").args(["-u", "-S"]).arg(&self.socket).args(args).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Returns the screen.
    #[track_caller]
    pub fn wait_for(&self, words: &str) -> String {
        let found = super::try_wait_for(|| Some(self.screen()).filter(|screen| screen.contains(words)));
        let Some(screen) = found else { panic!("`{words}` never showed on\n{}", self.screen()) };
        screen
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// An Enter that comes together with the text would be a part of a paste.
    #[track_caller]
    pub fn say(&self, text: &str) {
        self.wait_for("❯");
        self.tmux(&["send-keys", "-l", text]);
        self.wait_for(&format!("❯\u{a0}{text}"));
        self.press("Enter");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
