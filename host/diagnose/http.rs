//! Why a server at a URL is down, where mcpmend has made the request itself. `remote.rs` goes by the CLI's word instead.

use std::sync::Arc;

use crate::claude::{ObservedServer, Status};
use crate::mcp::{Barrier, Fault};
use crate::settings::Settings;
use crate::status::{Cause, Phase, Problem, ServerStatus};
use crate::text::shell_word;

/// The sentence that says how an agent gets a converted server back. `agent` is its name for `unwrap`.
pub fn hand_back(agent: Option<&str>, server: &str) -> String {
    match agent {
        Some(agent) => {
            format!(
                "`mcpmend unwrap {agent} --server={}` hands it back to the agent",
                shell_word(server).trim_start_matches("-- ")
            )
        }
        None => "Give the agent the server's URL in place of the shim".into(),
    }
}

/// `way_back` is what [`hand_back`] gives, if the server has a shim.
pub fn problem_of(server: &str, fault: &Fault, way_back: Option<&str>) -> Problem {
    let (code, fix) = match fault {
        Fault::Unusable(_) => ("entry_bad_field", "Correct that."),
        Fault::Unreachable(Barrier::Refused) => {
            ("connection_refused", "Start the server, or correct its URL.")
        }
        Fault::Unreachable(Barrier::NoSuchHost) => (
            "host_not_found",
            "Correct the name in its URL. If it is an internal one, connect to that network.",
        ),
        Fault::Unreachable(Barrier::TimedOut | Barrier::Other) => {
            ("no_answer", "Check your network, and whether a firewall drops the connection.")
        }
        Fault::Unreachable(Barrier::UntrustedCertificate) => (
            "certificate_untrusted",
            "Set `NODE_EXTRA_CA_CERTS`, or `CODEX_CA_CERTIFICATE` for Codex, to a PEM file with its authority's certificate, and start the agent again.",
        ),
        Fault::Unreachable(Barrier::InvalidCertificate) => (
            "certificate_invalid",
            "Use a name that the certificate has in the URL, or have it renewed. An authority's own certificate can't be a server's.",
        ),
        Fault::Unreachable(Barrier::Tls) => {
            ("wrong_url", "If it does not speak TLS, begin its URL with `http://`.")
        }
        Fault::Unreachable(Barrier::Proxy) | Fault::Status { code: 407, .. } => {
            ("proxy", "Check `HTTPS_PROXY` and `HTTP_PROXY`, or add the server's host to `NO_PROXY`.")
        }
        Fault::SignIn => {
            ("sign_in_needed", "Sign in through the agent, or give the entry a token in its headers.")
        }
        Fault::Status { code: 401 | 403, .. } => {
            ("token_rejected", "Renew the token in its entry, or give it one, and start the agent again.")
        }
        Fault::Status { code: 429, .. } => ("rate_limited", "Wait, or have its limit raised."),
        Fault::Redirect(_) => (
            "wrong_url",
            "If you trust that address with the token, write the final URL in its entry. `curl -iL` shows it.",
        ),
        Fault::Status { code: ..500, .. } | Fault::NotMcp => {
            ("wrong_url", "There is no Streamable HTTP server at that URL. Correct it; most end in `/mcp`.")
        }
        Fault::Status { code: 502.., .. } => (
            "gateway_error",
            "The gateway in front of it answers, and the server does not. Start the server, or wait for it.",
        ),
        Fault::Status { .. } | Fault::SessionLost | Fault::Broken | Fault::TooLarge => {
            ("failed", "See the server's own log.")
        }
    };
    let fix = match way_back {
        Some(way) if *fault == Fault::SignIn => format!("{way}, which can sign in once you start it again."),
        Some(way) if fault.status() == Some(401) => format!("{fix} If it now wants OAuth instead: {way}."),
        Some(way) if code == "certificate_invalid" => format!("{fix} If the agent itself accepts it: {way}."),
        _ => fix.into(),
    };
    Problem::new(code, Some(server), format!("A request to it has failed: {fault}."), fix)
}

/// The row of a server that `check` has visited, with its count of tools or its error.
pub fn row_of(name: &str, source: &str, outcome: Result<usize, String>) -> ServerStatus {
    let status = if outcome.is_ok() { Status::Connected } else { Status::Failed };
    let tools = outcome.as_ref().copied().unwrap_or(0);
    let observed =
        ObservedServer { name: name.into(), status: status.word().into(), source: source.into(), tools };
    let mut row = observed.joined(&Default::default(), &Arc::new(Settings::default()), 0);
    if let Err(error) = outcome {
        (row.phase, row.cause, row.last_error) = (Phase::GaveUp, Some(Cause::Unreachable), Some(error));
    }
    row
}
