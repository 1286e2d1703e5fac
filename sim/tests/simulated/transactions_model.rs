//! A model of one commit over two tablets, checked in every interleaving.
//!
//! The client may stop or stall at any step, a tablet may be replaced, and any message may be lost, late or repeated. A gap may
//! take any end of the log that is not yet stored. It closes the client's writer and replaces both tablets, while trims outlive it.
//! A get that is answered shows a tablet's outcome, so the promises are about those.

use std::collections::HashSet;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    AbortWithoutClose,
    ReadBeforeClose,
    ReopenWriter,
    CommitBeforeAllVotes,
    BelieveClientAfterGap,
    ReleaseBeforeStored,
    PrepareAgain,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Record {
    Intent(usize),
    Decision,
    /// With whether it commits.
    Outcome(usize, bool),
}

/// What a tablet has only in its memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Tablet {
    has_appended_intent: bool,
    has_closed_writer: bool,
    /// Whether it has found the decision.
    found: Option<bool>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    log: Vec<Record>,
    /// So many are on the shards' disks.
    stored: usize,
    has_gap: bool,
    is_writer_closed: bool,
    /// By tablet: the client has its vote, and its cursor has passed the decision.
    votes: [bool; 2],
    releases: [bool; 2],
    is_decision_sent: bool,
    /// What the client has learnt, and tells the tablets: whether it is committed.
    told: Option<bool>,
    tablets: [Tablet; 2],
}

impl State {
    fn outcomes(&self, tablet: usize) -> Vec<(usize, bool)> {
        let of = |(at, &record)| {
            if let Record::Outcome(own, commits) = record {
                (own == tablet).then_some((at, commits))
            } else {
                None
            }
        };
        self.log.iter().enumerate().filter_map(of).collect()
    }

    fn is_open(&self, tablet: usize) -> bool {
        self.log.iter().filter(|&&record| record == Record::Intent(tablet)).count()
            > self.outcomes(tablet).len()
    }

    fn is_decided(&self) -> bool {
        self.log.contains(&Record::Decision)
    }

    /// Each outcome is the decision's and comes once, a decision has all its intents, and only a gap makes a client wrong.
    fn is_sound(&self) -> bool {
        let is_sound = |tablet| {
            let outcomes = self.outcomes(tablet);
            outcomes.len() <= 1
                && outcomes.iter().all(|&(_, commits)| commits == self.is_decided())
                && (!self.is_decided() || self.log.contains(&Record::Intent(tablet)))
        };
        (0..2).all(is_sound)
            && self
                .told
                .is_none_or(|commits| commits == self.is_decided() || commits && self.has_gap)
    }
}

fn successors(state: &State, mistake: Mistake) -> Vec<State> {
    let mut all = Vec::new();
    let mut step = |is_possible: bool, change: &dyn Fn(&mut State)| {
        if is_possible {
            change(all.push_mut(state.clone()));
        }
    };
    let has_votes =
        state.votes == [true; 2] || mistake == Mistake::CommitBeforeAllVotes && state.votes[0];
    step(has_votes && state.told.is_none(), &|next| next.is_decision_sent = true);
    step(!state.is_decision_sent, &|next| next.told = Some(false));
    let may_append = !state.is_writer_closed || mistake == Mistake::ReopenWriter;
    step(state.is_decision_sent && may_append && !state.is_decided(), &|next| {
        next.log.push(Record::Decision)
    });
    // It has the acknowledgement, or has closed its own writer.
    step(state.told.is_none() && state.is_decided(), &|next| next.told = Some(true));
    step(
        state.told.is_none() && !state.is_decided() && mistake != Mistake::ReopenWriter,
        &|next| (next.is_writer_closed, next.told) = (true, Some(false)),
    );
    step(state.stored < state.log.len(), &|next| next.stored += 1);
    step(!state.has_gap, &|next| {
        next.log.truncate(state.stored);
        (next.has_gap, next.is_writer_closed, next.tablets) = (true, true, Default::default());
    });
    for (at, own) in state.tablets.into_iter().enumerate() {
        let (is_prepared, is_open) = (state.log.contains(&Record::Intent(at)), state.is_open(at));
        // After a gap a client's retry is never applied.
        let is_new = !(is_prepared || state.has_gap && state.votes[at])
            || mistake == Mistake::PrepareAgain && !is_open;
        step(is_new, &|next| {
            next.log.push(Record::Intent(at));
            next.tablets[at].has_appended_intent = true;
        });
        step(is_prepared, &|next| next.votes[at] = true);
        step(true, &|next| next.tablets[at] = Tablet::default());
        step(is_open, &|next| {
            (next.is_writer_closed, next.tablets[at].has_closed_writer) = (true, true)
        });
        let is_there = state.is_decided() && state.releases != [true; 2];
        let may_read = own.has_closed_writer
            || matches!(mistake, Mistake::AbortWithoutClose | Mistake::ReadBeforeClose);
        step(is_open && (may_read || is_there), &|next| next.tablets[at].found = Some(is_there));
        let found = own.found.filter(|&commits| {
            commits || own.has_closed_writer || mistake == Mistake::AbortWithoutClose
        });
        let told = state.told.filter(|&commits| {
            !commits || own.has_appended_intent || mistake == Mistake::BelieveClientAfterGap
        });
        for commits in found.into_iter().chain(told) {
            step(is_open, &|next| next.log.push(Record::Outcome(at, commits)));
        }
        let is_safe = |&(place, _): &(usize, bool)| {
            place < state.stored || mistake == Mistake::ReleaseBeforeStored
        };
        step(state.is_decided() && state.outcomes(at).iter().any(is_safe), &|next| {
            next.releases[at] = true
        });
    }
    all
}

/// Returns how many states there are, unless one breaks a promise.
fn check(mistake: Mistake) -> Option<usize> {
    let (mut seen, mut open) = (HashSet::from([State::default()]), vec![State::default()]);
    while let Some(state) = open.pop() {
        state.is_sound().then_some(())?;
        open.extend(
            successors(&state, mistake).into_iter().filter(|next| seen.insert(next.clone())),
        );
    }
    for commits in [false, true] {
        assert!(
            seen.iter()
                .any(|state| (0..2).all(|at| state.log.contains(&Record::Outcome(at, commits))))
        );
    }
    Some(seen.len())
}

#[test]
fn every_tablet_comes_to_the_outcome_that_the_log_has_decided() {
    let states = check(Mistake::None);
    println!("{states:?} states");
    assert!(states > Some(1000));
}

#[test]
fn each_weaker_rule_breaks_a_transaction() {
    use Mistake::*;
    for mistake in [
        AbortWithoutClose,
        ReadBeforeClose,
        ReopenWriter,
        CommitBeforeAllVotes,
        BelieveClientAfterGap,
        ReleaseBeforeStored,
        PrepareAgain,
    ] {
        assert_eq!(check(mistake), Option::None, "{mistake:?}");
    }
}
