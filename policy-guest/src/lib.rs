//! The default mcpmend policy, as a library. A policy of your own is a few [`Rules`] on top of it:
//!
//! ```
//! use mcpmend_policy::{Rules, Server};
//!
//! struct Mine;
//!
//! impl Rules for Mine {
//!     fn may_repair(&self, server: &Server<'_>) -> bool {
//!         server.name != "db"
//!     }
//! }
//!
//! mcpmend_policy::export!(Mine);
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `rules` | What an author can change |
//! | `story` | A simulated shim, to test rules with |
//! | `component` | The functions of the interface |
//! | `shim` | What is decided in front of one server |
//! | `agent` | What is decided on Claude Code's pipes |
//! | `paging` | Which notices reach a person, in either kind of pane |
//! | `settings`, `state` | What goes into a step, and what is kept from it |
//! | `verdict`, `quote` | What others' error texts mean, and how they are made safe to show |

mod agent;
#[doc(hidden)]
pub mod component;
#[cfg(target_arch = "wasm32")]
#[allow(unsafe_code)]
mod heap;
mod log;
mod paging;
mod quote;
mod rules;
mod settings;
mod shim;
mod state;
mod story;
mod verdict;

#[doc(hidden)]
#[allow(missing_docs, unsafe_code)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_guest",
    });
}

/// The types of the interface. `wit/policy.wit` documents each.
pub use bindings::exports::mcpmend::policy::decisions as wit;
pub use log::{Level, log};
pub use rules::{Outage, Rules, Server};
pub use story::Story;
pub use wit::{Millis, Phase, Tool};

/// A policy counts in milliseconds.
pub const SECOND: Millis = 1000;
/// Sixty seconds.
pub const MINUTE: Millis = 60 * SECOND;
/// Sixty minutes.
pub const HOUR: Millis = 60 * MINUTE;

/// How long a repair must last before its episode is forgotten.
const LASTING: Millis = MINUTE;

/// Makes the crate a policy with these [`Rules`]. Its name and version are the crate's.
#[macro_export]
macro_rules! export {
    ($rules:expr) => {
        const _: () = {
            struct Exported;

            impl $crate::component::Source for Exported {
                const CRATE: [&'static str; 2] = [env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")];
                const RULES: &'static dyn $crate::Rules = &$rules;
            }

            // Only a build for WebAssembly exports it. This keeps any other from calling the rules dead code.
            let _ = <Exported as $crate::component::Source>::RULES;

            #[cfg(target_arch = "wasm32")]
    $crate::bindings::export_guest!(Exported with_types_in $crate::bindings);
        };
    };
}
