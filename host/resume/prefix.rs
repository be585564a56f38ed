//! The default safe profile: no shell prefix.

use std::ffi::OsStr;

use serde_json::{Value, json};

use super::{Invocation, Unsafe};
use crate::config::parse_json;

pub const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";

/// Takes the prefix out of the environment and, if it is `in_settings`, overrides it in `--settings`.
/// `file` is the content of the file which that flag names. After an error the prefix may remain.
pub fn drop_prefix(
    invocation: &mut Invocation,
    in_settings: bool,
    file: Option<&Value>,
) -> Result<(), Unsafe> {
    invocation.env_mut().remove(OsStr::new(PREFIX_VARIABLE));
    if !in_settings || invocation.takes_settings_from_initialize() {
        return Ok(());
    }
    // A second `--settings` would replace the client's, and its deny rules with it.
    let mut settings = match invocation.value("--settings") {
        None => json!({}),
        Some(inline) if inline.trim_start().starts_with('{') => {
            parse_json(inline.as_bytes()).map_err(|_| Unsafe::Settings)?
        }
        Some(_) => file.filter(|file| !has_anchored_rules(file)).ok_or(Unsafe::Settings)?.clone(),
    };
    blank_prefix(&mut settings).ok_or(Unsafe::Settings)?;
    invocation.set_flag("--settings", &settings.to_string());
    Ok(())
}

pub(super) fn blank_prefix(settings: &mut Value) -> Option<()> {
    let env = settings.as_object_mut()?.entry("env").or_insert_with(|| json!({}));
    env.as_object_mut()?.insert(PREFIX_VARIABLE.into(), "".into());
    Some(())
}

/// A rule like `Edit(/src/**)` is relative to its settings file, and would miss from a copy elsewhere.
/// So would the paths of a sandbox.
fn has_anchored_rules(settings: &Value) -> bool {
    let rules = settings["permissions"].to_string();
    rules.matches("(/").count() > rules.matches("(//").count()
        || settings["sandbox"]["filesystem"].is_object()
}

impl Invocation {
    pub(super) fn takes_settings_from_initialize(&self) -> bool {
        self.values("--initialize-fields")
            .iter()
            .flat_map(|fields| fields.split(','))
            .any(|field| field == "settings")
    }
}
