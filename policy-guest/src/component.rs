//! The functions of the interface, for any rules.

use crate::log::{Level, log, report_panics};
use crate::paging::Paging;
use crate::settings::Settings;
use crate::state::{Engine, State};
use crate::wit::{self, Context, Event, Outcome, Pane, PaneSnapshot};
use crate::{Rules, agent, quote, shim};

/// What [`export!`](crate::export) knows of a policy.
pub trait Source {
    /// The crate's name and version.
    const CRATE: [&'static str; 2];
    /// The author's rules.
    const RULES: &'static dyn Rules;
}

impl<S: Source> wit::Guest for S {
    fn describe() -> wit::Description {
        let [name, version] = S::CRATE;
        let name = Some(S::RULES.name()).filter(|own| !own.is_empty()).unwrap_or(name);
        wit::Description { name: name.into(), version: version.into() }
    }

    fn check_settings(settings: wit::Settings) -> Result<(), String> {
        report_panics();
        let Settings { errors, unknown, .. } = Settings::new(settings, S::RULES);
        for key in unknown.iter().take(20).map(|key| quote::shorten(key)) {
            log(Level::Warn, &format!("`{key}` is no setting of this policy, and is ignored"));
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    fn step(state: Vec<u8>, settings: wit::Settings, cx: Context, event: Event) -> Result<Outcome, String> {
        report_panics();
        step(&state, &Settings::new(settings, S::RULES), &cx, &event)
    }

    fn snapshot(state: Vec<u8>) -> Result<PaneSnapshot, String> {
        report_panics();
        Ok(match State::decode(&state)?.engine {
            Some(Engine::Shim(shim)) => shim::snapshot::take(&shim),
            Some(Engine::Agent(agent)) => agent::snapshot::take(agent),
            None => PaneSnapshot { reported: false, episodes: 0, servers: Vec::new() },
        })
    }

    fn adopt(state: Vec<u8>, last: PaneSnapshot, _: wit::Settings, cx: Context) -> Result<Vec<u8>, String> {
        report_panics();
        let own = State::decode(&state).ok().filter(|own| own.engine.is_some());
        let mut state = own.unwrap_or_else(|| State {
            paging: Paging::restore(&last, cx.now),
            engine: Some(match &cx.pane {
                Pane::Shim(_) => Engine::Shim(shim::snapshot::restore(last, cx.now)),
                Pane::Agent(agent) => Engine::Agent(agent::snapshot::restore(last, agent, cx.now)),
            }),
        });
        if let Some(Engine::Agent(agent)) = &mut state.engine {
            agent.ask_again(cx.now);
        }
        state.encode()
    }

    fn missing_servers(rows: Vec<wit::CatalogRow>, reported: Option<Vec<String>>) -> Vec<String> {
        report_panics();
        agent::missing_servers(rows, reported)
    }
}

pub(crate) fn step(
    state: &[u8],
    settings: &Settings<'_>,
    cx: &Context,
    event: &Event,
) -> Result<Outcome, String> {
    let mut state = State::decode(state)?;
    let engine = state.engine.get_or_insert_with(|| match cx.pane {
        Pane::Shim(_) => Engine::Shim(Default::default()),
        Pane::Agent(_) => Engine::Agent(Default::default()),
    });
    let (actions, tick_at) = match (engine, &cx.pane) {
        (Engine::Shim(state), Pane::Shim(facts)) => shim::step(state, facts, settings, cx, event),
        (Engine::Agent(state), Pane::Agent(facts)) => state.step(facts, settings, cx, event),
        _ => return Err("the state is of another kind of pane".into()),
    };
    let mut actions = state.paging.add_pages(actions, settings, cx.now);
    settings.rules.review(cx, event, &mut actions);
    Ok(Outcome { state: state.encode()?, actions, tick_at })
}
