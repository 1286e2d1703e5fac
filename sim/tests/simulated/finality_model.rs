//! A model of the rule by which a client or a shard takes an order for final, checked in every interleaving.
//!
//! Each view's leader may put its own record at one position. An *observer* is a client that is told the outcome, or a
//! shard that is offered the record: either has the leader's record, and counts the sequencers' word. What it takes
//! for final must be what every later view has there. Messages may be lost, late or repeated, and any sequencer
//! may crash.

use std::collections::HashSet;

const VIEWS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    TooFew,
    AcrossViews,
    BeforeSync,
    /// As is right in `memory` mode.
    FollowerSpeaksForLeader,
}

/// A record is named by the view whose leader ordered it.
type Record = Option<u8>;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Sequencer {
    applied: Record,
    synced: Record,
    is_sealed: bool,
    /// It has restarted in `memory` mode.
    is_empty: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    view: u8,
    /// The leader first. Those of earlier views are sealed or gone, and have nothing left to say but `words`.
    sequencers: Vec<Sequencer>,
    is_order_sent: bool,
    /// For each view, a bit for each sequencer that has said that it has the record.
    words: [(u8, Record); VIEWS as usize],
    taken: Record,
}

struct Model {
    sequencers: usize,
    has_disk: bool,
    mistake: Mistake,
}

impl Model {
    fn successors(&self, state: &State) -> Vec<State> {
        let mut all = Vec::new();
        let mut step = |change: &dyn Fn(&mut State)| {
            all.push(state.clone());
            change(all.last_mut().unwrap());
        };
        let view = usize::from(state.view);
        for (at, own) in state.sequencers.iter().enumerate() {
            if !own.is_sealed && own.applied.is_none() && (at == 0 || state.is_order_sent) {
                step(&|next| {
                    (next.sequencers[at].applied, next.is_order_sent) = (Some(state.view), true)
                });
            }
            step(&|next| next.sequencers[at].synced = own.applied);
            let is_safe =
                !self.has_disk || own.synced.is_some() || self.mistake == Mistake::BeforeSync;
            if !own.is_sealed && own.applied.is_some() && is_safe {
                let with_leader =
                    !self.has_disk || self.mistake == Mistake::FollowerSpeaksForLeader;
                step(&|next| {
                    next.words[view] =
                        (state.words[view].0 | 1 << at | u8::from(with_leader), own.applied)
                });
            }
            step(&|next| next.sequencers[at].is_sealed = true);
            let restarted = Sequencer {
                applied: own.synced,
                synced: own.synced,
                is_sealed: true,
                is_empty: !self.has_disk,
            };
            step(&|next| next.sequencers[at] = restarted);
            // Any sealed sequencer with its state may be the source of the next view.
            if own.is_sealed && !own.is_empty && state.view + 1 < VIEWS {
                let installed =
                    Sequencer { applied: own.applied, synced: own.applied, ..Sequencer::default() };
                step(&|next| {
                    (next.view, next.sequencers, next.is_order_sent) =
                        (state.view + 1, vec![installed; self.sequencers], false)
                });
            }
        }
        let everyone = (1 << self.sequencers) - 1;
        for &(word, record) in &state.words {
            let word = match self.mistake {
                Mistake::AcrossViews => state.words.iter().fold(0, |all, other| all | other.0),
                Mistake::TooFew => word | 1 << (self.sequencers - 1),
                _ => word,
            };
            if word == everyone && state.taken.is_none() {
                step(&|next| next.taken = record);
            }
        }
        all
    }

    /// Returns how many states there are, unless one breaks the promise.
    fn check(&self) -> Option<usize> {
        let first =
            State { sequencers: vec![Sequencer::default(); self.sequencers], ..State::default() };
        let (mut seen, mut open, mut is_ever_taken) =
            (HashSet::from([first.clone()]), vec![first], false);
        while let Some(state) = open.pop() {
            let mut sources = state.sequencers.iter().filter(|own| !own.is_empty);
            if state.taken.is_some() && sources.any(|own| own.applied != state.taken) {
                return None;
            }
            is_ever_taken |= state.taken.is_some();
            open.extend(
                self.successors(&state).into_iter().filter(|next| seen.insert(next.clone())),
            );
        }
        assert!(is_ever_taken);
        Some(seen.len())
    }
}

#[test]
fn what_all_sequencers_of_one_view_have_spoken_for_is_in_every_later_view() {
    for (sequencers, has_disk) in [(2, false), (2, true), (3, false), (3, true)] {
        let states = Model { sequencers, has_disk, mistake: Mistake::None }.check();
        println!("{sequencers} sequencers, disk {has_disk}: {states:?} states");
        assert!(states > Some(1000));
    }
}

#[test]
fn each_weaker_rule_loses_a_record() {
    use Mistake::*;
    for mistake in [TooFew, AcrossViews, BeforeSync, FollowerSpeaksForLeader] {
        assert_eq!(
            Model { sequencers: 2, has_disk: true, mistake }.check(),
            Option::None,
            "{mistake:?}"
        );
    }
}
