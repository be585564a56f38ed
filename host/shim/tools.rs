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

/// The most characters of a new definition, or of new instructions, that the model is given.
pub const LONGEST_TEXT: usize = 2000;

#[derive(Default, PartialEq)]
pub struct Tools {
    by_name: BTreeMap<String, Tool>,
    /// The last page has been read.
    is_whole: bool,
}

#[derive(Clone, PartialEq)]
struct Tool {
    /// Hashes of the tool's two schemas, of its description, and of its whole definition.
    schema: u64,
    description: u64,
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
            sort_sets(&mut tool);
            let hint = |name: &str| tool["annotations"][name].as_bool();
            let known = Tool {
                schema: digest(&format!("{}{}", tool["inputSchema"], tool["outputSchema"])),
                description: digest(&tool["description"].to_string()),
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
    /// read or have become destructive, as an agent may have run them without asking. With `by_words`, a description counts too.
    pub fn outdated_by<'a>(&'a self, real: &'a Self, by_words: bool) -> impl Iterator<Item = &'a String> {
        let differs = move |(name, own): &(&String, &Tool)| {
            real.by_name.get(*name).map_or(real.is_whole, |real| {
                real.schema != own.schema
                    || real.risk() > own.risk()
                    || (by_words && real.description != own.description)
            })
        };
        self.by_name.iter().filter(differs).map(|(name, _)| name)
    }

    /// Each tool of this page that is not as it is here, with what a model needs to know of it.
    pub fn redefined_in(&self, page: &str) -> impl Iterator<Item = (String, String)> {
        let mut real = Self::default();
        real.add_page(page);
        let tools = serde_json::from_str(page).map(|page: Page| page.tools).unwrap_or_default();
        tools.into_iter().filter_map(move |tool| {
            let name = tool["name"].as_str()?;
            let text = format!(
                "{} Its arguments: {}",
                tool["description"].as_str().unwrap_or_default(),
                tool["inputSchema"]
            );
            (self.by_name.get(name)? != real.by_name.get(name)?)
                .then(|| (name.into(), shorten(text.trim(), LONGEST_TEXT)))
        })
    }
}

/// The order of a schema's `enum` or `required` means nothing, and may differ from one process to the next.
fn sort_sets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(members) => {
            for (key, member) in members {
                match member {
                    Value::Array(set) if key == "enum" || key == "required" => {
                        set.sort_by_cached_key(Value::to_string)
                    }
                    _ => sort_sets(member),
                }
            }
        }
        _ => {}
    }
}

pub fn digest(json: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(json)
}
