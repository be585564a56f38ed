//! The built-in policy: the library, with no rule of its own.

use mcpmend_policy::Rules;

/// It changes nothing.
pub struct Builtin;

impl Rules for Builtin {
    fn name(&self) -> &str {
        "default"
    }
}

mcpmend_policy::export!(Builtin);
