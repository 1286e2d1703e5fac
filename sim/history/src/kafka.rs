//! What Kafka's producers and the consumers of one group have been told, and the promises that the brokers have to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub type Partition = i32;

/// No two records have the same. A producer numbers its records in the order that it sends them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub producer: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub partition: Partition,
    pub offset: u64,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub partition: Partition,
    pub from: u64,
    pub records: Vec<(u64, Value)>,
}

/// A member has been given a partition.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub partition: Partition,
    pub generation: i32,
    pub got: u64,
}

/// One that was confirmed.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub partition: Partition,
    pub generation: i32,
    pub offset: u64,
    pub sent: u64,
    pub confirmed: u64,
}

/// A member has asked for the committed offset.
#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    pub partition: Partition,
    pub offset: u64,
    pub asked: u64,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub acks: Vec<Ack>,
    pub fetches: Vec<Fetch>,
    pub grants: Vec<Grant>,
    pub commits: Vec<Commit>,
    pub lookups: Vec<Lookup>,
    /// What the log has in the end.
    pub records: BTreeMap<(Partition, u64), Value>,
    /// A gap takes records and commits with it.
    pub has_gap: bool,
}

/// Each names a partition and an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    AckWithoutRecord(Partition, u64),
    Doubled(Partition, u64),
    Reordered(Partition, u64),
    WrongFetch(Partition, u64),
    CommitWentBack(Partition, u64),
    FormerOwnerCommitted(Partition, u64),
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (partition, offset, fault) = match self {
            Self::AckWithoutRecord(partition, offset) => {
                (partition, offset, "was acknowledged for a record that it does not hold")
            }
            Self::Doubled(partition, offset) => {
                (partition, offset, "holds a record for the second time")
            }
            Self::Reordered(partition, offset) => {
                (partition, offset, "holds a record that a later one has overtaken")
            }
            Self::WrongFetch(partition, offset) => {
                (partition, offset, "began a fetch that skipped or changed a record")
            }
            Self::CommitWentBack(partition, offset) => {
                (partition, offset, "was committed, and then a lower one was told")
            }
            Self::FormerOwnerCommitted(partition, offset) => {
                (partition, offset, "was committed though a later generation had the partition")
            }
        };
        write!(formatter, "offset {offset} of partition {partition} {fault}")
    }
}

impl History {
    pub fn violations(&self) -> Vec<Violation> {
        if self.has_gap {
            return self.fetches_never_change_a_record();
        }
        let checkers = [
            Self::acks_hold_their_records,
            Self::records_are_once_and_in_order,
            Self::fetches_never_skip,
            Self::fetches_never_change_a_record,
            Self::commits_never_go_back,
            Self::only_the_owner_commits,
        ];
        checkers.iter().flat_map(|checker| checker(self)).collect()
    }

    fn acks_hold_their_records(&self) -> Vec<Violation> {
        let wrong = self
            .acks
            .iter()
            .filter(|ack| self.records.get(&(ack.partition, ack.offset)) != Some(&ack.value));
        wrong.map(|ack| Violation::AckWithoutRecord(ack.partition, ack.offset)).collect()
    }

    fn records_are_once_and_in_order(&self) -> Vec<Violation> {
        let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
        let check = |(&(partition, offset), &value): (&(Partition, u64), &Value)| {
            let is_overtaken =
                last.insert((partition, value.producer), value.number) > Some(value.number);
            match seen.insert(value) {
                false => Some(Violation::Doubled(partition, offset)),
                true => is_overtaken.then_some(Violation::Reordered(partition, offset)),
            }
        };
        self.records.iter().filter_map(check).collect()
    }

    fn wrong_fetches(&self, is_right: impl Fn(&Fetch) -> bool) -> Vec<Violation> {
        let wrong = self.fetches.iter().filter(|fetch| !is_right(fetch));
        wrong.map(|fetch| Violation::WrongFetch(fetch.partition, fetch.from)).collect()
    }

    fn fetches_never_skip(&self) -> Vec<Violation> {
        self.wrong_fetches(|fetch| {
            let is_there = |offset| self.records.contains_key(&(fetch.partition, offset));
            (fetch.from..)
                .zip(&fetch.records)
                .all(|(wanted, &(offset, _))| offset == wanted && is_there(offset))
        })
    }

    fn fetches_never_change_a_record(&self) -> Vec<Violation> {
        self.wrong_fetches(|fetch| {
            let is_same = |(offset, value): &(u64, Value)| {
                self.records.get(&(fetch.partition, *offset)).is_none_or(|own| own == value)
            };
            fetch.records.iter().all(is_same)
        })
    }

    /// Members start from the committed offset, so none commits a lower one.
    fn commits_never_go_back(&self) -> Vec<Violation> {
        let is_undone = |commit: &&Commit| {
            let mut later = self
                .lookups
                .iter()
                .filter(|own| own.partition == commit.partition && own.asked > commit.confirmed);
            later.any(|lookup| lookup.offset < commit.offset)
        };
        self.commits
            .iter()
            .filter(is_undone)
            .map(|own| Violation::CommitWentBack(own.partition, own.offset))
            .collect()
    }

    fn only_the_owner_commits(&self) -> Vec<Violation> {
        let is_too_late = |commit: &&Commit| {
            let mut earlier = self
                .grants
                .iter()
                .filter(|own| own.partition == commit.partition && own.got < commit.sent);
            earlier.any(|grant| grant.generation > commit.generation)
        };
        self.commits
            .iter()
            .filter(is_too_late)
            .map(|own| Violation::FormerOwnerCommitted(own.partition, own.offset))
            .collect()
    }
}
