//! How long a process that owes an answer has given no sign of life.
//!
//! Any line is a sign of life, and so is CPU time anywhere in the server's tree. Silence counts only once two
//! examinations in a row have found the same CPU time.

use crate::policy::types::Millis;

/// The time from the start of a silence to its first examination, and between two later ones.
const FIRST_EXAMINATION: Millis = 500;
const QUICKEST: Millis = 2000;
const SLOWEST: Millis = 30_000;

#[derive(Default)]
pub struct Silence {
    /// When the process last wrote a line, or began to owe an answer. None while it owes none.
    since_line: Option<Millis>,
    /// The latest examination: when it was asked for, and the CPU time that it found.
    examined: Option<(Millis, Option<u64>)>,
    /// Since when it has used no CPU either.
    since_work: Millis,
    is_confirmed: bool,
    /// For how long calls that it never got have waited in this silence, one after another, up to `counted_to`.
    waited: Millis,
    counted_to: Option<Millis>,
}

impl Silence {
    /// Call it after every change.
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

    /// Since when it has given no sign of life.
    pub fn since(&self) -> Option<Millis> {
        self.since_line.filter(|_| self.is_confirmed).map(|since| since.max(self.since_work))
    }

    /// For how long calls that it never got have waited with no sign of life.
    pub fn waited(&self) -> Millis {
        if self.is_confirmed { self.waited } else { 0 }
    }

    /// For how long it has written no line, whatever CPU it has used.
    pub fn without_line(&self, now: Millis) -> Millis {
        self.since_line.map_or(0, |since| now - since)
    }
}
