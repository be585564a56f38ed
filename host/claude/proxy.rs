//! Whether the CLI reaches a URL through a proxy.

use super::config::Lookup;

/// In the CLI's order. It takes the first for either scheme.
const VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

/// The variable that names the proxy for `url`, and the URL's host.
pub fn proxy_variable<'a>(url: &'a str, env: Lookup<'_>) -> Option<(&'static str, &'a str)> {
    let address = url.split_once("://")?.1.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let host =
        address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(address, |(host, _)| host);
    let set = |name: &str| env(name).filter(|value| !value.is_empty());
    let exempt = set("no_proxy").or_else(|| set("NO_PROXY")).unwrap_or_default().to_lowercase();
    let is_named = |rule: &str| {
        let (host, rule) = (host.to_lowercase(), rule.trim_start_matches('.'));
        rule == "*" || rule == host || rule == address || host.ends_with(&format!(".{rule}"))
    };
    let variable = VARIABLES.into_iter().find(|name| set(name).is_some())?;
    (!exempt.split([',', ' ']).any(is_named)).then_some((variable, host))
}
