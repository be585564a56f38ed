//! The product on the real, pinned CLI. Run `scripts/install-rig` first.

/// Makes `story::new` and `story::old` of a `fn story(version: &str)`.
macro_rules! on_both_versions {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn new() {
                super::$story(crate::rig::NEW);
            }

            #[test]
            fn old() {
                super::$story(crate::rig::OLD);
            }
        }
    )*};
}

mod author;
mod check;
mod contract;
mod diagnoses;
mod differential;
mod embedding;
mod guard;
mod healing;
mod liveness;
mod monitoring;
mod operator;
mod replacing;
mod restart;
#[path = "../rig/mod.rs"]
mod rig;
mod sdks;
mod shim;
mod swap;
mod verdicts;
