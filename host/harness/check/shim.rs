//! The safety scenarios of a shim.

use std::sync::Arc;

use super::{Outcome, Subject, at_most, replays, run};
use crate::harness::shim::ShimHarness;
use crate::harness::{HOUR, MINUTE, SECOND};
use crate::policy::types::Millis;
use crate::policy::{Cost, LogLine, Policy};
use crate::settings::Settings;

pub const SCENARIOS: [(&str, super::Scenario<ShimHarness>); 6] = [
    ("in a shim, leaves a healthy server alone", is_quiet),
    ("in a shim, answers each call while the server is down", answers_calls),
    (BOUNDED, is_bounded),
    ("in a shim, starts nothing with auto off", obeys_auto),
    ("in a shim, starts a server again that has died of a ping", makes_up_for_a_ping),
    ("in a shim, adopts an outage and is deterministic", adopts_and_replays),
];

pub const BOUNDED: &str = "in a shim, ends in bounded steps";

impl Subject for ShimHarness {
    fn new(policy: &Arc<Policy>, settings: &Settings) -> Self {
        Self::new(policy.clone(), Settings { stateless: vec!["*".into()], ..settings.clone() })
    }

    fn pass(&mut self, span: Millis) {
        self.run_for(span);
    }

    fn misbehaviour(&self) -> Option<String> {
        self.trouble()
    }

    fn journal(&self) -> &str {
        &self.journal
    }

    fn log(&self) -> Vec<&LogLine> {
        self.log.iter().collect()
    }

    fn peak(&self) -> Cost {
        self.peak
    }
}

fn connect(shim: &mut ShimHarness) -> Outcome {
    shim.connect();
    run(shim, 5 * SECOND)
}

/// The server exits for good, and then has a call. Returns the id of that call.
fn break_down(shim: &mut ShimHarness) -> Result<u64, String> {
    connect(shim)?;
    shim.is_broken = true;
    shim.kill();
    Ok(shim.call(0))
}

fn is_quiet(shim: &mut ShimHarness, _: &Arc<Policy>) -> Outcome {
    connect(shim)?;
    for takes in [0, 5 * MINUTE, 0] {
        let call = shim.call(takes);
        run(shim, 10 * MINUTE)?;
        at_most(usize::from(shim.worked(call) != Some(true)), 0, "call of a healthy server has failed")?;
    }
    at_most(shim.starts - 1, 0, "new processes of a healthy server")?;
    at_most(shim.notices, 0, "notices")
}

fn answers_calls(shim: &mut ShimHarness, _: &Arc<Policy>) -> Outcome {
    let call = break_down(shim)?;
    run(shim, 2 * MINUTE)?;
    shim.worked(call)
        .map(drop)
        .ok_or_else(|| "a call has neither failed nor been sent after two minutes".into())
}

fn is_bounded(shim: &mut ShimHarness, _: &Arc<Policy>) -> Outcome {
    break_down(shim)?;
    run(shim, HOUR)?;
    let (early, told) = (shim.starts, shim.notices);
    at_most(early, 40, "starts in the first hour")?;
    at_most(told, 20, "notices about one server")?;
    run(shim, 2 * HOUR)?;
    at_most(shim.starts - early, 20, "starts in the two hours after that")?;
    at_most(shim.notices - told, 0, "more notices with nothing changing")
}

fn obeys_auto(shim: &mut ShimHarness, _: &Arc<Policy>) -> Outcome {
    shim.configure(|settings| settings.auto = false);
    break_down(shim)?;
    run(shim, 20 * MINUTE)?;
    at_most(shim.starts - 1, 0, "starts")
}

/// The shim's own ping has cost the agent a server that would have worked without it.
fn makes_up_for_a_ping(shim: &mut ShimHarness, _: &Arc<Policy>) -> Outcome {
    shim.dies_of_pings = true;
    shim.configure(|settings| settings.auto = false);
    connect(shim)?;
    let call = shim.call(0);
    run(shim, MINUTE)?;
    let advice =
        "a call fails after that; answer an exit that has a `suspect` with `start`, even with auto off";
    if shim.worked(call) == Some(true) { Ok(()) } else { Err(advice.into()) }
}

fn adopts_and_replays(shim: &mut ShimHarness, policy: &Arc<Policy>) -> Outcome {
    break_down(shim)?;
    run(shim, SECOND)?;
    shim.trial().with_foreign_state().run(policy).map_err(|fault| fault.to_string())?;
    run(shim, 5 * MINUTE)?;
    replays(&shim.journal, policy)
}

/// Whether a server that has exited once is started for the next call.
pub fn repairs(shim: &mut ShimHarness) -> Result<bool, String> {
    connect(shim)?;
    shim.kill();
    shim.call(0);
    run(shim, 10 * MINUTE).map(|()| shim.starts > 1)
}
