//! What the error texts of the CLI and of servers mean. A CLI release that rewords them changes only this file.
//!
//! The host keeps a list of these phrases, so that no secret which happens to be a part of one is masked in it.

use crate::agent::Transport;
use crate::settings::Phrases;
use crate::wit::Cause;

/// How the CLI's own words for a network that does not reach a server begin.
const NETWORK: [&str; 6] = [
    "econnrefused: unable to connect",
    "econnreset: the socket connection was closed",
    "getaddrinfo ",
    "the socket connection was closed",
    "typeerror dialing ",
    "unable to connect. is the computer",
];

/// How its words for any HTTP error begin. The body follows, and mostly no code.
const HTTP_ERROR: [&str; 2] = ["error posting to endpoint", "streamable http error"];

const REJECTED_CODES: [&str; 10] = [
    "status: 401",
    "status: 403",
    "401 unauthorized",
    "403 forbidden",
    "http 401",
    "http 403",
    "status code: 401",
    "status code: 403",
    "status code (401)",
    "status code (403)",
];

/// A 401 or 403 with no code: how the CLI's attempt to sign in has failed, or the usual bodies.
const REJECTED: [&str; 11] = [
    "dynamic client registration",
    "incompatible auth server",
    "oauth",
    "protected resource",
    "unauthorized",
    "unauthenticated",
    "forbidden",
    "invalid_token",
    "invalid token",
    "invalid api key",
    "access denied",
];

/// A sign-in that met a web page, and any failure of a WebSocket on an older CLI.
const UNTELLING: [&str; 4] =
    ["end of json input", "json parse error", "syntaxerror dialing ", "[object errorevent]"];

const RATE_LIMIT: [&str; 9] = [
    "error code: 1015",
    "slow down",
    "http 429",
    "too many requests",
    "rate limit",
    "rate_limit",
    "rate-limit",
    "quota exceeded",
    "throttled",
];

/// The JSON-RPC codes for an unknown method and an unknown resource.
const UNKNOWN: [&str; 4] = ["-32601", "-32602", "-32002", "method not found"];

/// A gateway that does not reach the server behind it.
const GATEWAY: [&str; 9] = [
    "http 502",
    "http 503",
    "http 504",
    "bad gateway",
    "service unavailable",
    "temporarily unavailable",
    "gateway time",
    "upstream",
    "error code: 52",
];

const SESSION: [&str; 2] = ["session", "not initialized"];

/// What a probe showed.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Alive,
    /// The connection ended while the probe was out, unless these are the server's own words.
    Closed,
    /// There was no connection, and the CLI could not make one.
    Disconnected,
    /// The network does not reach the server.
    Away,
    /// An HTTP error which says that the server behind is not there.
    Gateway,
    SessionExpired,
    Rejected,
    RateLimited,
    /// Any other HTTP error: an outage, or the server's way to refuse the method.
    HttpError,
    /// The CLI gave up waiting.
    Silent,
    /// The CLI did not ask the server, as it no longer lists it as connected.
    StatusChanged,
    NoProbe,
}

/// A probe's error, without the name of the request.
pub fn reason(error: &str) -> &str {
    error.trim_start_matches("mcp_read_resource: ")
}

/// Reads a probe's error. The server's name is no help: it may have been masked as a secret.
pub fn verdict(error: &str, transport: Transport, own: &Phrases) -> Verdict {
    let text = reason(error).trim_start_matches("MCP error -32000: ").to_ascii_lowercase();
    let about_server = text.strip_prefix("mcp server ").unwrap_or_default();
    // Only openings count, and not from a program: it may well quote what its own backend said.
    let opens = |openings: &[&str]| {
        transport == Transport::Remote && openings.iter().any(|start| text.starts_with(start))
    };
    let says_own = |phrases: &[String]| says(&text, phrases);
    let says = |phrases: &[&str]| says(&text, phrases);
    match text.as_str() {
        _ if text.starts_with("unsupported control request subtype") => Verdict::NoProbe,
        _ if text.starts_with("server not found") => Verdict::StatusChanged,
        _ if about_server.contains(" is not connected (status: ") => Verdict::StatusChanged,
        _ if about_server.contains("\" is not connected") => Verdict::Disconnected,
        "connection closed" | "not connected" => Verdict::Closed,
        _ if text.is_empty() || text.ends_with("request timed out") => Verdict::Silent,
        _ if says_own(&own.rate_limit) => Verdict::RateLimited,
        _ if says_own(&own.rejected) && transport == Transport::Remote => Verdict::Rejected,
        _ if says_own(&own.dead) => Verdict::SessionExpired,
        _ if says_own(&own.gateway) && transport == Transport::Remote => Verdict::Gateway,
        _ if opens(&NETWORK) => Verdict::Away,
        _ if says(&RATE_LIMIT) => Verdict::RateLimited,
        _ if opens(&HTTP_ERROR) && says(&SESSION) => Verdict::SessionExpired,
        _ if says(&UNKNOWN) => Verdict::Alive,
        _ if says(&REJECTED_CODES) || says(&REJECTED) => Verdict::Rejected,
        _ if opens(&HTTP_ERROR) && says(&GATEWAY) => Verdict::Gateway,
        _ if opens(&HTTP_ERROR) => Verdict::HttpError,
        _ => Verdict::Alive,
    }
}

/// Stands for an error's words, less those with digits, such as times and ids.
pub fn gist(error: &str) -> u32 {
    let words = error
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .filter(|word| !word.contains(char::is_numeric));
    words.flat_map(str::bytes).fold(0, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

/// Why an attempt to connect failed, from its error text.
pub fn cause(error: &str, operators: &Phrases) -> Cause {
    let text = error.to_ascii_lowercase();
    // Only the CLI's own words count, not a name, an address or the body of some other HTTP error.
    let is_own = |word: &&str| !word.contains(['/', '"']);
    let own: Vec<_> = text.split(' ').filter(is_own).collect();
    let quotes = HTTP_ERROR.iter().chain(&NETWORK).any(|start| text.starts_with(start));
    // Where the URL has a query, this is all that is left of a failed attempt to sign in.
    let is_redacted = text.contains(" dialing ") && !text.contains("error dialing ");
    if says(&text, &operators.rejected) {
        Cause::TokenRejected
    } else if text.contains("timed out") && !quotes {
        Cause::TimedOut
    } else if says(&text, &REJECTED_CODES) || is_redacted || (!quotes && says(&own.join(" "), &REJECTED)) {
        Cause::TokenRejected
    } else {
        Cause::Failed
    }
}

/// Whether these words mean rejected credentials, even in the midst of a program's log.
pub fn is_plain_rejection(phrase: &str, own: &Phrases) -> bool {
    says(phrase, &own.rejected)
        || REJECTED_CODES.contains(&phrase)
        || phrase == "dynamic client registration rejected"
}

/// Whether these words could mean rejected credentials.
pub fn is_any_rejection(phrase: &str, own: &Phrases) -> bool {
    is_plain_rejection(phrase, own) || REJECTED.contains(&phrase)
}

/// Whether an error that does not say so may be a 401 all the same.
pub fn may_be_rejection(error: &str) -> bool {
    let text = error.to_ascii_lowercase();
    says(&text, &UNTELLING) || (text.starts_with("error dialing ws") && !text.ends_with(')'))
}

fn says(text: &str, phrases: &[impl AsRef<str>]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase.as_ref()))
}
