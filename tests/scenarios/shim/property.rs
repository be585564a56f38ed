//! What holds whatever the client, the server and the operator do.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::internal::shim::Input;
use proptest::prelude::*;
use serde_json::json;

use super::{ERAS, Frozen, Stage, parsed, text_of};
use crate::policies::{BUILTIN, COUSIN, load};

#[derive(Clone, Debug)]
enum Move {
    Call { ms: u64, dies: bool },
    List,
    Wait(u64),
    Kill,
    Freeze(Frozen),
    Break(u64),
    SlowStart(u64),
    Swap(bool),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let span = || prop_oneof![0..10_u64, 0..2 * SECOND, 0..MINUTE];
    let one = prop_oneof![
        4 => (span(), proptest::bool::weighted(0.1)).prop_map(|(ms, dies)| Move::Call { ms, dies }),
        1 => Just(Move::List),
        5 => span().prop_map(Move::Wait),
        2 => Just(Move::Kill),
        1 => prop_oneof![Just(Frozen::Stopped), Just(Frozen::Waiting)].prop_map(Move::Freeze),
        1 => span().prop_map(Move::Break),
        1 => span().prop_map(Move::SlowStart),
        1 => any::<bool>().prop_map(Move::Swap),
    ];
    proptest::collection::vec(one, 1..30)
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn each_request_gets_one_true_answer_and_no_call_is_sent_twice(era in 0..2_usize, moves in moves()) {
        let (mut stage, mut ids) = (Stage::running(ERAS[era]), Vec::new());
        stage.got.clear();
        for next in moves {
            match next {
                Move::Call { ms, dies } => ids.push(stage.send_call(json!({ "ms": ms, "dies": dies }))),
                Move::List => ids.push(stage.send("tools/list", json!({}))),
                Move::Wait(span) => stage.run_for(span),
                Move::Kill => stage.kill(),
                Move::Freeze(how) => stage.freeze(how),
                Move::Break(span) => stage.habits.works_at = stage.now + span,
                Move::SlowStart(span) => stage.habits.start_takes = span,
                Move::Swap(is_foreign) => {
                    stage.slot.install([if is_foreign { load(&COUSIN) } else { BUILTIN.clone() }]);
                    stage.feed(Input::Tick);
                }
            }
        }
        // A call that a server has swallowed is never cut.
        stage.run_for(3 * MINUTE);
        if stage.process.as_ref().is_some_and(|process| process.frozen.is_some()) {
            stage.kill();
        }
        stage.slot.install([BUILTIN.clone()]);
        stage.feed(Input::Tick);
        stage.run_for(3 * MINUTE);

        let calls: Vec<_> =
            stage.heard.iter().map(|(_, line)| parsed(line)).filter(|it| it["method"] == "tools/call").collect();
        for &id in &ids {
            let (answers, sent) = (stage.answers(id), calls.iter().filter(|call| call["id"] == id).count());
            prop_assert_eq!(answers.len(), 1, "{}", id);
            let text = text_of(&answers[0]);
            prop_assert!(sent <= usize::from(!text.contains("request was not sent") && !text.contains("not run")));
        }
        // A process runs no call until the client has been told that the last one which ran any is gone.
        let callees = stage.heard.iter().filter(|(_, line)| line.contains("tools/call")).map(|(process, _)| *process);
        let news = stage.got.iter().filter(|(_, line)| line.contains("earlier calls is gone"));
        prop_assert!(callees.collect::<std::collections::BTreeSet<_>>().len() <= 1 + news.count());
        let answers = stage.got.iter().filter(|(_, line)| parsed(line)["method"].is_null());
        prop_assert_eq!(answers.count(), ids.len());
        stage.habits.start_takes = 100;
        stage.run_for(MINUTE);
        prop_assert!(stage.can_call_once_told());
    }
}
