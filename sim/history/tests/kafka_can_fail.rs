//! Each of the checkers for Kafka's clients refuses a history that breaks its promise.

use tailrace_history::kafka::Violation::*;
use tailrace_history::kafka::*;

fn value(number: u64) -> Value {
    Value { producer: 1, number }
}

fn good() -> History {
    History {
        acks: vec![Ack { partition: 0, offset: 1, value: value(11) }],
        fetches: vec![Fetch {
            partition: 0,
            from: 0,
            records: vec![(0, value(10)), (1, value(11))],
        }],
        grants: vec![
            Grant { partition: 0, generation: 1, got: 1 },
            Grant { partition: 0, generation: 2, got: 7 },
        ],
        commits: vec![Commit { partition: 0, generation: 1, offset: 2, sent: 5, confirmed: 6 }],
        lookups: vec![
            Lookup { partition: 0, offset: 0, asked: 2 },
            Lookup { partition: 0, offset: 2, asked: 8 },
        ],
        records: (0..3).map(|offset| ((0, offset), value(10 + offset))).collect(),
        has_gap: false,
    }
}

fn after(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut history = good();
    change(&mut history);
    history.violations()
}

#[test]
fn each_broken_promise_is_named() {
    assert_eq!(after(|_| {}), []);
    assert_eq!(after(|own| own.acks[0].offset = 2), [AckWithoutRecord(0, 2)]);
    assert_eq!(after(|own| _ = own.records.insert((0, 3), value(12))), [Doubled(0, 3)]);
    assert_eq!(after(|own| _ = own.records.insert((0, 3), value(9))), [Reordered(0, 3)]);
    assert_eq!(after(|own| _ = own.fetches[0].records.remove(0)), [WrongFetch(0, 0)]);
    assert_eq!(after(|own| own.fetches[0].records[1].1 = value(12)), [WrongFetch(0, 0)]);
    assert_eq!(after(|own| own.lookups[1].offset = 1), [CommitWentBack(0, 2)]);
    assert_eq!(after(|own| own.grants[1].got = 4), [FormerOwnerCommitted(0, 2)]);
}
