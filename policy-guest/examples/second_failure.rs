//! Page from the second failure in a minute.

use mcpmend_policy::{MINUTE, Outage, Rules, Server};

struct SecondFailure;

impl Rules for SecondFailure {
    fn pages(&self, _: &Server<'_>, outage: &Outage<'_>) -> bool {
        outage.failures_within(MINUTE) >= 2
    }
}

mcpmend_policy::export!(SecondFailure);

#[test]
fn one_failure_pages_nobody() {
    let mut db = mcpmend_policy::Story::new(&SecondFailure, "db");
    for pages in [0, 2] {
        db.crash_in_a_call();
        assert!(db.call("query").is_ok());
        assert_eq!(db.pages.len(), pages);
    }
}
