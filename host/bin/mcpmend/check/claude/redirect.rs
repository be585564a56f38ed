//! Finding out whether a URL redirects to another origin. The CLI follows such a redirect, and leaves no trace of it.

use std::time::Duration;

use mcpmend::internal::http::{Endpoint, Rules, redirect_of};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(5);

/// For an entry with an `Authorization` header. The diagnosis can't wait for a future, so this has a thread and a runtime of its own.
pub fn of(url: &str) -> Option<String> {
    let ask = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        let headers = [("authorization".into(), String::new())];
        let endpoint =
            Endpoint::new(url, &headers, Rules::ClaudeCode, &|name| std::env::var(name).ok()).ok()?;
        let origin = runtime.block_on(async { timeout(PATIENCE, redirect_of(&endpoint)).await.ok()? });
        runtime.shutdown_background();
        origin
    };
    std::thread::scope(|scope| scope.spawn(ask).join().ok()?)
}
