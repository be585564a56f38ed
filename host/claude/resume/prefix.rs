//! The default safe profile: no shell prefix.

use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::Obstacle;
use crate::claude::{Invocation, PREFIX_VARIABLE};
use crate::json::parse_json;

/// Takes the prefix out of the environment and, if it is `in_settings`, overrides it in `--settings`.
/// `file` is the content of the file which that flag names. After an error the prefix may remain.
pub fn drop_prefix(
    invocation: &mut Invocation,
    in_settings: bool,
    file: Option<&Value>,
) -> Result<(), Obstacle> {
    invocation.take_var(PREFIX_VARIABLE);
    if !in_settings || invocation.takes_settings_from_initialize() {
        return Ok(());
    }
    // A second `--settings` would replace the client's, and its deny rules with it.
    let mut settings = match invocation.value("--settings") {
        None => json!({}),
        Some(inline) if inline.trim_start().starts_with('{') => {
            parse_json(inline.as_bytes()).map_err(|_| Obstacle::Settings)?
        }
        Some(_) => file.filter(|file| !has_anchored_rules(file)).ok_or(Obstacle::Settings)?.clone(),
    };
    blank_prefix(&mut settings).ok_or(Obstacle::Settings)?;
    invocation.set_flag("--settings", &settings.to_string());
    Ok(())
}

/// Keeps settings that came from a file off the command line, where other users could read them.
pub fn move_settings_to_file(invocation: &mut Invocation) -> Option<NamedTempFile> {
    let inline = invocation.value("--settings").filter(|value| value.starts_with('{'))?;
    let mut file = NamedTempFile::with_suffix(".json").ok()?;
    file.write_all(inline.as_bytes()).ok()?;
    invocation.set_flag("--settings", file.path().to_str()?);
    Some(file)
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
