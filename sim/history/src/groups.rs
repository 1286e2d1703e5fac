//! What the workers of one group have seen, and the promises that it has to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// A job that a program has got, at some moment from `asked` to `got`.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub offset: u64,
    pub attempt: u32,
    pub asked: u64,
    pub got: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub offset: u64,
    pub attempt: u32,
    pub sent: u64,
    pub confirmed: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub deliveries: Vec<Delivery>,
    pub acks: Vec<Ack>,
    /// The stream, once the group has finished: each offset with its key, if the group keeps that key's order.
    pub records: BTreeMap<u64, Option<Vec<u8>>>,
    /// The offsets that the dead letters name.
    pub dead: Vec<u64>,
    pub attempts_max: u32,
    /// A gap takes acknowledgements with it.
    pub has_gap: bool,
    /// A lease then ends before its worker expects.
    pub have_clocks_jumped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    NeitherDoneNorDead(u64),
    DeadTwice(u64),
    DoneAndDead(u64),
    GivenAfterAck(u64),
    TooManyAttempts(u64),
    /// It was given while an earlier record of its key was open.
    OutOfOrder(u64),
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (offset, fault) = match self {
            Self::NeitherDoneNorDead(offset) => (offset, "is neither done nor dead"),
            Self::DeadTwice(offset) => (offset, "has two dead letters"),
            Self::DoneAndDead(offset) => (offset, "is both done and dead"),
            Self::GivenAfterAck(offset) => {
                (offset, "was given out after its acknowledgement was confirmed")
            }
            Self::TooManyAttempts(offset) => (offset, "has had too many attempts"),
            Self::OutOfOrder(offset) => {
                (offset, "was given out before an earlier one of its key had ended")
            }
        };
        write!(formatter, "the job at offset {offset} {fault}")
    }
}

impl History {
    pub fn violations(&self) -> Vec<Violation> {
        let mut found = self.every_job_ends();
        if !self.has_gap {
            found.extend(self.an_acknowledgement_is_final());
        }
        if !self.has_gap && !self.have_clocks_jumped {
            found.extend(self.keys_keep_their_order());
        }
        found
    }

    fn every_job_ends(&self) -> Vec<Violation> {
        let mut ended = BTreeSet::new();
        let twice = self.dead.iter().filter(|&&offset| !ended.insert(offset));
        let mut found = Vec::from_iter(twice.map(|&offset| Violation::DeadTwice(offset)));
        ended.extend(self.acks.iter().map(|ack| ack.offset));
        let open = self.records.keys().filter(|offset| !ended.contains(offset));
        found.extend(open.map(|&offset| Violation::NeitherDoneNorDead(offset)));
        let excess = self.deliveries.iter().filter(|delivery| delivery.attempt > self.attempts_max);
        found.extend(excess.map(|delivery| Violation::TooManyAttempts(delivery.offset)));
        found
    }

    fn an_acknowledgement_is_final(&self) -> Vec<Violation> {
        let confirmed =
            self.acks.iter().filter_map(|ack| Some((ack.offset, (ack.attempt, ack.confirmed?))));
        let mut first = BTreeMap::new();
        for (offset, ack) in confirmed {
            first.entry(offset).and_modify(|other| *other = ack.min(*other)).or_insert(ack);
        }
        let again = self.deliveries.iter().filter(|delivery| {
            first.get(&delivery.offset).is_some_and(|&(attempt, confirmed)| {
                delivery.attempt > attempt || delivery.asked > confirmed && !self.have_clocks_jumped
            })
        });
        let both = self.dead.iter().filter(|offset| first.contains_key(offset));
        (again.map(|delivery| Violation::GivenAfterAck(delivery.offset)))
            .chain(both.map(|&offset| Violation::DoneAndDead(offset)))
            .collect()
    }

    fn keys_keep_their_order(&self) -> Vec<Violation> {
        // When each record was first given, and until when at least it was open.
        let (mut began, mut open_until) = (BTreeMap::new(), BTreeMap::new());
        let dead = BTreeSet::from_iter(&self.dead);
        for ack in self.acks.iter().filter(|ack| !dead.contains(&ack.offset)) {
            open_until
                .entry(ack.offset)
                .and_modify(|time| *time = ack.sent.min(*time))
                .or_insert(ack.sent);
        }
        for &Delivery { offset, asked, got, .. } in &self.deliveries {
            began.entry(offset).and_modify(|time| *time = got.min(*time)).or_insert(got);
            open_until.entry(offset).and_modify(|time| *time = asked.max(*time)).or_insert(asked);
        }
        let (mut found, mut busy_until) = (Vec::new(), BTreeMap::new());
        for (offset, key) in &self.records {
            let Some(key) = key else { continue };
            let busy = busy_until.entry(key).or_insert(0);
            if began.get(offset).is_some_and(|&began| began < *busy) {
                found.push(Violation::OutOfOrder(*offset));
            }
            *busy = open_until.get(offset).map_or(*busy, |&time| time.max(*busy));
        }
        found
    }
}
