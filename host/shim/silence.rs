//! How long a process that owes an answer has written nothing, and how long it has used no CPU.
//!
//! An *examination* reads the CPU time of the process's whole tree. The process counts as using no CPU only once two
//! examinations in a row have found the same time.

use crate::policy::types::{self, Millis};

/// The time from the start of a silence to its first examination, and the least and the most between two later ones.
const FIRST_EXAMINATION: Millis = 500;
const QUICKEST: Millis = 2000;
const SLOWEST: Millis = 30_000;

#[derive(Default)]
pub struct Silence {
    /// When the process last wrote a line, or began to owe an answer. None while it owes none.
    since_line: Option<Millis>,
    /// The latest examination: when it was asked for, and the CPU time that it found.
    examined: Option<(Millis, Option<u64>)>,
    /// When an examination last found that the process had used CPU.
    since_work: Millis,
    is_confirmed: bool,
    /// For how long held calls have waited in this silence, summed up to `counted_to`. That is none while no call waits.
    waited: Millis,
    counted_to: Option<Millis>,
}

impl Silence {
    /// Starts, continues or ends the timing. Call it whenever either of the two conditions may have changed.
    pub fn follow(&mut self, owes_answer: bool, has_waiting_call: bool, now: Millis) {
        if !owes_answer {
            return *self = Self::default();
        }
        self.since_line.get_or_insert(now);
        self.waited += self.counted_to.map_or(0, |from| now - from);
        self.counted_to = has_waiting_call.then_some(now);
    }

    pub fn heard_line(&mut self) {
        *self = Self::default();
    }

    /// Examinations grow rarer as the silence goes on, unless a call waits.
    pub fn next_examination(&self) -> Option<Millis> {
        let since = self.since_line?;
        Some(match self.examined {
            None => since + FIRST_EXAMINATION,
            Some((at, _)) if self.counted_to.is_some() => at + QUICKEST,
            Some((at, _)) => at + ((at - since) / 30).clamp(QUICKEST, SLOWEST),
        })
    }

    pub fn examine(&mut self, now: Millis) {
        self.examined = Some((now, self.examined.and_then(|(_, cpu)| cpu)));
    }

    pub fn examined(&mut self, cpu: u64, now: Millis) {
        let Some((_, before)) = &mut self.examined else { return };
        self.is_confirmed = *before == Some(cpu);
        if before.replace(cpu).is_some_and(|before| before != cpu) {
            (self.since_work, self.waited) = (now, 0);
        }
    }

    /// Whether the silence has lasted long enough for an examination to report.
    pub fn is_examined(&self) -> bool {
        self.examined.is_some_and(|(_, cpu)| cpu.is_some())
    }

    /// None until the process has been examined. Any request that it owes counts as unanswered here; the watchdog narrows that
    /// for a server that answers probes.
    pub fn for_policy(&self) -> Option<types::Silence> {
        let since = self.since_line.filter(|_| self.is_examined())?;
        Some(types::Silence {
            since,
            no_cpu_since: self.is_confirmed.then(|| since.max(self.since_work)),
            unanswered_since: Some(since),
            calls_waiting_since: self.counted_to.filter(|_| self.is_confirmed).map(|to| to - self.waited),
        })
    }
}
