//! Each checker is shown a history that breaks its promise.

use tailrace_history::Promise::*;
use tailrace_history::*;

const A: Name = (1, 1);
const B: Name = (1, 2);
const C: Name = (2, 1);
const D: Name = (3, 1);

fn reading(names: &[Name]) -> Reading {
    let seen =
        |(at, &name)| Seen { name, part: 0, stream: 1, position: at, offset: at, timestamp: 0 };
    Reading { items: (0..).zip(names).map(seen).map(Item::Record).collect(), ..Reading::default() }
}

/// A, B and C overlap, and D begins after them.
fn history(log: &[Name]) -> History {
    let append = |began, ended| Append {
        streams: vec![1],
        began,
        acknowledged: Some(ended),
        ..Append::default()
    };
    let appends = [(A, append(0, 5)), (B, append(1, 5)), (C, append(2, 3)), (D, append(6, 7))];
    History { appends: appends.into(), log: reading(log), ..History::default() }
}

fn broken(history: History) -> Vec<Promise> {
    history.violations().into_iter().map(|violation| violation.promise).collect()
}

fn changed(change: impl FnOnce(&mut History)) -> Vec<Promise> {
    let mut history = history(&[A, B, C, D]);
    change(&mut history);
    broken(history)
}

fn with_gap(log: &[Name], recorded: u64) -> History {
    let (mut history, positions) = (history(log), log.len() as u64..100);
    history.log.items.push(Item::Lost(positions.clone()));
    History { gaps: vec![Gap { positions, recorded }], ..history }
}

#[test]
fn sound_histories_pass() {
    for history in [history(&[A, B, C, D]), history(&[C, A, B, D]), with_gap(&[A, C], 8)] {
        assert_eq!(broken(history), []);
    }
}

#[test]
fn a_lost_doubled_or_halved_entry_is_caught() {
    assert_eq!(broken(history(&[A, B, D])), [ExactlyOnce]);
    assert!(broken(history(&[A, B, C, C, D])).contains(&ExactlyOnce));
    assert_eq!(
        changed(|history| history.appends.get_mut(&D).unwrap().streams.push(1)),
        [ExactlyOnce]
    );
}

#[test]
fn a_gap_excuses_only_the_end_of_the_log_before_it() {
    assert_eq!(broken(with_gap(&[A, B, D], 8)), [ExactlyOnce]);
    assert_eq!(broken(with_gap(&[A, B, C], 5)), [ExactlyOnce]);
}

#[test]
fn a_wrong_order_is_caught() {
    assert_eq!(broken(history(&[B, A, C, D])), [Order]);
    assert_eq!(broken(history(&[A, B, D, C])), [Order]);
}

#[test]
fn a_position_with_two_records_is_caught() {
    assert_eq!(changed(|history| history.readings.push(reading(&[C]))), [OnePositionOneRecord]);
    assert_eq!(
        changed(|history| history.appends.get_mut(&D).unwrap().position = Some(2)),
        [OnePositionOneRecord]
    );
}

#[test]
fn a_timestamp_that_falls_or_is_ahead_of_the_clocks_is_caught() {
    let stamped = |at: usize, resets: &[(u64, u64)], timestamp_max| {
        changed(|history| {
            let Item::Record(seen) = &mut history.log.items[at] else { panic!() };
            seen.timestamp = 9;
            (history.time_resets, history.timestamp_max) = (resets.into(), timestamp_max);
        })
    };
    assert_eq!(stamped(1, &[], None), [TimeFollowsMajority]);
    assert_eq!(stamped(1, &[(2, 0)], None), []);
    assert_eq!(stamped(3, &[], Some(8)), [TimeFollowsMajority]);
}

#[test]
fn a_short_or_falling_tail_is_caught() {
    let tail = |began, position| Tail { began, ended: began, position };
    assert_eq!(changed(|history| history.tails = vec![tail(1, 2), tail(6, 3)]), []);
    assert_eq!(changed(|history| history.tails = vec![tail(6, 2)]), [TailCovers]);
    assert_eq!(changed(|history| history.tails = vec![tail(1, 2), tail(2, 1)]), [TailCovers]);
}

#[test]
fn a_record_that_was_said_not_to_be_written_is_caught() {
    let refused = Append { streams: vec![1], began: 6, not_written: true, ..Append::default() };
    assert_eq!(changed(|history| _ = history.appends.insert(D, refused)), [HonestFailure]);
}

#[test]
fn a_skip_or_a_false_gap_is_caught() {
    let mut skipping = reading(&[A, B, C]);
    skipping.items.remove(1);
    assert_eq!(changed(|history| history.readings.push(skipping)), [NoSilentSkip]);
    let short = Reading { is_whole: true, ..reading(&[A, B, C]) };
    assert_eq!(changed(|history| history.readings.push(short)), [NoSilentSkip]);
    let mut history = with_gap(&[A, C], 8);
    history.readings.push(Reading { items: vec![Item::Lost(0..100)], ..Reading::default() });
    assert_eq!(broken(history), [NoSilentSkip]);
}

#[test]
fn a_changed_value_is_not_identified() {
    let mut bytes = value(B, 3, 100);
    assert_eq!(identify(&bytes), Some((B, 3)));
    bytes[70] ^= 1;
    assert_eq!(identify(&bytes), None);
}

/// A and B are trimmed, and gone.
fn trimmed() -> History {
    let mut history = history(&[A, B, C, D]);
    history.log.items.splice(..2, [Item::Trimmed(0..2)]);
    History { trims: [(1, Trim { asked: 2, first: 2 })].into(), ..history }
}

#[test]
fn a_trim_excuses_only_the_oldest_records_that_were_asked_for() {
    assert_eq!(broken(trimmed()), []);
    let with =
        |asked, first| broken(History { trims: [(1, Trim { asked, first })].into(), ..trimmed() });
    assert_eq!(with(1, 2), [TrimmedOnlyAsAsked]);
    assert!(with(0, 0).contains(&ExactlyOnce));

    let mut history = trimmed();
    history.log.items[2] = Item::Trimmed(3..4);
    assert_eq!(broken(history), [ExactlyOnce]);

    let mut history = trimmed();
    history.readings.push(Reading { items: vec![Item::Trimmed(0..3)], ..Reading::default() });
    assert_eq!(broken(history), [NoSilentSkip]);
}

#[test]
fn an_entry_that_is_written_against_its_condition_is_caught() {
    let with =
        |offset| changed(|history| history.appends.get_mut(&C).unwrap().condition = Some(offset));
    assert_eq!((with(2), with(1)), (vec![], vec![ConditionHolds]));
}

#[test]
fn a_fenced_writer_that_goes_on_is_caught() {
    for (log, expected) in [([A, B, C, D], vec![]), ([A, C, B, D], vec![FencedWriterStops])] {
        let mut history = history(&log);
        history.appends.values_mut().for_each(|append| append.exclusive = Some(1));
        assert_eq!(broken(history), expected);
    }
}
