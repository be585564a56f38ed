//! A shim's episodes, and the notices about them.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::{State, Step, snapshot};
use crate::LASTING;
use crate::quote::shorten;
use crate::state::{StoredCause, StoredPhase};
use crate::wit::{Action, Cause, Millis, Notice, Phase, ProcessState};

/// One episode: from a failure to a repair that lasts.
#[derive(Serialize, Deserialize, Schema)]
pub struct Outage {
    pub number: u32,
    /// What the operator was last told.
    #[serde(with = "StoredPhase")]
    pub phase: Phase,
    #[serde(with = "StoredCause")]
    pub cause: Cause,
    pub error: String,
    pub step: String,
    pub reconnects: u32,
    /// When the server was last seen to come back, unless it has failed since.
    pub repaired: Option<Millis>,
}

impl Step<'_> {
    /// A relapse soon after a repair belongs to the same episode.
    pub(super) fn working(&mut self) {
        let Some(outage) = &mut self.state.outage else { return };
        let (repaired, step) = (*outage.repaired.get_or_insert(self.now), outage.step.clone());
        self.announce(Phase::Ok, &step, None);
        if self.has_come(repaired + LASTING) {
            self.state.outage = None;
        }
    }

    /// Opens an episode if there is none, and records a notice if its phase changes.
    pub(super) fn announce(&mut self, phase: Phase, step: &str, failure: Option<(Cause, &str)>) {
        let State { outage, episodes, .. } = &mut *self.state;
        let has_lasted = |outage: &mut Outage| outage.repaired.is_some_and(|at| self.now >= at + LASTING);
        outage.take_if(|outage| failure.is_some() && has_lasted(outage));
        let outage = outage.get_or_insert_with(|| {
            *episodes += 1;
            let (error, step, reconnects, repaired) = Default::default();
            Outage {
                number: *episodes,
                phase: Phase::Ok,
                cause: Cause::Other,
                error,
                step,
                reconnects,
                repaired,
            }
        });
        if let Some((cause, error)) = failure {
            (outage.cause, outage.error, outage.repaired) = (cause, shorten(error), None);
        }
        outage.step = step.into();
        if std::mem::replace(&mut outage.phase, phase) != phase {
            self.actions.push(Action::Record(Notice {
                server: self.facts.server.clone(),
                episode: outage.number,
                state: phase,
                step: step.into(),
                error: failure.map(|_| outage.error.clone()),
            }));
        }
    }
}

impl State {
    pub(super) fn phase(&self) -> Phase {
        match self.outage.as_ref().map_or(Phase::Ok, |outage| outage.phase) {
            Phase::Ok if self.is_silent || self.is_starting() => Phase::Checking,
            phase => phase,
        }
    }

    pub(super) fn is_starting(&self) -> bool {
        self.status == snapshot::status(ProcessState::Starting)
    }
}
