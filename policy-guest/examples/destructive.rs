//! Never hold a call of a tool that is marked destructive.

use mcpmend_policy::{Millis, Rules, Server, Tool};

struct Destructive;

impl Rules for Destructive {
    fn longest_wait(&self, _: &Server<'_>, tool: &Tool) -> Option<Millis> {
        (tool.destructive == Some(true)).then_some(0)
    }
}

mcpmend_policy::export!(Destructive);

#[test]
fn a_destructive_call_fails_at_once_where_another_waits() {
    let mut db = mcpmend_policy::Story::new(&Destructive, "db");
    db.break_for(5 * mcpmend_policy::SECOND);
    let drop_table = Tool { destructive: Some(true), ..Tool::named("drop_table") };
    assert!(db.call_tool(drop_table).is_err() && db.now == 0);
    assert!(db.call("query").is_ok());
}
