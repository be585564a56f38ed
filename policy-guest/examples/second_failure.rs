//! Page from the second failure in a minute. A server that stays down fails only once, so giving up pages too.

use mcpmend_policy::{MINUTE, Outage, Phase, Rules, Server};

struct SecondFailure;

impl Rules for SecondFailure {
    fn pages(&self, _: &Server<'_>, outage: &Outage<'_>) -> bool {
        outage.failures_within(MINUTE) >= 2 || outage.notice.state == Phase::GaveUp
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

#[test]
fn a_server_that_stays_down_pages() {
    let mut db = mcpmend_policy::Story::new(&SecondFailure, "db");
    db.break_for(mcpmend_policy::HOUR);
    assert!(db.call("query").is_err() && db.pages.len() == 1);
}
