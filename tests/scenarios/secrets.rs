use mcpmend::harness::{SECOND, Server};
use mcpmend::internal::Secrets;
use serde_json::{Value, json};

use crate::agent;

fn remove(config: Value, text: &str) -> String {
    let mut secrets = Secrets::default();
    secrets.learn(&config, &|name| (name == "TOKEN").then(|| "from-a-variable".into()));
    secrets.remove(text)
}

#[test]
fn every_kind_of_secret_is_removed() {
    let cases = [
        (json!({ "env": { "A": "an env value" } }), "an env value"),
        (json!({ "env": { "A": 123456789 } }), "123456789"),
        (json!({ "env": { "A": "x-${TOKEN}" } }), "from-a-variable"),
        (json!({ "env": { "A": "${UNSET:-the-default}" } }), "the-default"),
        (json!({ "env": { "A": "first line\nsecond line" } }), "second line"),
        (json!({ "env": { "A": "with \"quotes\"" } }), r#"with \"quotes\""#),
        (json!({ "env": { "DB": "postgres://me:pass/word@host/db" } }), "pass/word"),
        (json!({ "headers": { "A": "Bearer the-token" } }), "the-token"),
        (json!({ "url": "https://a-username:p%40ssw0rd!@host/" }), "p@ssw0rd!"),
        (json!({ "url": "https://a-username@host/" }), "a-username"),
        (json!({ "url": "https://host/?a=1&key=query-value" }), "query-value"),
        (json!({ "url": "https://host/s/0123456789abcdefghijklmn/mcp" }), "0123456789abcdefghijklmn"),
        (json!({ "command": "npx", "args": ["-y", "a-package", "an-argument"] }), "an-argument"),
        (json!({ "command": "npx", "args": ["--token", "an-argument"] }), "an-argument"),
        (json!({ "args": ["--token=flag-value"] }), "flag-value"),
        (json!({ "args": ["--header", "X-Key:header-value"] }), "header-value"),
        (json!({ "command": "server --key glued-value" }), "glued-value"),
        (json!({ "env": { "DSN": "host=db password=the-password user=me" } }), "the-password"),
        (json!({ "env": { "DSN": "host=db password = 'two \\'words' user=me" } }), "two 'words"),
        (json!({ "env": { "DSN": "Server=db;Pwd=two words;Uid=me" } }), "two words"),
        (json!({ "env": { "DSN": "Driver=x;PWD={semi;colon};" } }), "semi;colon"),
        (json!({ "env": { "DSN": "me:the-password@tcp(db)/x" } }), "the-password"),
        (json!({ "env": { "A": r#"{"db":{"logins":[{"key":"in-the-json"}]}}"# } }), "in-the-json"),
        (json!({ "env": { "A": r#"{"Authorization":"Bearer in-the-json"}"# } }), "in-the-json"),
        (json!({ "env": { "A": r#"{"url":"redis://:in-the-json@db"}"# } }), "in-the-json"),
        (json!({ "args": ["--config", r#"{"key":"in-the-json"}"#] }), "in-the-json"),
        (json!({ "args": ["-uroot", "-pTheOnlyOne"] }), "TheOnlyOne"),
        (json!({ "args": ["-c", "mysql -p'hunter2' | server"] }), "hunter2"),
        (json!({ "env": { "A": "postgres://app:hunter2@db/x" } }), "hunter2"),
        (json!({ "env": { "A": "app:hunter2@tcp(db)/x" } }), "hunter2"),
        (json!({ "args": ["--password", "hunter2"] }), "hunter2"),
        (json!({ "env": { "DB_PASSWORD": "hunter2" } }), "hunter2"),
    ];
    for (config, secret) in cases {
        assert_eq!(remove(config.clone(), &format!("<{secret}>")), "<***>", "{config}");
    }
}

#[test]
fn paths_packages_flags_hosts_and_short_values_are_kept() {
    let config = json!({
        "command": "/usr/bin/npx", "url": "https://mcp.example.com/endpoint", "env": { "A": "1234567", "B": "${NOT_SET_HERE}" },
        "args": ["-y", "mcp-server-git", "@scope/package", "--read-only", "/srv/data/files", "dist/index.js"],
    });
    let text = "mcp-server-git @scope/package --read-only /srv/data/files dist/index.js 1234567 ${NOT_SET_HERE} mcp.example.com/endpoint";
    assert_eq!(remove(config, text), text);
}

#[test]
fn secrets_that_overlap_go_as_one_and_too_many_hide_everything() {
    assert_eq!(remove(json!({ "args": ["aaaa-bbbb", "bbbb-cccc"] }), "é aaaa-bbbb-cccc é"), "é *** é");
    let many: Vec<_> = (0..10_000).map(|number| format!("secret-{number:05}")).collect();
    assert_eq!(remove(json!({ "args": many }), "secret-09999 and all"), "***");
}

#[test]
fn an_everyday_word_is_masked_everywhere_but_inside_a_phrase_of_the_clis() {
    let config = json!({ "args": ["connected", "resource", "xx-connection closed-xx"] });
    assert_eq!(
        remove(config, "\"a\" is not connected; resource connected xx-connection closed-xx"),
        "\"a\" is not connected; *** *** ***"
    );
    let many: Vec<_> = (0..10_000).map(|number| format!("secret-{number:05}")).collect();
    assert_eq!(remove(json!({ "args": many }), "secret-09999: Connection closed"), "***Connection closed");
}

#[test]
fn every_phrase_that_the_policy_goes_by_is_safe_from_masks() {
    let source = include_str!("../../policy-guest/src/verdict.rs").replace("\\\"", "`").replace("'\"'", "");
    let phrases: Vec<_> = source.split('"').skip(1).step_by(2).filter(|phrase| phrase.len() >= 4).collect();
    assert!(phrases.len() > 30);
    for phrase in phrases {
        let phrase = phrase.replace('`', "\"");
        assert_eq!(remove(json!({ "env": { "PASSWORD": phrase } }), &phrase), phrase);
    }
}

#[test]
fn a_secret_goes_before_the_cut_and_no_policy_sees_a_config_or_the_conversation() {
    let mut db = Server::stdio("db").broken();
    db.config["env"] = json!({ "KEY": "the-env-secret" });
    db.error = format!("the-client-secret {}the-env-secret", "x".repeat(275));
    let mut agent = agent([db, Server::stdio("well")]).start();
    agent.request(
        json!({ "subtype": "initialize", "mcpServers": { "db": { "args": ["the-client-secret"] } } }),
    );
    agent.run_for(10 * SECOND);
    agent.server("well").kill();
    agent.say("call well the-conversation");
    agent.run_for(SECOND);

    let told =
        format!("{:?} {:?} {:?} {}", agent.notices(), agent.notes(), agent.status(), agent.journal_text());
    assert!(
        told.contains("xxx***")
            && told.contains("downstream_unreachable")
            && !told.contains("the-")
            && !told.contains("\\\"command"),
        "{told}"
    );
}

#[test]
fn long_secrets_that_begin_alike_are_told_apart() {
    let [one, two] = ["one", "two"].map(|end| "the-same-start-".repeat(5) + end);
    let neither = one.replace("one", "six");
    assert_eq!(
        remove(json!({ "args": [one, two] }), &format!("{two} {neither} {one}")),
        format!("*** {neither} ***")
    );
}
