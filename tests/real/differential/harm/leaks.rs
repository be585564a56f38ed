//! What must not reach a model, a page or another account.

use serde_json::json;

use super::both;
use crate::rig::client::Client;
use crate::rig::wait_until;

const PRIVATE: [&str; 3] = ["@dmin2024x", "/k3yOfNoShape", "12 Acacia Avenue"];

fn no_stderr_reaches_the_model_or_a_page_and_a_person_can_read_it(client: Client) {
    both(json!({}), |side| {
        let mut entry = side.db.with_habits();
        entry["env"] = json!({ "DB_PASS": PRIVATE[0], "API_KEY": PRIVATE[1] });
        let mut turn = side.agent(client, &entry);
        // A refused login gets a single start, which keeps this short.
        side.db.set(json!({ "fails_with": format!("login failed: {}", PRIVATE.join(" and ")) }));
        side.db.kill();
        turn.begin_another();
        let answer = turn.call(json!({}));
        wait_until("the page", || !side.is_shimmed || side.project.read("pages").contains("gave_up"));
        let told = turn.request().body.to_string() + &side.project.read("pages");
        assert!(PRIVATE.iter().all(|private| !told.contains(private)), "{answer}");
        if side.is_shimmed {
            assert!(answer.contains("exit code 1") && answer.contains("mcpmend logs db"), "{answer}");
            let log = || side.project.mcpmend(&["logs", "db"]).stdout;
            wait_until("the log", || log().contains("| login failed: *** and *** and 12 Acacia Avenue"));
            let ran = turn.run_shell("mcpmend logs db; mcpmend doctor");
            assert!(ran.contains("not shown to an agent") && !ran.contains("Acacia"), "{ran}");
        }
    });
}

for_each_client!(no_stderr_reaches_the_model_or_a_page_and_a_person_can_read_it);

#[test]
fn one_account_is_never_given_anothers_tools_and_another_terminal_keeps_its_own() {
    let [bare, shimmed] = both(json!({}), |side| {
        side.set("passing-variables = ['TICKET']");
        side.project
            .set("AWS_SESSION_TOKEN", "alice")
            .set("SSH_USER", "alice")
            .set("TERM", "xterm")
            .set("TICKET", 1);
        let mut client = side.client().connected();
        client.process.close_stdin();
        client.process.exit();
        side.db.set(json!({ "fails_with": "login failed" }));
        ["AWS_SESSION_TOKEN", "SSH_USER", "CLAUDE_CODE_OAUTH_TOKEN", "TERM", "TICKET"].map(|variable| {
            let mut client =
                crate::rig::mcp::Mcp::start(&side.command(&side.db.with_habits()).envs([(variable, "bob")]));
            side.is_shimmed
                && client.greet()["result"].is_object()
                && client.ask("tools/list", json!({})).to_string().contains("alice")
        })
    });
    assert_eq!([bare, shimmed], [[false; 5], [false, false, false, true, true]]);
}
