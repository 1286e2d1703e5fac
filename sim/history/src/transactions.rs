//! Checks that transactions, gets and puts are strictly serializable.
//!
//! Each operation that has taken effect is a node of a graph, whose edges say what has to come first: by time, by who has read whose
//! write, and by the order of a row's versions. A history is wrong if that has a cycle. A correct one is never blamed.

use std::collections::{BTreeMap, BTreeSet};

pub type Row = u64;
/// An index into [`History::operations`]. A written value names its operation.
pub type OperationId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// At this time.
    Done(u64),
    NotWritten,
    Unknown,
}

/// A row as a read found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub row: Row,
    pub version: u64,
    /// `None`, with version 0, before its first put.
    pub writer: Option<OperationId>,
}

/// A transaction, or a get or a put of one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub began: u64,
    pub outcome: Outcome,
    pub reads: Vec<Seen>,
    pub writes: Vec<Row>,
    /// Whether it also appends a record.
    pub has_event: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub operations: Vec<Operation>,
    /// The records that the stream had at `settled`, a time after which no transaction with one is committed.
    pub events: Vec<OperationId>,
    pub settled: u64,
    /// A gap may have undone what began before this, whatever its client was told.
    pub doubtful_until: u64,
}

impl History {
    /// Says what is wrong, if anything is.
    pub fn violation(&self) -> Option<String> {
        self.effective().and_then(|effective| self.find_cycle(&effective)).err()
    }

    /// The operations that are known to have taken effect.
    fn effective(&self) -> Result<BTreeSet<OperationId>, String> {
        let events = BTreeSet::from_iter(self.events.iter().copied());
        if events.len() < self.events.len() {
            return Err("a transaction's record is there twice".into());
        }
        let is_sure = |&id: &OperationId| {
            let Operation { began, outcome, .. } = self.operations[id];
            matches!(outcome, Outcome::Done(_)) && began >= self.doubtful_until
        };
        let (mut open, mut effective) = (
            Vec::from_iter((0..self.operations.len()).filter(is_sure).chain(events.clone())),
            BTreeSet::new(),
        );
        while let Some(id) = open.pop() {
            let own = self.operations.get(id).ok_or("a value that nobody has written")?;
            if own.outcome == Outcome::NotWritten {
                return Err(format!(
                    "operation {id} has taken effect, and its client was told that it has not"
                ));
            }
            if own.has_event && !events.contains(&id) {
                return Err(format!("operation {id} has taken effect without its record"));
            }
            if effective.insert(id) {
                open.extend(own.reads.iter().filter_map(|seen| seen.writer));
            }
        }
        Ok(effective)
    }

    /// Pairs of an operation and one that has to come after it.
    fn dependencies(
        &self,
        effective: &BTreeSet<OperationId>,
    ) -> Result<Vec<(usize, usize)>, String> {
        let mut readers = BTreeMap::<_, (_, Vec<_>)>::new();
        let mut versions = BTreeMap::new();
        for &id in effective {
            for &Seen { row, version, writer } in &self.operations[id].reads {
                let (known, all) = readers.entry((row, version)).or_insert((writer, Vec::new()));
                if *known != writer || *versions.entry((row, writer)).or_insert(version) != version
                {
                    return Err(format!(
                        "row {row} has had one write twice, or one version for two: {version}"
                    ));
                }
                all.push(id);
            }
        }
        let mut edges = Vec::new();
        for (&(row, version), (writer, all)) in &readers {
            let later = readers
                .range((row, version + 1)..(row + 1, 0))
                .next()
                .and_then(|(_, (writer, _))| *writer);
            let replacers =
                all.iter().copied().filter(|&id| self.operations[id].writes.contains(&row));
            edges.extend(
                writer.iter().flat_map(|&writer| all.iter().map(move |&reader| (writer, reader))),
            );
            edges.extend(
                later
                    .into_iter()
                    .chain(replacers)
                    .flat_map(|next| all.iter().map(move |&reader| (reader, next))),
            );
        }
        edges.retain(|(before, after)| before != after);
        Ok(edges)
    }

    fn find_cycle(&self, effective: &BTreeSet<OperationId>) -> Result<(), String> {
        let (mut edges, count) = (self.dependencies(effective)?, self.operations.len());
        let end_of = |id: OperationId| match self.operations[id].outcome {
            Outcome::Done(time) => Some((time, id)),
            _ => self.operations[id].has_event.then_some((self.settled, id)),
        };
        // Each end is one more node, so that time takes as many edges as there are operations.
        let ends =
            Vec::from_iter(BTreeSet::from_iter(effective.iter().filter_map(|&id| end_of(id))));
        edges.extend(
            (count..).zip(&ends).flat_map(|(node, &(_, id))| [(id, node), (node, node + 1)]),
        );
        for &id in effective {
            let earlier = ends.partition_point(|&(time, _)| time < self.operations[id].began);
            edges.extend(earlier.checked_sub(1).map(|last| (count + last, id)));
        }
        let mut before = vec![Vec::new(); count + ends.len() + 1];
        let mut after_count = vec![0; before.len()];
        for &(earlier, later) in &edges {
            before[later].push(earlier);
            after_count[earlier] += 1;
        }
        let mut last = Vec::from_iter((0..before.len()).filter(|&node| after_count[node] == 0));
        while let Some(node) = last.pop() {
            for &earlier in &before[node] {
                after_count[earlier] -= 1;
                last.extend((after_count[earlier] == 0).then_some(earlier));
            }
        }
        match (0..count).rfind(|&id| after_count[id] > 0) {
            None => Ok(()),
            Some(id) => {
                Err(format!("no serial order explains operation {id}, {:?}", self.operations[id]))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A read is a row and its writer, whose versions rise with their ids.
    fn done(times: (u64, u64), reads: &[(Row, Option<usize>)], writes: &[Row]) -> Operation {
        let seen = |&(row, writer): &(Row, Option<usize>)| Seen {
            row,
            version: writer.map_or(0, |id| id as u64 + 1),
            writer,
        };
        Operation {
            began: times.0,
            outcome: Outcome::Done(times.1),
            reads: reads.iter().map(seen).collect(),
            writes: writes.into(),
            has_event: false,
        }
    }

    fn is_wrong(operations: &[Operation]) -> bool {
        History { operations: operations.into(), ..History::default() }.violation().is_some()
    }

    #[test]
    fn the_usual_anomalies_are_found() {
        let both = done((1, 5), &[(0, None), (1, None)], &[0, 1]);
        let lost_update = [both.clone(), both.clone()];
        let write_skew = [0, 1].map(|row| done((1, 5), &[(0, None), (1, None)], &[row]));
        let half =
            [both.clone(), done((2, 3), &[(0, Some(0))], &[]), done((4, 9), &[(1, None)], &[])];
        let stale = [both.clone(), done((6, 7), &[(1, None)], &[])];
        let aborted = [
            Operation { outcome: Outcome::NotWritten, ..both.clone() },
            done((2, 3), &[(0, Some(0))], &[]),
        ];
        for wrong in [
            &lost_update[..],
            &write_skew,
            &half,
            &stale,
            &aborted,
            &[Operation { has_event: true, ..both }],
        ] {
            assert!(is_wrong(wrong), "{wrong:?}");
        }
    }

    #[test]
    fn what_overlaps_may_come_in_either_order() {
        let both = done((1, 5), &[(0, None), (1, None)], &[0, 1]);
        assert!(!is_wrong(&[
            both.clone(),
            done((2, 3), &[(1, None)], &[]),
            done((4, 4), &[(0, Some(0))], &[])
        ]));
        assert!(!is_wrong(&[Operation { outcome: Outcome::Unknown, ..both.clone() }, both]));
    }
}
