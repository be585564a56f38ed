//! The phrases that verdicts and diagnoses rest on.
//!
//! A server's argument may be an everyday word, such as `connected`. It counts as a secret, but masking it inside
//! one of these would change what an error means, and leaving it there gives nothing away.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// In lower case. Those of `policy-guest/src/verdict.rs` and `errors.rs`.
const PHRASES: &[&str] = &[
    "mcp server ",
    "\" is not connected",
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
    "status: 401",
    "status: 403",
    "401 unauthorized",
    "403 forbidden",
    "dynamic client registration rejected",
    "oauth",
    "oauth metadata",
    "oauth error response",
    "enoent",
    "eacces",
    "enoexec",
];

/// In lower case. On the stderr of a start that has failed, these suggest a refused login or a wish for a sign-in.
/// They are only looked for, and never spared from masking.
const LOGIN_PHRASES: [&str; 14] = [
    "auth failed",
    "authentication",
    "authoriz",
    "credential",
    "incorrect password",
    "invalid password",
    "invalid_grant",
    "log in",
    "login",
    "logon",
    "sign in",
    "sign-in",
    "wrong password",
    "wrongpass",
];

/// How many of the operator's phrases are looked for.
const MOST_OWN: usize = 1024;

static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder().ascii_case_insensitive(true).build(PHRASES).expect("the phrases are few and short")
});

/// Where `text` has one of them, in any case, or one of `others`, except inside a longer one of the `secrets`, of which it would give a part away.
pub fn spared(text: &str, others: &[&str], secrets: &[Range<usize>]) -> Vec<Range<usize>> {
    let words = |place: &Range<usize>| text[place.clone()].trim_matches(|c: char| !c.is_alphanumeric()).len();
    // For each byte, the secret around it that goes on furthest: its end, and the length of its words.
    let mut lent = vec![(0, 0); secrets.iter().map(|secret| secret.end).max().unwrap_or(0)];
    for secret in secrets {
        let reach = (secret.end, words(secret));
        lent[secret.clone()].iter_mut().for_each(|furthest| *furthest = reach.max(*furthest));
    }
    let is_spared = |phrase: &Range<usize>| {
        lent.get(phrase.start).is_none_or(|&(end, len)| end < phrase.end || len <= words(phrase))
    };
    let others =
        others.iter().flat_map(|other| text.match_indices(other)).map(|(at, other)| at..at + other.len());
    SEARCH.find_overlapping_iter(text).map(|found| found.range()).chain(others).filter(is_spared).collect()
}

/// Those that `text` has, of ours and of the operator's `own`. This is all that a policy learns of a server's stderr.
pub fn among<'a>(text: &str, own: &'a BTreeSet<String>) -> Vec<&'a str> {
    let ours = SEARCH.find_overlapping_iter(text).map(|found| PHRASES[found.pattern()]);
    let lower = text.to_ascii_lowercase();
    let others = own.iter().take(MOST_OWN).map(String::as_str).chain(LOGIN_PHRASES);
    ours.chain(others.filter(|phrase| lower.contains(phrase))).collect::<BTreeSet<_>>().into_iter().collect()
}
