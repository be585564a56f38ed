//! Finding out whether a URL redirects to another origin. The CLI follows such a redirect, and leaves no trace of it.

use std::io::Write;
use std::process::{Command, Stdio};

const MOST_HOPS: usize = 5;

/// None if it does not, or if there is no `curl` to ask with. No credential is sent, not even one in the URL.
pub fn of(url: &str) -> Option<String> {
    let first = bare(url)?;
    let hops = std::iter::successors(Some(first.clone()), |(origin, path)| {
        bare(&next_hop(&format!("{origin}{path}"))?)
    });
    hops.take(MOST_HOPS).find(|(origin, _)| *origin != first.0).map(|(origin, path)| origin + &path)
}

/// Its origin and its path, without a user, a password or a query.
fn bare(url: &str) -> Option<(String, String)> {
    let (scheme, rest) = url.split(['?', '#']).next()?.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (scheme, host) = (scheme.to_lowercase(), authority.rsplit('@').next()?.to_lowercase());
    let usual_port = if scheme == "https" { ":443" } else { ":80" };
    Some((format!("{scheme}://{}", host.trim_end_matches(usual_port)), path.into()))
}

/// The URL goes by stdin, as its path may be a secret.
fn next_hop(url: &str) -> Option<String> {
    let mut curl = Command::new(which::which("curl").unwrap_or_else(|_| "/usr/bin/curl".into()));
    curl.args([
        "--disable",
        "--silent",
        "--globoff",
        "--proto",
        "=http,https",
        "--max-time",
        "5",
        "--output",
        "/dev/null",
    ]);
    curl.args([
        "--header",
        "Content-Type: application/json",
        "--data",
        "{}",
        "--write-out",
        "%{redirect_url}",
        "--config",
        "-",
    ]);
    let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let _ = writeln!(curl.stdin.take()?, "url = {}", serde_json::Value::from(url));
    String::from_utf8(curl.wait_with_output().ok()?.stdout).ok()
}
