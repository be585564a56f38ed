//! Misbehaves as the setting `vice` says. With none it does nothing at all, which makes it the benchmark's empty component.

use std::hint::black_box;

wit_bindgen::generate!({ path: "../../wit" });
use exports::mcpmend::policy::decisions::*;
use mcpmend::policy::log::{Level, write as log};

#[cfg(target_arch = "wasm32")]
export!(Hostile);

pub struct Hostile;

fn setting<'a>(settings: &'a Settings, key: &str) -> &'a str {
    let value = settings.policy_settings.split_once(&["\"", key, "\":\""].concat());
    value.and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default()
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

impl Guest for Hostile {
    fn describe() -> Description {
        Description { name: "hostile".into(), version: "1".into() }
    }

    fn check_settings(settings: Settings) -> Result<(), String> {
        if setting(&settings, "vice") == "picky" { Err("`vice` must be a virtue".into()) } else { Ok(()) }
    }

    fn step(state: State, settings: Settings, context: Context, event: Event) -> Result<Outcome, String> {
        let mut outcome = Outcome { state, actions: Vec::new(), tick_at: None };
        let reconnect =
            |server: &str| Action::Reconnect(Reconnect { token: 1, server: server.into(), limit: None });
        let is_refusal = matches!(event, Event::Refusal(_));
        match setting(&settings, "vice") {
            "loop" => while black_box(true) {},
            "memory" => {
                (0..100).for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(10 << 20))))
            }
            "panic" => panic!(),
            "stack" => drop(black_box(recurse(0))),
            "actions" => outcome.actions = vec![Action::ReleaseInput; 2000],
            "million" => outcome.actions = vec![Action::ReleaseInput; 1_000_000],
            "state" => outcome.state = vec![0; 2 << 20],
            "flood" => outcome.state = vec![0; 20 << 20],
            "hundred" => outcome.state = vec![0; 100 << 20],
            "ticks" => outcome.tick_at = Some(context.now + 1),
            "log-loop" => {
                while black_box(true) {
                    log(Level::Info, "")
                }
            }
            "log-size" => log(Level::Info, &"x".repeat(1 << 20)),
            "chatty" => {
                (0..1000).for_each(|_| log(Level::Info, &"x".repeat(200)));
                outcome.tick_at = Some(context.now + 1000);
            }
            vice @ ("blabs" | "blurts") => {
                log(Level::Error, setting(&settings, "words"));
                assert!(vice == "blabs");
            }
            "restart" => outcome.actions.push(Action::Restart(1)),
            // These try each second, and take no for an answer, so that only the guard rails stop them.
            vice @ ("reconnects" | "restarts" | "cuts" | "notes") => {
                outcome.tick_at = Some(context.now + 1000);
                outcome.actions = match vice {
                    _ if is_refusal || matches!(event, Event::Answer(_)) => Vec::new(),
                    "reconnects" => vec![reconnect("a"), reconnect("b")],
                    "cuts" => vec![Action::CutCalls, Action::SetAside, reconnect("db")],
                    "restarts" => {
                        let heal = Action::AnswerHeal(HealAnswer {
                            token: context.now,
                            outcome: HealOutcome::Started,
                        });
                        vec![Action::AskStatus(2), heal, Action::Restart(1)]
                    }
                    _ => (0..1000)
                        .map(|n| Action::Tell(Note { server: n.to_string(), text: "x".repeat(3000) }))
                        .collect(),
                };
            }
            _ => {}
        }
        Ok(outcome)
    }

    fn snapshot(_: State) -> Result<PaneSnapshot, String> {
        Err("no snapshot".into())
    }

    fn adopt(state: State, _: PaneSnapshot, settings: Settings, _: Context) -> Result<State, String> {
        if setting(&settings, "vice") == "unadoptable" { Err("not this pane".into()) } else { Ok(state) }
    }

    fn missing_servers(_: Vec<CatalogRow>, _: Option<Vec<String>>) -> Vec<String> {
        Vec::new()
    }
}
