//! Each checker of a worker group rejects a history that breaks its promise.

use tailrace_history::groups::{Ack, Delivery, History, Violation};

fn given(offset: u64, attempt: u32, at: u64) -> Delivery {
    Delivery { offset, attempt, asked: at, got: at }
}

/// Offsets 0 and 1 have one key and are done, and 2 is dead.
fn sound() -> History {
    let ack = |offset, attempt, sent| Ack { offset, attempt, sent, confirmed: Some(sent + 1) };
    History {
        deliveries: vec![given(0, 1, 10), given(0, 2, 20), given(1, 1, 40), given(2, 1, 10)],
        acks: vec![ack(0, 2, 30), ack(1, 1, 50)],
        records: [(0, Some(vec![7])), (1, Some(vec![7])), (2, None)].into(),
        dead: vec![2],
        attempts_max: 3,
        ..History::default()
    }
}

fn violations_after(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut history = sound();
    change(&mut history);
    history.violations()
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(sound().violations(), []);
}

#[test]
fn a_job_has_to_end_in_one_way() {
    assert_eq!(
        violations_after(|history| history.dead.clear()),
        [Violation::NeitherDoneNorDead(2)]
    );
    assert_eq!(violations_after(|history| history.dead.push(2)), [Violation::DeadTwice(2)]);
    assert_eq!(violations_after(|history| history.dead.push(1)), [Violation::DoneAndDead(1)]);
    assert_eq!(
        violations_after(|history| history.attempts_max = 1),
        [Violation::TooManyAttempts(0)]
    );
}

#[test]
fn no_job_is_given_after_its_acknowledgement() {
    for late in [given(1, 2, 45), given(1, 1, 52)] {
        assert_eq!(
            violations_after(|history| history.deliveries.push(late)),
            [Violation::GivenAfterAck(1)]
        );
    }
}

#[test]
fn a_job_waits_for_the_earlier_ones_of_its_key() {
    assert_eq!(
        violations_after(|history| history.deliveries[2] = given(1, 1, 25)),
        [Violation::OutOfOrder(1)]
    );
}
