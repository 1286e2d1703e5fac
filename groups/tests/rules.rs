//! A group's state, rule by rule.

use proptest::prelude::*;
use tailrace_groups::limits::{HEARTBEAT_NS, OPEN_MAX, SECOND_NS, SILENCE_NS};
use tailrace_groups::{
    Admission, Cause, Command, Grant, Head, KeyHash, Lease, Sequence, Settings, Span, State,
    Verdict, WorkerId,
};
use tailrace_wire::{Offset, Timestamp};

const ACK_WAIT_NS: u64 = 4 * SECOND_NS;
/// With the grace.
const LEASE_NS: u64 = 5 * SECOND_NS;
const ANN: WorkerId = WorkerId(1);
const BOB: WorkerId = WorkerId(2);

fn settings(attempts_max: u32) -> Settings {
    Settings {
        ack_wait_ns: ACK_WAIT_NS,
        backoff_ns: SECOND_NS,
        attempts_max,
        is_ordered: true,
        dead_letters: "dead".into(),
    }
}

/// A state, and the log that it follows.
#[derive(Clone)]
struct Group {
    state: State,
    next: Offset,
    now: Timestamp,
    workers_clock_ns: u64,
}

impl Group {
    /// With a record for each key, where 0 is none.
    fn new(attempts_max: u32, keys: &[u64]) -> Self {
        let state = State::new(settings(attempts_max), Offset(0));
        let mut group =
            Self { state, next: Offset(1), now: Timestamp(1000 * SECOND_NS), workers_clock_ns: 0 };
        group.admit(0, keys);
        group
    }

    fn apply(&mut self, worker: WorkerId, command: &Command) -> (bool, Vec<Grant>) {
        let mut grants = Vec::new();
        self.next = self.next.next();
        let head = Head { worker, sequence: Sequence(0), clock_ns: self.workers_clock_ns };
        (self.state.apply((self.next, self.now), head, command, &mut grants), grants)
    }

    fn admit(&mut self, first: u64, keys: &[u64]) {
        let (first, count, keys) =
            (Offset(first), keys.len() as u64, Vec::from_iter(keys.iter().copied().map(KeyHash)));
        // As a group that is not ordered admits them.
        let keys = if keys.iter().all(|&key| key == KeyHash::NONE) { Vec::new() } else { keys };
        self.apply(ANN, &Command::Admit(Admission { after: first, first, count, keys }));
    }

    fn claim(&mut self, worker: WorkerId, count: u64) -> Vec<Grant> {
        self.apply(worker, &Command::Claim(count)).1
    }

    /// Each record's offset and attempt.
    fn attempts(&mut self, worker: WorkerId, count: u64) -> Vec<(u64, u32)> {
        self.claim(worker, count).iter().map(|grant| (grant.offset.0, grant.attempt)).collect()
    }

    fn settle(&mut self, verdict: Verdict, grants: &[Grant]) -> bool {
        let spans = Span::covering(grants.iter().map(|grant| (grant.lease, grant.offset)));
        self.apply(ANN, &Command::Settle(verdict, spans)).0
    }

    fn pass(&mut self, ns: u64) {
        self.now = self.now.plus(ns);
    }
}

#[test]
fn a_record_goes_to_one_worker_at_a_time() {
    let mut group = Group::new(5, &[0; 3]);
    assert_eq!(group.attempts(ANN, 2), [(0, 1), (1, 1)]);
    assert_eq!(group.attempts(BOB, 2), [(2, 1)]);
    assert_eq!(group.attempts(BOB, 2), []);
}

#[test]
fn records_that_two_workers_admit_are_opened_once() {
    let mut group = Group::new(5, &[0; 3]);
    group.admit(1, &[0; 3]);
    group.admit(9, &[0]);
    assert_eq!((group.state.open_count(), group.state.frontier()), (4, Offset(4)));
}

#[test]
fn an_overdue_record_goes_to_another_worker_and_the_first_is_then_too_late() {
    let mut group = Group::new(5, &[0]);
    let first = group.claim(ANN, 1);
    group.pass(LEASE_NS - 1);
    assert_eq!(group.attempts(BOB, 1), []);
    group.pass(1);
    assert_eq!(group.attempts(BOB, 1), [(0, 2)]);
    assert!(!group.settle(Verdict::Done, &first));
    assert_eq!(group.state.floor(), Offset(0));
}

#[test]
fn a_late_acknowledgement_counts_while_nobody_else_has_the_record() {
    let mut group = Group::new(1, &[0]);
    let grants = group.claim(ANN, 1);
    group.pass(10 * LEASE_NS);
    assert!(group.settle(Verdict::Done, &grants));
    assert_eq!(group.state.floor(), Offset(1));
}

#[test]
fn each_record_of_a_batch_has_a_verdict_of_its_own() {
    let mut group = Group::new(5, &[0; 9]);
    let grants = group.claim(ANN, 6);
    assert!(
        group.settle(Verdict::Released, &grants[2..4])
            && group.settle(Verdict::Done, &[grants[0], grants[4]])
    );
    assert!(!group.settle(Verdict::Done, &grants[3..]));
    assert_eq!(
        (group.state.open_count(), group.state.floor(), group.state.census(group.now).in_flight),
        (6, Offset(1), 1)
    );
    assert_eq!(group.attempts(BOB, 3), [(2, 1), (3, 1), (6, 1)]);
}

#[test]
fn an_extension_keeps_a_record() {
    let mut group = Group::new(5, &[0]);
    let grants = group.claim(ANN, 1);
    for _ in 0..10 {
        group.pass(ACK_WAIT_NS - 1);
        assert_eq!(group.attempts(BOB, 1), []);
        assert!(group.settle(Verdict::Extended(None), &grants));
    }
}

#[test]
fn the_backoff_doubles_and_a_given_delay_replaces_it() {
    let mut group = Group::new(5, &[0]);
    let mut grants = group.claim(ANN, 1);
    for (delay, seconds) in [(None, 1), (None, 2), (Some(7 * SECOND_NS), 7), (None, 8)] {
        assert!(group.settle(Verdict::Refused(delay), &grants));
        assert_eq!(group.state.due_ns(), Some(group.state.clock_ns() + seconds * SECOND_NS));
        group.pass(seconds * SECOND_NS);
        grants = group.claim(ANN, 1);
    }
    assert_eq!(grants[0].attempt, 5);
}

#[test]
fn a_release_spends_no_attempt_and_a_second_copy_of_it_does_nothing() {
    let mut group = Group::new(5, &[0]);
    let grants = group.claim(ANN, 1);
    assert!(group.settle(Verdict::Released, &grants));
    assert_eq!(group.attempts(ANN, 1), [(0, 1)]);
    assert!(!group.settle(Verdict::Released, &grants));
    assert_eq!(group.attempts(BOB, 1), []);
}

#[test]
fn after_its_last_attempt_a_record_takes_no_acknowledgement_and_holds_its_key_until_it_is_dead() {
    let mut group = Group::new(1, &[7, 7]);
    let first = group.claim(ANN, 2);
    group.pass(LEASE_NS);
    let dead = group.claim(BOB, 2);
    assert_eq!(
        Vec::from_iter(dead.iter().map(|grant| (grant.is_dead, grant.cause))),
        [(true, Cause::Overdue)]
    );
    assert!(!group.settle(Verdict::Done, &first) && !group.settle(Verdict::Done, &dead));
    assert!(group.settle(Verdict::Dead, &dead));
    assert_eq!((group.attempts(BOB, 2), group.state.census(group.now).dead), (vec![(1, 1)], 1));
}

#[test]
fn a_key_has_one_record_in_flight_and_a_refusal_keeps_its_place() {
    let mut group = Group::new(5, &[7, 7, 8, 0, 0]);
    let grants = group.claim(ANN, 9);
    assert_eq!(Vec::from_iter(grants.iter().map(|grant| grant.offset.0)), [0, 2, 3, 4]);
    group.settle(Verdict::Refused(Some(0)), &grants[..1]);
    let again = group.claim(BOB, 9);
    assert!(again.len() == 1 && group.settle(Verdict::Done, &again));
    assert_eq!(group.attempts(BOB, 9), [(1, 1)]);
}

#[test]
fn the_records_of_a_worker_that_has_died_are_given_out_one_by_one() {
    let mut group = Group::new(5, &[0; 4]);
    group.claim(ANN, 2);
    group.apply(ANN, &Command::Leave);
    assert_eq!(
        [(); 3].map(|()| group.attempts(BOB, 9)),
        [vec![(0, 2)], vec![(1, 2)], vec![(2, 1), (3, 1)]]
    );
}

#[test]
fn a_silent_worker_loses_its_records_but_not_to_an_outage() {
    let mut group = Group::new(5, &[0]);
    let grants = group.claim(ANN, 1);
    group.settle(Verdict::Extended(Some(7200 * SECOND_NS)), &grants);
    group.pass(3600 * SECOND_NS);
    for _ in 1..SILENCE_NS / HEARTBEAT_NS {
        assert_eq!(group.attempts(BOB, 1), []);
        group.pass(HEARTBEAT_NS);
    }
    assert_eq!(group.attempts(BOB, 1), [(0, 2)]);
    assert_eq!(group.state.census(group.now).workers, 1);
}

#[test]
fn a_reset_of_the_time_does_not_lengthen_a_lease() {
    let mut group = Group::new(5, &[0]);
    group.claim(ANN, 1);
    group.now = Timestamp(SECOND_NS);
    assert_eq!(group.attempts(BOB, 1), []);
    group.pass(LEASE_NS);
    assert_eq!(group.attempts(BOB, 1), [(0, 2)]);
}

#[test]
fn a_lease_ends_though_the_logs_time_stands_still() {
    let mut group = Group::new(5, &[0]);
    group.claim(ANN, 1);
    group.workers_clock_ns = group.state.clock_ns() + LEASE_NS;
    assert_eq!(group.attempts(BOB, 1), [(0, 2)]);
}

#[test]
fn no_more_records_are_opened_than_the_limit() {
    let group = Group::new(5, &[7; OPEN_MAX as usize + 10]);
    assert_eq!((group.state.open_count(), group.state.frontier()), (OPEN_MAX, Offset(OPEN_MAX)));
}

#[test]
fn a_job_that_is_stuck_for_an_hour_keeps_the_state_as_small_as_it_was() {
    let mut group = Group::new(5, &[0]);
    let stuck = group.claim(ANN, 1);
    let bytes = group.state.encode().len();
    for second in 0..3600 {
        group.admit(1 + second * 100, &[0; 100]);
        let grants = group.claim(ANN, 100);
        assert!(
            group.settle(Verdict::Done, &grants) && group.settle(Verdict::Extended(None), &stuck)
        );
        group.pass(SECOND_NS);
    }
    assert_eq!((group.state.floor(), group.state.encode().len()), (Offset(0), bytes));
    assert!(group.settle(Verdict::Done, &stuck));
    assert_eq!(group.state.floor(), Offset(360_001));
}

fn number() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![20 => 0..24u64, 1 => Just(u64::MAX)]
}

/// Any that a worker could append, sensible or not.
fn command() -> impl Strategy<Value = Command<'static>> {
    let time = proptest::option::of(number());
    let verdict = prop_oneof![
        Just(Verdict::Done),
        time.clone().prop_map(Verdict::Refused),
        time.prop_map(Verdict::Extended),
        Just(Verdict::Released),
        Just(Verdict::Dead),
        Just(Verdict::Absent),
    ];
    let span = (number(), number(), number()).prop_map(|(lease, from, until)| Span {
        lease: Lease(lease),
        from: Offset(from),
        until: Offset(until),
    });
    let keys = proptest::collection::vec((0..3u64).prop_map(KeyHash), 0..6);
    prop_oneof![
        Just(Command::Leave),
        (0..3u32).prop_map(|attempts| Command::Configure(settings(attempts))),
        (number(), number(), 0..8u64, keys).prop_map(|(after, first, count, keys)| {
            Command::Admit(Admission { after: Offset(after), first: Offset(first), count, keys })
        }),
        number().prop_map(Command::Claim),
        (verdict, proptest::collection::vec(span, 0..9))
            .prop_map(|(verdict, spans)| Command::Settle(verdict, spans)),
    ]
}

proptest! {
    #[test]
    fn commands_and_checkpoints_round_trip(steps in proptest::collection::vec((command(), 1..3u64, number()), 0..24)) {
        let mut group = Group::new(2, &[1, 1, 2, 0]);
        for (command, worker, seconds) in steps {
            let head = Head { worker: WorkerId(worker), sequence: Sequence(seconds), clock_ns: 3 };
            let bytes = command.encode(head);
            prop_assert_eq!(Command::decode(&bytes), Ok((head, command.clone())));
            group.pass(seconds.saturating_mul(SECOND_NS));
            group.apply(head.worker, &command);
            prop_assert_eq!(State::decode(&group.state.encode()), Ok(group.state.clone()));
        }
    }

    #[test]
    fn records_that_share_a_slot_fare_as_those_that_do_not(steps in proptest::collection::vec((command(), number()), 0..24)) {
        let mut groups = [Group::new(2, &[]), Group::new(2, &[])];
        for (command, seconds) in steps {
            let (mut shared, mut single) = (command.clone(), command);
            if let (Command::Admit(shared), Command::Admit(single)) = (&mut shared, &mut single) {
                (shared.keys, single.keys) = (Vec::new(), vec![KeyHash::NONE; single.count as usize]);
            }
            groups.iter_mut().for_each(|group| group.pass(seconds.saturating_mul(SECOND_NS)));
            prop_assert_eq!(groups[0].apply(ANN, &shared), groups[1].apply(ANN, &single));
            let [one, other] = groups.each_ref().map(|group| (group.state.floor(), group.state.census(group.now)));
            prop_assert_eq!(one, other);
        }
    }

    #[test]
    fn a_changed_checkpoint_is_refused_or_can_be_used(at: proptest::sample::Index, byte: u8, next in command()) {
        let mut group = Group::new(2, &[1, 1, 2, 0]);
        group.claim(ANN, 2);
        let mut bytes = group.state.encode();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(state) = State::decode(&bytes) {
            group.state = state;
            group.apply(BOB, &next);
            prop_assert!(group.claim(BOB, 1).iter().all(|grant| grant.offset < group.state.frontier()));
        }
    }
}

/// What a release has stored has to stay readable.
#[test]
fn format_1_is_as_it_was() {
    let words = |bytes: Vec<u8>| {
        Vec::from_iter(
            bytes
                .chunks(8)
                .map(|word| word.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))),
        )
    };
    let span = Span { lease: Lease(9), from: Offset(3), until: Offset(5) };
    let command = Command::Settle(Verdict::Refused(Some(77)), vec![span]).encode(Head {
        worker: BOB,
        sequence: Sequence(4),
        clock_ns: 8,
    });
    assert_eq!(words(command), [6 << 32 | 1, 2, 4, 8, 3, 77, 9, 3, 5]);

    let mut group = Group::new(5, &[7]);
    group.state = State::new(Settings { dead_letters: "dead-me".into(), ..settings(5) }, Offset(0));
    group.admit(0, &[7]);
    group.claim(ANN, 1);
    let (now, name) = (group.now.0, u64::from_le_bytes(*b"\x07dead-me"));
    let counters_and_settings =
        [1, now, now, HEARTBEAT_NS, 0, ACK_WAIT_NS, SECOND_NS, 1 << 32 | 5, name];
    let members_and_slot = [1, 1, HEARTBEAT_NS, 0, 7, 4, 1, now + LEASE_NS, 1 << 32 | 1, 2];
    assert_eq!(
        words(group.state.encode()),
        [&counters_and_settings[..], &members_and_slot].concat()
    );
}
