//! The way to a server: proxies, root certificates and redirects, by the variables that the agents honour.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Proxy, StatusCode, Url};

use super::Invalid;
use super::proxy::{exempt_hosts, proxy_for};
use crate::os::files::{files_in, read_bounded};

/// Gives a variable's value.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The agent by whose rules the variables are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
    /// For an agent whose rules are not known.
    Usual,
}

/// With the value 0, Gemini CLI and opencode accept any certificate.
pub const CHECKS_CERTIFICATES: &str = "NODE_TLS_REJECT_UNAUTHORIZED";

/// Each names a PEM file with more roots to trust.
const ROOT_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"];

const ROOT_FOLDERS: &str = "SSL_CERT_DIR";

/// The variables with an agent's proxies and root certificates.
pub const NETWORK_VARIABLES: [&str; 12] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    ROOT_VARIABLES[0],
    ROOT_VARIABLES[1],
    ROOT_VARIABLES[2],
    ROOT_FOLDERS,
];

/// The TLS library takes `SSL_CERT_FILE` and `SSL_CERT_DIR` in place of the system's roots, where the agents go on trusting the public ones.
const SYSTEM_ROOTS: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

const MOST_ROOT_BYTES: usize = 8 << 20;
const MOST_REDIRECTS: usize = 5;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// Node.js and uvicorn close an idle connection after 5 s. A call that is written just then would count as one that may have run.
const IDLE_LIMIT: Duration = Duration::from_secs(4);

/// A long call must outlast a short break in the network, and still learn in the end that its peer is gone.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub fn client(url: &Url, has_credentials: bool, rules: Rules, env: Lookup<'_>) -> Result<Client, Invalid> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but unlike aws-lc it costs a stdio shim nothing at its start"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("mcpmend/", env!("CARGO_PKG_VERSION")))
        .redirect(redirects(url.clone(), has_credentials))
        .referer(false)
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_LIMIT)
        .pool_idle_timeout(IDLE_LIMIT)
        .tcp_keepalive(KEEPALIVE)
        .tcp_keepalive_interval(KEEPALIVE)
        .no_proxy();
    #[cfg(target_os = "linux")]
    {
        builder = builder.tcp_user_timeout(None);
    }
    let mut uses_tls = url.scheme() == "https";
    if let Some((variable, address)) = proxy_for(url, rules, env) {
        let exempt = exempt_hosts(url, rules, env);
        builder = builder.proxy(Proxy::all(&address).map_err(|_| Invalid::Proxy(variable))?.no_proxy(exempt));
        uses_tls |= address.starts_with("https:");
    }
    if matches!(rules, Rules::Gemini | Rules::Opencode) && env(CHECKS_CERTIFICATES).as_deref() == Some("0") {
        builder = builder.tls_danger_accept_invalid_certs(true);
    }
    // Reading the system's roots takes longer than all the rest of a start.
    let builder =
        if uses_tls { builder.tls_certs_merge(more_roots(env)) } else { builder.tls_certs_only([]) };
    builder.build().map_err(|_| Invalid::Roots)
}

/// A file that can't be read is passed over, as Node.js does.
fn more_roots(env: Lookup<'_>) -> Vec<Certificate> {
    let system =
        SYSTEM_ROOTS.into_iter().filter(|_| env("SSL_CERT_FILE").or_else(|| env(ROOT_FOLDERS)).is_some());
    let folders = Vec::from_iter(std::env::split_paths(&env(ROOT_FOLDERS).unwrap_or_default()));
    let named = ROOT_VARIABLES.into_iter().filter_map(env).map(PathBuf::from);
    let files =
        named.chain(system.map(PathBuf::from)).chain(folders.iter().flat_map(|folder| files_in(folder)));
    let read = |path: PathBuf| Certificate::from_pem_bundle(&read_bounded(&path, MOST_ROOT_BYTES).ok()?).ok();
    files.filter_map(read).flatten().collect()
}

/// Only 307 and 308 keep a request whole. Another origin is followed only when there is no credential to give it.
fn redirects(url: Url, has_credentials: bool) -> Policy {
    Policy::custom(move |attempt| {
        let keeps_request =
            matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let is_safe = attempt.url().origin() == url.origin()
            || (!has_credentials && attempt.url().scheme() == url.scheme());
        if keeps_request && is_safe && attempt.previous().len() <= MOST_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}
