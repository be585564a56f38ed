//! A shim's requests take the way that its agent's own would, and so do those of `wrap`.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::rig::client::Client;
use crate::rig::web::{Web, join, response};
use crate::rig::{Project, wait_until};

/// The server itself, and three proxies.
const WAYS: [&str; 4] = ["direct", "first", "second", "third"];

/// It answers in the server's place, whether a request comes plainly or through a tunnel. Only the model is reached through it.
fn way() -> Web {
    let web = Web::start();
    web.script(|hit, mut client| match (&*hit.verb, hit.path.split(':').next()) {
        ("CONNECT", Some("localhost")) => Some(response(200, "", "")),
        ("CONNECT", Some("127.0.0.1")) => {
            client.write_all(response(200, "", "").as_bytes()).ok()?;
            join(client, &TcpStream::connect(&hit.path).ok()?);
            Some(String::new())
        }
        ("CONNECT", _) => Some(response(502, "", "")),
        _ => None,
    });
    web
}

/// Gives the agent a second entry, `bare`, which has no shim.
fn add_bare_entry(client: Client, project: &Project, url: &str) {
    let (file, table, entry) = match client {
        Client::Gemini => ("home/.gemini/settings.json", "mcpServers", json!({ "httpUrl": url })),
        Client::Opencode => {
            ("home/.config/opencode/opencode.json", "mcp", json!({ "type": "remote", "url": url }))
        }
        _ => {
            let file = "home/.codex/config.toml";
            return drop(
                project.write(file, project.read(file) + &format!("\n[mcp_servers.bare]\nurl = '{url}'\n")),
            );
        }
    };
    let mut config: Value = serde_json::from_str(&project.read(file)).unwrap();
    config[table]["bare"] = entry;
    project.write(file, config.to_string());
}

/// `shell` and `env_file` have words of the form `NAME=value`, in which the name of a way stands for its address.
fn assert_both_take(expected: &str, client: Client, shell: &str, env_file: &str) {
    let (mut project, ways) = (Project::new(), WAYS.map(|name| (name, way())));
    let address = |web: &Web| web.port.url().split('/').nth(2).unwrap().to_owned();
    let filled =
        |text: &str| ways.iter().fold(text.to_owned(), |text, (name, web)| text.replace(name, &address(web)));
    project.env.remove("HTTPS_PROXY");
    for (name, value) in filled(shell).split(' ').filter_map(|word| word.split_once('=')) {
        project.set(name, value);
    }
    for file in ["home/.codex/.env", "home/.gemini/.env"] {
        project.write(file, filled(env_file).replace(' ', "\n"));
    }
    let url = ways[0].1.port.url().replace("127.0.0.1", "localhost");
    let command = client.set_up(&mut project, &json!({ "type": "http", "url": url }), true);
    add_bare_entry(client, &project, &url.replace("/mcp", "/bare"));
    let mut turn = client.run(&project, command);
    turn.await_tools_of("bare");
    turn.await_tools();
    assert!(turn.can_call());
    let taken = ["/bare", "/mcp"].map(|path| {
        let has_hits = |web: &Web| web.hits().iter().any(|hit| hit.path.ends_with(path));
        Vec::from_iter(ways.iter().filter(|(_, web)| has_hits(web)).map(|(name, _)| *name))
    });
    assert_eq!(taken, [[expected], [expected]], "{client:?} with {shell} and {env_file}");
}

const CLIENTS: [Client; 3] = [Client::Codex, Client::Gemini, Client::Opencode];

#[test]
fn of_several_proxies_the_agents_own_choice_counts() {
    for (client, expected) in CLIENTS.into_iter().zip(["first", "third", "third"]) {
        let shell = "HTTP_PROXY=http://first HTTPS_PROXY=http://second http_proxy=http://third";
        assert_both_take(expected, client, shell, "");
        if client == Client::Codex {
            assert_both_take("direct", client, &format!("{shell} HTTP_PROXY="), "");
        } else if client == Client::Gemini {
            assert_both_take("second", client, &format!("{shell} NO_PROXY="), "");
            assert_both_take("direct", client, &format!("{shell} http_proxy="), "");
        }
    }
}

#[test]
fn all_proxy_counts_except_for_gemini_with_exempt_hosts() {
    let shell = "ALL_PROXY=http://first all_proxy=http://second";
    for (client, expected) in CLIENTS.into_iter().zip(["first", "direct", "second"]) {
        assert_both_take(expected, client, shell, "");
    }
    assert_both_take("first", Client::Gemini, &format!("{shell} NO_PROXY="), "");
}

#[test]
fn of_two_lists_of_exempt_hosts_the_agents_own_counts() {
    for (client, expected) in CLIENTS.into_iter().zip(["direct", "direct", "first"]) {
        let shell = "HTTP_PROXY=http://first NO_PROXY=127.0.0.1,localhost no_proxy=127.0.0.1";
        assert_both_take(expected, client, shell, "");
    }
}

#[test]
fn a_host_is_exempt_only_in_a_form_that_its_agent_understands() {
    let shell = |rule| format!("HTTP_PROXY=http://first NO_PROXY=127.0.0.1,{rule}");
    assert_both_take("first", Client::Codex, &shell("*.localhost"), "");
    assert_both_take("first", Client::Gemini, &shell("*"), "");
    assert_both_take("direct", Client::Opencode, &shell("*"), "");
}

#[test]
fn a_proxy_in_the_agents_env_file_counts_even_with_a_password() {
    let env_file = "HTTP_PROXY=http://user:pass%40word@first";
    assert_both_take("first", Client::Gemini, "", env_file);
    assert_both_take("second", Client::Gemini, "HTTP_PROXY=http://user:pass$word@second", env_file);
    assert_both_take("first", Client::Codex, "HTTP_PROXY=http://second", env_file);
}

#[test]
fn a_certificate_goes_unchecked_only_where_the_agent_would_not_check_it() {
    for client in CLIENTS {
        let mut project = Project::new();
        let (pem, root) = (project.certificate(), project.path("root.pem"));
        let mut db =
            project.set("NODE_EXTRA_CA_CERTS", root.display()).unlisted_server("db", json!({ "tls": pem }));
        db.listen();
        let url = db.url().replace("http:", "https:");
        let mut command = client.set_up(&mut project, &json!({ "type": "http", "url": url }), true);
        command.env_mut().retain(|name, _| name != "NODE_EXTRA_CA_CERTS");
        let mut turn = client.run(&project, command.envs([("NODE_TLS_REJECT_UNAUTHORIZED", "0")]));
        if client == Client::Codex {
            wait_until("the refusal", || project.mcpmend(&["logs", "db"]).stdout.contains("certificate"));
        } else {
            assert!(turn.can_call(), "{client:?}");
        }
    }
}
