//! One call of the policy.

use std::time::Instant;

use mcpmend::harness::{Harness, MINUTE, Server};
use mcpmend::policy::types::Event;

use crate::Target::AtMost;
use crate::rig::policies::{BUILTIN, HOSTILE, load};
use crate::{compare, in_turns, median, micros};

pub fn run() {
    let policy =
        std::env::var_os("MCPMEND_POLICY").map_or_else(|| BUILTIN.clone(), |file| load(file.as_ref()));
    let servers = (0..10).map(|number| Server::stdio(&format!("server{number}")));
    let mut agent = servers.fold(Harness::new(policy.clone()), Harness::with).start();
    agent.say("hello");
    agent.run_for(2 * MINUTE);

    // Each step of a healthy pane's first two minutes, with the state that it began from.
    let entries = agent.journal().unwrap().entries;
    let (settings, mut state) = (entries[0].checkpoint.clone().unwrap().settings, Vec::new());
    let steps: Vec<_> = (entries.into_iter())
        .map(|entry| {
            let next = policy.step(&state, &settings, &entry.context, &entry.event).unwrap().0.state;
            (std::mem::replace(&mut state, next), entry.context, entry.event)
        })
        .collect();

    let policies = [policy, load(&HOSTILE)];
    let is_status = |event: &Event| matches!(event, Event::Answer(_));
    let is_change = |event: &Event| *event == Event::ContextChanged;
    for (measure, is_meant) in [
        ("Policy step, 10 servers: a turn's start or end", is_change as fn(&Event) -> bool),
        ("Policy step, 10 servers: a whole status", is_status),
    ] {
        let (state, context, event) = steps.iter().rfind(|(.., event)| is_meant(event)).unwrap();
        let [ours, empty] = in_turns(5000, |index| {
            let began = Instant::now();
            std::hint::black_box(policies[index].step(state, &settings, context, event).unwrap());
            micros(began.elapsed())
        });
        compare(measure, "µs", median(&ours), ("an empty component", median(&empty)), AtMost(2.0));
    }
}
