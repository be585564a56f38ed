//! Why a server at a URL is down.

use super::{Case, Problem};
use crate::claude::proxy::proxy_variable;
use crate::claude::{Failure, Status};
use crate::status::Cause;
use crate::text::printable;

pub fn problem(case: &Case<'_>) -> Problem {
    let (error, url) =
        (case.overrun().unwrap_or_else(|| printable(case.error())), case.field("url").unwrap_or_default());
    let says = |code, message: &str, fix| case.problem(code, format!("{message}: {error}"), fix);
    let is_at_sse =
        url.split(['?', '#']).next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse"));
    let (status, is_rejected) = (case.log.http_status, case.server.cause == Some(Cause::TokenRejected));
    let has_credentials = url.contains(['?', '@'])
        || ["headers", "headersHelper", "oauth", "command"].iter().any(|key| !case.config[key].is_null());
    match case.failure() {
        _ if case.log.helper_error.is_some() => helper(case),
        _ if let Some(problem) = proxy(case, &url) => problem,
        _ if (is_rejected || case.server.is(Status::NeedsAuth))
            && let Some(problem) = redirect(case, &url) =>
        {
            problem
        }
        _ if case.server.is(Status::NeedsAuth) => case.problem(
            "sign_in_needed",
            "It needs a person to sign in.",
            "Run `claude`, and sign in under `/mcp`.",
        ),
        _ if is_rejected && case.config.is_object() && !has_credentials => says(
            "token_rejected",
            "It wants credentials, and its entry has no \"headers\"",
            "Add them, as in \"headers\": {\"Authorization\": \"Bearer ${TOKEN}\"}.",
        ),
        _ if is_rejected => says(
            "token_rejected",
            "It rejects the credentials",
            "Renew the token. It is not tried again by itself, as that can get an account locked.",
        ),
        Failure::NotListening => says(
            "connection_refused",
            "Nothing listens at its address",
            "Start the server, or correct its \"url\".",
        ),
        Failure::NoSuchHost => says(
            "host_not_found",
            "The host in its \"url\" can't be looked up",
            "Correct the name. If it is an internal one, connect to that network.",
        ),
        Failure::UntrustedCertificate => says(
            "certificate_untrusted",
            "Its certificate is not from an authority that the CLI trusts",
            "Set `NODE_EXTRA_CA_CERTS`, in the agent's environment, to a PEM file with that certificate or its authority's.",
        ),
        Failure::InvalidCertificate => says(
            "certificate_invalid",
            "Its certificate is out of date, or is for another name",
            "Use a name that the certificate has in the \"url\", or have it renewed.",
        ),
        Failure::NoTls => says("wrong_url", "It does not speak TLS", "Begin its \"url\" with `http://`."),
        Failure::Reset if url.starts_with("http:") => says(
            "failed",
            "It closes the connection",
            "If it speaks TLS, begin its \"url\" with `https://`. Otherwise see the server's own log.",
        ),
        Failure::BadHeader => says(
            "entry_bad_field",
            "One of its \"headers\" has a character that HTTP does not allow, such as a newline or a pasted `…`",
            "Copy that value again, whole.",
        ),
        Failure::NoEventStream => says(
            "wrong_type",
            "It refuses the event stream that \"type\": \"sse\" begins with, as a streamable HTTP server does",
            "Write \"type\": \"http\".",
        ),
        Failure::WrongUrl | Failure::PostRefused
            if is_at_sse && case.config["type"] != "sse" && status < Some(500) =>
        {
            says(
                "wrong_type",
                "It refuses a POST at its \"url\", as a server of the older SSE kind does",
                "Write \"type\": \"sse\".",
            )
        }
        _ if status == Some(405) => says(
            "wrong_url",
            "It answers 405. So its \"url\" is no MCP endpoint, or redirects in a way that loses the request",
            "Give the final URL, which `curl -iL` shows: mind `https` and a last `/`. An older server needs \"type\": \"sse\".",
        ),
        failure if failure == Failure::WrongUrl || status == Some(404) => says(
            "wrong_url",
            "There is no MCP server at its \"url\"",
            "Correct the URL. Most end in `/mcp`, or for \"sse\" in `/sse`. `curl -iL` shows where one redirects to.",
        ),
        _ if case.server.cause == Some(Cause::TimedOut) => says(
            "no_answer",
            "It accepts the connection and doesn't answer, or else a firewall drops it",
            "Restart the server, or find what it is stuck on.",
        ),
        _ => says("failed", "It fails", "Check the server's own log, and its entry in the config."),
    }
}

/// The CLI goes on without the headers, so the server may even be connected.
pub fn helper(case: &Case<'_>) -> Problem {
    case.problem(
        "headers_helper_failed",
        format!(
            "Its \"headersHelper\" gives no headers, so the CLI goes without.{}",
            case.quote("", case.log.helper_error.as_deref())
        ),
        match case.log.helper_is_barred {
            true => {
                "Run `claude` in this folder once, and trust it. In CI, give the entry with `--mcp-config`."
            }
            false => {
                "Run the helper by hand. It must print one JSON object of texts, and exit 0 within 10 s."
            }
        },
    )
}

/// The CLI does not send an `Authorization` header on to another origin, and then blames the token.
fn redirect(case: &Case<'_>, url: &str) -> Option<Problem> {
    case.config["headers"].as_object()?.keys().find(|name| name.eq_ignore_ascii_case("authorization"))?;
    let target = case.facts.secrets.clean(&(case.watched.redirect_of?)(url)?, 300);
    Some(case.problem(
        "wrong_url",
        format!(
            "Its \"url\" redirects to another origin, {}, which never gets the `Authorization` header.",
            printable(&target)
        ),
        "If you trust that address with the token, write it as the \"url\". The token may be fine.",
    ))
}

/// Through a tunnel every answer is the server's own. Over plain HTTP, any may be the proxy's.
fn proxy(case: &Case<'_>, url: &str) -> Option<Problem> {
    let (variable, host) = proxy_variable(url, &|name| case.var(name))?;
    let is_refused = (case.server.is(Status::NeedsAuth) && !case.log.is_unauthorized)
        || matches!(case.log.http_status, Some(403 | 407 | 502..=504))
        || case.error().contains("403");
    let what = match case.failure() {
        Failure::ProxyRefused => "which refuses it",
        Failure::NotListening | Failure::NoSuchHost => "which can't be reached",
        _ if is_refused && url.starts_with("http:") => "and the refusal may be the proxy's own",
        _ => return None,
    };
    let error = case.server.last_error.as_ref().map_or_else(|| ".".into(), |error| format!(": {error}"));
    Some(case.problem(
        "proxy",
        format!("The CLI goes to it through the proxy in `{variable}`, {what}{error}"),
        format!("Add `{}` to `NO_PROXY`, or have the proxy let it through.", case.facts.secrets.remove(host)),
    ))
}
