//! Only a person may restart `db`.

use mcpmend_policy::{Rules, Server};

struct OnlyAPerson;

impl Rules for OnlyAPerson {
    fn may_repair(&self, server: &Server<'_>) -> bool {
        server.name != "db"
    }
}

mcpmend_policy::export!(OnlyAPerson);

#[test]
fn db_stays_down_until_a_person_asks() {
    let mut db = mcpmend_policy::Story::new(&OnlyAPerson, "db");
    db.crash();
    assert!(db.call("query").is_err() && db.starts == 0);
    db.heal();
    assert!(db.call("query").is_ok());
}
