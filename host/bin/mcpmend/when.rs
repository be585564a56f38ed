//! Times and lengths of time, as people type them.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

/// The value of `--since`.
pub fn since(text: &str, now: Timestamp) -> Result<Timestamp> {
    let typed = text.trim();
    let ago = || now.to_zoned(TimeZone::UTC).checked_sub(typed.parse::<Span>().ok()?.abs()).ok();
    let in_utc = || typed.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::UTC).ok();
    let today = || {
        now.to_zoned(TimeZone::UTC)
            .with()
            .time(typed.parse().ok()?)
            .build()
            .ok()
            .filter(|_| typed.contains(':'))
    };
    typed.parse().ok().or_else(|| Some(today().filter(|_| in_utc().is_none()).or_else(ago).or_else(in_utc)?.timestamp())).with_context(|| {
        format!(
            "`--since {text}` is neither a length of time, such as 12h or 7d, nor a date or time, such as 2026-01-31 or 07:45"
        )
    })
}

/// A plain number is seconds, as for `timeout(1)`.
pub fn duration(text: &str) -> Result<Duration> {
    let typed = text.trim().to_lowercase();
    let span = typed.parse::<Span>().or_else(|_| format!("{typed}s").parse()).ok();
    let length =
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok());
    length
        .filter(|length: &Duration| !length.is_zero())
        .context("give a length of time above zero, such as 90s, 10m or 1h30m")
}

/// How long ago a time in RFC 3339 was, in seconds.
pub fn age(timestamp: &str) -> u64 {
    timestamp.parse().map_or(0, |at| Timestamp::now().duration_since(at).as_secs()).max(0).unsigned_abs()
}
