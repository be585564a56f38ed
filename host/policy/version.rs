//! The one version of the policy interface that this release runs.

use wasmtime::component::Component;

use super::LoadError;

/// The version of the interface, as in `wit/policy.wit`.
pub const INTERFACE: &str = "2.0.0";

const DECISIONS: &str = "mcpmend:policy/decisions@";
const LOG: &str = "mcpmend:policy/log@";

/// Whether this import is mcpmend's log, in any version. A policy may import nothing else.
pub(super) fn is_log(import: &str) -> bool {
    import.starts_with(LOG)
}

/// Fails for a component that exports another version of the interface. Check this first, as such a component would also fail
/// the other checks, with errors that hide the cause.
pub(super) fn check(component: &Component) -> Result<(), LoadError> {
    let kind = component.component_type();
    let version = kind.exports(component.engine()).find_map(|(name, _)| name.strip_prefix(DECISIONS));
    match version {
        None | Some(INTERFACE) => Ok(()),
        Some(old) if old.starts_with("1.") => Err(LoadError::OldInterface(old.into())),
        Some(unknown) => Err(LoadError::UnknownInterface(unknown.into())),
    }
}
