//! This policy's own settings: its numbers and its extra phrases, for all servers or for one.

use serde_json::Value;

use crate::SECOND;
use crate::wit::Millis;

pub const KEYS: [&str; 10] = [
    "reconnects",
    "pause-seconds",
    "reconnect-limit-seconds",
    "backoff-seconds",
    "longest-backoff-seconds",
    "retries",
    "on-demand",
    "silence-seconds",
    "start-wait-seconds",
    "rejected-phrases",
];

/// Settings files of version 1 may have these keys. They have no effect, and must not get a file refused.
pub const UNUSED_KEYS: [&str; 4] =
    ["remote-silence-seconds", "dead-phrases", "gateway-phrases", "rate-limit-phrases"];

const DAY: u32 = 24 * 60 * 60;

#[derive(Clone)]
pub struct Tuning {
    /// Before a restart or giving up.
    pub reconnects: u32,
    /// Between a failed reconnect and the next.
    pub pause: Millis,
    /// A reconnect's time limit, unless the server is required or a person has asked.
    pub reconnect_limit: Millis,
    /// Before the first quiet reconnect. It doubles up to the longest.
    pub backoff: Millis,
    pub longest_backoff: Millis,
    /// A remote server may be back any day. A program that keeps failing needs a person, as may a doubtful login.
    pub retries: u32,
    pub on_demand: bool,
    /// How long a shim's server may give no sign of life before that is shown.
    pub silence: Millis,
    /// How long the first message waits for a server that is not required.
    pub start_wait: Millis,
    /// The operator's own words for rejected credentials, in lower case.
    pub rejected_phrases: Vec<String>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            reconnects: 2,
            pause: 5 * SECOND,
            reconnect_limit: 5 * SECOND,
            backoff: 15 * SECOND,
            longest_backoff: 15 * 60 * SECOND,
            retries: 5,
            on_demand: true,
            silence: 20 * SECOND,
            start_wait: 5 * SECOND,
            rejected_phrases: Vec::new(),
        }
    }
}

impl Tuning {
    /// The pause after so many `retries`. It doubles, and is up to a fifth longer, so that a thousand panes don't call at once.
    pub fn backoff_after(&self, retries: u32, seed: u64) -> Millis {
        let base = (self.backoff << retries.min(20)).min(self.longest_backoff.max(self.backoff));
        let random = (seed ^ u64::from(retries)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        base + random % (base / 5)
    }

    /// Sets one of the [`KEYS`], or says what its value must be. Phrases are added to those that it has.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        match key {
            "reconnects" => self.reconnects = count(value, 100)?,
            "pause-seconds" => self.pause = seconds(value, 0, 3600)?,
            "reconnect-limit-seconds" => self.reconnect_limit = seconds(value, 2, 120)?,
            "backoff-seconds" => self.backoff = seconds(value, 1, DAY)?,
            "longest-backoff-seconds" => self.longest_backoff = seconds(value, 1, DAY)?,
            "retries" => self.retries = count(value, 10_000)?,
            "on-demand" => self.on_demand = flag(value)?,
            "silence-seconds" => self.silence = seconds(value, 2, DAY)?,
            "start-wait-seconds" => self.start_wait = seconds(value, 0, 3600)?,
            "rejected-phrases" => self.rejected_phrases.extend(phrases(value)?),
            _ => return Err("added to `Tuning::set`".into()),
        }
        Ok(())
    }
}

/// It may be in quotes.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| serde_json::from_str::<Value>(value.as_str()?).ok()?.as_f64())
}

fn count(value: &Value, most: u32) -> Result<u32, String> {
    let count = number(value).filter(|number| number.fract() == 0.0 && (0.0..=most.into()).contains(number));
    count.map(|count| count as u32).ok_or_else(|| format!("a whole number from 0 to {most}"))
}

fn seconds(value: &Value, least: u32, most: u32) -> Result<Millis, String> {
    let seconds = number(value).filter(|number| (least.into()..=most.into()).contains(number));
    let millis = seconds.map(|seconds| (seconds * SECOND as f64) as Millis);
    millis.ok_or_else(|| format!("a number of seconds from {least} to {most}"))
}

fn flag(value: &Value) -> Result<bool, String> {
    let is = |words: [&str; 3]| {
        value.as_str().is_some_and(|text| words.contains(&&*text.trim().to_ascii_lowercase()))
    };
    match value.as_bool() {
        None if is(["true", "yes", "on"]) => Ok(true),
        None if is(["false", "no", "off"]) => Ok(false),
        flag => flag.ok_or_else(|| "true or false".into()),
    }
}

fn phrases(value: &Value) -> Result<Vec<String>, String> {
    let phrase = |value: &Value| {
        let text = value.as_str().map(|text| text.trim().to_ascii_lowercase());
        text.filter(|text| text.len() >= 3).ok_or_else(|| "a list of texts of 3 characters or more".into())
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(phrase).collect()
}
