//! Which proxy a request takes. Each agent has rules of its own, and a token must go only where its agent would send it.

use reqwest::{NoProxy, Url};

use super::network::{Lookup, Rules};

/// The spelling that wins if a variable is set in both.
#[derive(Clone, Copy)]
enum Case {
    Upper,
    Lower,
    /// With these two, the winning spelling turns the other off even if its value is empty.
    UpperEvenIfEmpty,
    LowerEvenIfEmpty,
}

/// The variable that names the proxy for this URL, and its value.
pub fn proxy_for(url: &Url, rules: Rules, env: Lookup<'_>) -> Option<(String, String)> {
    let (scheme, has_exempt_hosts) = (url.scheme(), exempt_list(rules, env).is_some());
    let (kinds, case) = match rules {
        Rules::ClaudeCode => (&["https", "http"][..], Case::Lower),
        Rules::Codex => (&[scheme, "all"][..], Case::UpperEvenIfEmpty),
        // With a `NO_PROXY`, Gemini CLI leaves the choice to its HTTP library.
        Rules::Gemini if has_exempt_hosts => (&[scheme, "http"][..], Case::LowerEvenIfEmpty),
        Rules::Gemini => (&["https", "http", "all"][..], Case::Upper),
        Rules::Opencode => (&[scheme, "all"][..], Case::Lower),
        Rules::Usual => (&[scheme, "all"][..], Case::Upper),
    };
    kinds.iter().find_map(|kind| either_case(&format!("{kind}_proxy"), case, env))
}

/// The hosts that are reached directly.
pub fn exempt_hosts(url: &Url, rules: Rules, env: Lookup<'_>) -> Option<NoProxy> {
    let list = exempt_list(rules, env)?;
    if rules == Rules::Codex {
        // Codex has the same HTTP library as the shim, so the list needs no change.
        return NoProxy::from_string(&list);
    }
    // Gemini CLI knows no ranges of addresses, and takes `*` only as the whole list.
    let counts = |rule: &&str| rules != Rules::Gemini || list == "*" || !(rule.contains('/') || *rule == "*");
    // The library takes no ports, spaces or `*.`, and its `*` covers only names.
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let hosts = list.split([',', ' ']).filter(counts).map(|rule| match rule {
        "*" => "*,0.0.0.0/0,::/0",
        _ => rule.strip_suffix(&port).unwrap_or(rule).trim_start_matches("*."),
    });
    NoProxy::from_string(&Vec::from_iter(hosts).join(","))
}

fn exempt_list(rules: Rules, env: Lookup<'_>) -> Option<String> {
    let case = match rules {
        Rules::Codex => Case::UpperEvenIfEmpty,
        Rules::Gemini | Rules::Usual => Case::Upper,
        Rules::ClaudeCode | Rules::Opencode => Case::Lower,
    };
    either_case("no_proxy", case, env).map(|(_, list)| list)
}

/// The name and the value of the spelling that counts.
fn either_case(name: &str, case: Case, env: Lookup<'_>) -> Option<(String, String)> {
    let spellings = match case {
        Case::Lower | Case::LowerEvenIfEmpty => [name.into(), name.to_uppercase()],
        Case::Upper | Case::UpperEvenIfEmpty => [name.to_uppercase(), name.into()],
    };
    let has_value = |(_, value): &(String, String)| !value.trim().is_empty();
    let mut defined = spellings.into_iter().filter_map(|name| env(&name).map(|value| (name, value)));
    match case {
        Case::Upper | Case::Lower => defined.find(has_value),
        Case::UpperEvenIfEmpty | Case::LowerEvenIfEmpty => defined.next().filter(has_value),
    }
}
