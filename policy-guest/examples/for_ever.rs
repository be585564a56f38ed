//! Retry `search` for ever.

use mcpmend_policy::{Rules, Server};

struct ForEver;

impl Rules for ForEver {
    fn retries_for_ever(&self, server: &Server<'_>) -> bool {
        server.name == "search"
    }
}

mcpmend_policy::export!(ForEver);

#[test]
fn search_is_back_after_a_day_with_no_call() {
    let mut search = mcpmend_policy::Story::new(&ForEver, "search");
    search.break_for(24 * mcpmend_policy::HOUR);
    search.run_for(25 * mcpmend_policy::HOUR);
    assert!(search.is_up());
}
