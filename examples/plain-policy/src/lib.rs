//! The plain ladder: when a turn's `init` frame shows a failed server, reconnect it twice, then say so.
//!
//! In a shim, a request buys two starts in the same way, and the handshake two with no pause.
//! It looks after one server and holds no message back.
//! It uses nothing of mcpmend's but the interface.

use serde::{Deserialize, Serialize};
use serde_json::Value;

wit_bindgen::generate!({ path: "../../wit" });
use exports::mcpmend::policy::decisions::*;
use mcpmend::policy::log::{self, Level};

#[cfg(target_arch = "wasm32")]
export!(Plain);

const PAUSE: Millis = 5000;

pub struct Plain;

/// The state, kept as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Ladder {
    server: Option<String>,
    episodes: u32,
    reconnects: u32,
    gave_up: bool,
    next_reconnect: Option<Millis>,
}

/// With one request out at a time, a token need only say which kind it was.
const RECONNECT: Token = 1;
const STATUS: Token = 2;

impl Guest for Plain {
    fn describe() -> Description {
        Description { name: "plain".into(), version: "1".into() }
    }

    fn check_settings(_: Settings) -> Result<(), String> {
        Ok(())
    }

    fn step(state: State, settings: Settings, context: Context, event: Event) -> Result<Outcome, String> {
        report_panics();
        let mut ladder = Ladder::read(&state);
        let mut actions = Vec::new();
        match &context.pane {
            Pane::Agent(agent) => {
                ladder.step_for_agent(agent, event, settings.auto, context.now, &mut actions)
            }
            Pane::Shim(shim) => ladder.step_in_shim(shim, settings.auto, context.now, &mut actions),
        }
        Ok(Outcome { tick_at: ladder.next_reconnect, state: ladder.write()?, actions })
    }

    fn snapshot(state: State) -> Result<PaneSnapshot, String> {
        let ladder = Ladder::read(&state);
        let server = ladder.server.map(|name| ServerSnapshot {
            name,
            status: "failed".into(),
            phase: if ladder.gave_up { Phase::GaveUp } else { Phase::Healing },
            episode: Some(ladder.episodes),
            reconnects: ladder.reconnects,
            retries: 0,
            last_error: None,
            cause: Some(Cause::Failed),
            awaiting: ladder.next_reconnect.map(|at| Wait { what: Awaited::NextReconnect, until: Some(at) }),
            agent_told: false,
            note_waiting: false,
        });
        let servers = server.into_iter().collect();
        Ok(PaneSnapshot { reported: true, episodes: ladder.episodes, servers })
    }

    /// The snapshot says all that this policy needs, whoever wrote the state.
    fn adopt(_: State, last: PaneSnapshot, _: Settings, context: Context) -> Result<State, String> {
        report_panics();
        let mut ladder = Ladder { episodes: last.episodes, ..Ladder::default() };
        if let Some(server) = last.servers.into_iter().find(|server| server.phase == Phase::Healing) {
            let due = server
                .awaiting
                .filter(|wait| wait.what == Awaited::NextReconnect)
                .and_then(|wait| wait.until);
            ladder.next_reconnect = due.or(Some(context.now + PAUSE));
            (ladder.server, ladder.reconnects) = (Some(server.name), server.reconnects);
        }
        ladder.write()
    }

    fn missing_servers(rows: Vec<CatalogRow>, reported: Option<Vec<String>>) -> Vec<String> {
        let is_missing = |row: &CatalogRow| reported.as_ref().is_some_and(|names| !names.contains(&row.name));
        rows.into_iter()
            .filter(|row| !row.private && !row.skipped && is_missing(row))
            .map(|row| row.name)
            .collect()
    }
}

impl Ladder {
    fn read(state: &[u8]) -> Self {
        serde_json::from_slice(state).unwrap_or_default()
    }

    fn write(&self) -> Result<State, String> {
        serde_json::to_vec(self).map_err(|error| error.to_string())
    }

    fn step_for_agent(
        &mut self,
        agent: &Agent,
        event: Event,
        auto: bool,
        now: Millis,
        actions: &mut Vec<Action>,
    ) {
        if let InputState::Held(_) = agent.input {
            actions.push(Action::ReleaseInput);
        }
        match event {
            Event::Frame(frame) if self.server.is_none() && auto => {
                if let Some(server) = with_status(&parse(&frame)["mcp_servers"], "failed").next() {
                    self.begin(server, now, actions);
                }
            }
            Event::Answer(Answer { token: RECONNECT, .. })
            | Event::Refusal(Refusal { token: Some(RECONNECT), .. }) => {
                actions.push(Action::AskStatus(STATUS));
            }
            Event::Answer(Answer { token: STATUS, json }) => self.judge(&parse(&json), now, actions),
            Event::Load(names) => actions.push(Action::ReportMissing(names)),
            _ => {}
        }
        if let (Some(server), Some(_)) = (&self.server, self.next_reconnect.take_if(|at| *at <= now)) {
            self.reconnects += 1;
            log(Level::Info, &format!("reconnect {} of {server}", self.reconnects));
            actions.push(Action::Reconnect(Reconnect {
                token: RECONNECT,
                server: server.clone(),
                limit: None,
            }));
        }
    }

    fn step_in_shim(&mut self, shim: &Shim, auto: bool, now: Millis, actions: &mut Vec<Action>) {
        self.next_reconnect = None;
        let Some(exit) = shim.last_exit.as_ref().filter(|_| shim.state == ProcessState::Exited) else {
            return;
        };
        let fail = |request: &WaitingRequest| {
            Action::Fail(Failure {
                request: request.id,
                words: format!("The server is down: {}", exit.error),
            })
        };
        match shim.waiting.first() {
            // The shim's own ping may have been the cause.
            _ if exit.suspect.is_some() => actions.push(Action::Start),
            Some(request) if !auto || request.starts >= 2 => actions.push(fail(request)),
            Some(request) if request.starts == 1 && shim.has_session && now < exit.at + PAUSE => {
                self.next_reconnect = Some(exit.at + PAUSE)
            }
            Some(_) => actions.push(Action::Start),
            None => {}
        }
    }

    fn begin(&mut self, server: &str, now: Millis, actions: &mut Vec<Action>) {
        *self = Self {
            server: Some(server.into()),
            episodes: self.episodes + 1,
            next_reconnect: Some(now),
            ..Self::default()
        };
        actions.extend(self.notice(Phase::Healing));
    }

    fn judge(&mut self, status: &Value, now: Millis, actions: &mut Vec<Action>) {
        if with_status(&status["response"]["mcpServers"], "connected")
            .any(|name| self.server.as_deref() == Some(name))
        {
            actions.extend(self.notice(Phase::Ok));
            self.server = None;
        } else if self.reconnects < 2 {
            self.next_reconnect = Some(now + PAUSE);
        } else {
            self.gave_up = true;
            actions.extend(self.notice(Phase::GaveUp));
        }
    }

    fn notice(&self, state: Phase) -> Vec<Action> {
        let server = self.server.clone().unwrap_or_default();
        let notice = Notice {
            server: server.clone(),
            episode: self.episodes,
            state,
            step: "reconnect".into(),
            error: None,
        };
        vec![Action::Record(notice), Action::Page(server)]
    }
}

/// In a test, where there is no host, the line is printed.
fn log(level: Level, text: &str) {
    if cfg!(target_arch = "wasm32") { log::write(level, text) } else { eprintln!("{text}") }
}

/// A panic is only a trap to the host, which takes the last error line for its reason.
fn report_panics() {
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn with_status<'a>(servers: &'a Value, status: &'a str) -> impl Iterator<Item = &'a str> {
    let matching = servers.as_array().into_iter().flatten().filter(move |server| server["status"] == status);
    matching.filter_map(|server| server["name"].as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_a_turn_lacks_is_reconnected() {
        let agent = Agent {
            spawn: Some(1),
            idle_since: None,
            input: InputState::Flowing,
            safe_profile: false,
            restarts: 0,
            prefix_set: false,
            connect_limit: 30_000,
            reconnecting: None,
            calls: Vec::new(),
        };
        let init = Event::Frame(r#"{"mcp_servers":[{"name":"db","status":"failed"}]}"#.into());
        let mut actions = Vec::new();
        Ladder::default().step_for_agent(&agent, init, true, 0, &mut actions);
        assert!(
            matches!(&actions[..], [Action::Record(_), Action::Page(_), Action::Reconnect(it)] if it.server == "db")
        );
    }
}
