//! Telling which server a shim stands in front of. The CLI does not say, so the shim's command is compared with each config.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Lookup, expand};
use crate::launcher::shimmed_command;

/// A command and an environment, as hashes that give neither away.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Start {
    command: u64,
    /// One for each variable.
    env: Box<[u64]>,
}

/// How a config has its server started.
pub struct Launch {
    /// With only the variables that the config sets.
    start: Start,
    /// The config runs a shim itself, which then knows its name.
    pub has_own_shim: bool,
}

impl Start {
    pub fn new(
        command: impl IntoIterator<Item: AsRef<str>>,
        env: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        let env = env.into_iter().map(|(name, value)| hash([name.as_ref(), value.as_ref()]));
        Self { command: hash(command), env: env.collect() }
    }
}

impl Launch {
    /// `words` are the config's command and arguments, with their variables filled in. None unless it is a program's.
    pub fn new(config: &Value, words: &[String], lookup: Lookup<'_>) -> Option<Self> {
        config["command"].as_str()?;
        let env = config["env"].as_object().into_iter().flatten();
        let env = env.filter_map(|(name, value)| Some((name, expand(value.as_str()?, lookup))));
        let shimmed = shimmed_command(words);
        Some(Self { start: Start::new(shimmed.unwrap_or(words), env), has_own_shim: shimmed.is_some() })
    }

    /// None unless a process that was started so has this command. Otherwise, the better its environment fits, the higher.
    pub fn fit(&self, start: &Start) -> Option<impl Ord + Copy + use<>> {
        let shared = self.start.env.iter().filter(|pair| start.env.contains(pair)).count();
        (self.start.command == start.command).then_some((shared == self.start.env.len(), shared))
    }
}

fn hash(words: impl IntoIterator<Item: AsRef<str>>) -> u64 {
    let digest =
        words.into_iter().fold(Sha256::new(), |all, word| all.chain_update(word.as_ref()).chain_update([0]));
    u64::from_le_bytes(*digest.finalize().first_chunk().expect("SHA-256 has 32 bytes"))
}
