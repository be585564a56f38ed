//! What the error texts of the CLI and of servers mean. A CLI release that rewords them changes only this file.
//!
//! The host keeps a list of these phrases, so that no secret which happens to be a part of one is masked in it.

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

/// Why an attempt to connect failed, from its error text. `rejections` are the operator's own phrases for those.
pub fn cause(error: &str, rejections: &[String]) -> Cause {
    let text = error.to_ascii_lowercase();
    // Only the CLI's own words count, not a name, an address or the body of some other HTTP error.
    let is_own = |word: &&str| !word.contains(['/', '"']);
    let own: Vec<_> = text.split(' ').filter(is_own).collect();
    let quotes = HTTP_ERROR.iter().chain(&NETWORK).any(|start| text.starts_with(start));
    // Where the URL has a query, this is all that is left of a failed attempt to sign in.
    let is_redacted = text.contains(" dialing ") && !text.contains("error dialing ");
    if says(&text, rejections) {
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
pub fn is_plain_rejection(phrase: &str, own: &[String]) -> bool {
    says(phrase, own) || REJECTED_CODES.contains(&phrase) || phrase == "dynamic client registration rejected"
}

/// Whether these words could mean rejected credentials.
pub fn is_any_rejection(phrase: &str, own: &[String]) -> bool {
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
