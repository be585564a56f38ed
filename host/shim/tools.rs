//! A server's tools, as far as a shim needs to know them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Deserialize;
use serde_json::Value;

use crate::policy::types;
use crate::text::shorten;

/// Once this many tools are known, further pages are not read, and the list never counts as whole.
const MOST: usize = 100_000;

/// The longest name of a tool that the protocol recommends.
pub const LONGEST_NAME: usize = 128;

#[derive(Default, PartialEq)]
pub struct Tools {
    by_name: BTreeMap<String, Tool>,
    /// The last page has been read.
    is_whole: bool,
}

#[derive(Clone, PartialEq)]
struct Tool {
    /// Hashes of the tool's two schemas, and of its whole definition.
    schema: u64,
    definition: u64,
    /// The hints in its `annotations`, where it has them.
    read_only: Option<bool>,
    destructive: Option<bool>,
    idempotent: Option<bool>,
}

impl Tool {
    /// A tool that says nothing of itself may be destructive.
    fn risk(&self) -> u8 {
        match (self.read_only, self.destructive) {
            (Some(true), _) => 0,
            (_, Some(false)) => 1,
            _ => 2,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

impl Tools {
    /// Takes in the result of a `tools/list`, and returns the cursor of the next page.
    pub fn add_page(&mut self, result: &str) -> Option<String> {
        let Page { tools, next_cursor } = serde_json::from_str(result).ok().filter(|_| self.len() < MOST)?;
        for mut tool in tools {
            tool.sort_all_objects();
            let hint = |name: &str| tool["annotations"][name].as_bool();
            let known = Tool {
                schema: digest(&format!("{}{}", tool["inputSchema"], tool["outputSchema"])),
                definition: digest(&tool.to_string()),
                read_only: hint("readOnlyHint"),
                destructive: hint("destructiveHint"),
                idempotent: hint("idempotentHint"),
            };
            self.by_name.extend(tool["name"].as_str().map(|name| (name.into(), known)));
        }
        let next_cursor = next_cursor.filter(|cursor| !cursor.is_empty());
        self.is_whole = next_cursor.is_none();
        next_cursor
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    /// Whether the server says that none of its tools changes anything.
    pub fn only_read(&self) -> bool {
        self.is_whole && self.len() > 0 && self.by_name.values().all(|tool| tool.read_only == Some(true))
    }

    /// None unless the server has listed a tool of this name. Any other name is the model's own text, which no policy may see.
    pub fn for_policy(&self, name: &str) -> Option<types::Tool> {
        let &Tool { read_only, destructive, idempotent, .. } = self.by_name.get(name)?;
        Some(types::Tool { name: shorten(name, LONGEST_NAME), read_only, destructive, idempotent })
    }

    /// The names of the tools here that the `real` list lacks, or has with another schema. So are those that no longer only
    /// read or have become destructive, as an agent may have run them without asking.
    pub fn outdated_by<'a>(&'a self, real: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs = |(name, own): &(&String, &Tool)| {
            real.by_name
                .get(*name)
                .map_or(real.is_whole, |real| real.schema != own.schema || real.risk() > own.risk())
        };
        self.by_name.iter().filter(differs).map(|(name, _)| name)
    }
}

pub fn digest(json: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(json)
}
