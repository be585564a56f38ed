//! Lines for whoever debugs this policy. `mcpmend doctor` and `mcpmend policy replay` show them.

pub use crate::bindings::mcpmend::policy::log::Level;

/// Logs a line. In a test, where there is no host, it is printed.
pub fn log(level: Level, text: &str) {
    if cfg!(target_arch = "wasm32") {
        crate::bindings::mcpmend::policy::log::write(level, text);
    } else {
        eprintln!("{level:?}: {text}");
    }
}

/// A panic is only a trap to the host, which takes the last error line for its reason.
pub fn report_panics() {
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| {
        let (file, line) = panic.location().map_or(("", 0), |place| (place.file(), place.line()));
        log(Level::Error, &format!("{file}:{line}: {}", panic.payload_as_str().unwrap_or_default()));
    }));
}
