//! The phrases that verdicts and diagnoses rest on.
//!
//! A server's argument may be an everyday word, such as `connected`. It counts as a secret, but masking it inside
//! one of these would change what an error means, and leaving it there gives nothing away.

use std::ops::Range;

/// In lower case. Those of `policy-guest/src/verdict.rs` and `diagnose/servers.rs`.
const PHRASES: &[&str] = &[
    "mcp_read_resource: ",
    "mcp error -32000: ",
    "unsupported control request subtype",
    "server not found",
    "mcp server ",
    "\" is not connected",
    " is not connected (status: ",
    "not connected",
    "connection closed",
    "request timed out",
    "timed out",
    "executable not found",
    "econnrefused: unable to connect",
    "econnrefused",
    "econnreset: the socket connection was closed",
    "getaddrinfo ",
    "the socket connection was closed",
    "typeerror dialing ",
    "sdkhttperror dialing ",
    "syntaxerror dialing ",
    "error dialing ws",
    "error dialing ",
    " dialing ",
    "end of json input",
    "json parse error",
    "[object errorevent]",
    "unable to connect. is the computer",
    "unable to connect",
    "error posting to endpoint",
    "streamable http error",
    "http 401",
    "http 403",
    "http 429",
    "status code: 401",
    "status code: 403",
    "status code (401)",
    "status code (403)",
    "dynamic client registration",
    "incompatible auth server",
    "protected resource",
    "unauthorized",
    "unauthenticated",
    "forbidden",
    "invalid_token",
    "invalid token",
    "invalid api key",
    "access denied",
    "too many requests",
    "rate limit",
    "rate_limit",
    "rate-limit",
    "quota exceeded",
    "throttled",
    "method not found",
    "not initialized",
    "session",
    "oauth",
    "oauth metadata",
    "oauth error response",
    "-32601",
    "-32602",
    "-32002",
    "enoent",
    "eacces",
    "enoexec",
];

/// Where `text` has one of them, in any case.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let text = text.to_ascii_lowercase();
    let places = |phrase| text.match_indices(phrase).map(|(at, found)| at..at + found.len());
    PHRASES.iter().copied().flat_map(places).collect()
}

/// Whether `text` has one of them, and is not itself within one.
pub fn has_one_inside(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    PHRASES.iter().any(|phrase| text.contains(phrase)) && !PHRASES.iter().any(|phrase| phrase.contains(&text))
}
