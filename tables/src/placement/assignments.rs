//! Where a new tablet or indexlet goes.

use std::collections::BTreeMap;

use tailrace_control_machines::{Rank, Round};
use tailrace_tables_session::{Table, Tables};
use tailrace_wire::{Assignment, ClusterState, Epoch, NodeId};

struct Load {
    rank: Rank,
    partitions: usize,
    shares_with_sequencer: bool,
}

/// The cores of the nodes that are up, with their loads. It also gives out epochs.
pub(super) struct Assignments {
    all: BTreeMap<Assignment, Load>,
    pub last_number: u64,
}

impl Assignments {
    pub fn new(round: &Round, next: &ClusterState) -> Self {
        let (mut all, tables) = (BTreeMap::new(), Tables::of(next));
        for (node, candidate) in round.candidates() {
            for core in 0..candidate.cores {
                let shares_with_sequencer = core == 0 && next.view.sequencers.contains(&node);
                let load = Load { rank: candidate.rank, partitions: 0, shares_with_sequencer };
                all.insert(Assignment { node, core }, load);
            }
        }
        tables.partitions().for_each(|(assignment, _)| {
            _ = all.entry(assignment).and_modify(|load| load.partitions += 1)
        });
        Self { all, last_number: tables.last_number }
    }

    pub fn take_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Picks a core, on `node` if that is up. The table's partitions are spread first, and then all
    /// partitions.
    pub fn take(&mut self, table: &Table, node: Option<NodeId>) -> (Assignment, Epoch) {
        let mut siblings = BTreeMap::<Assignment, usize>::new();
        table
            .partitions()
            .for_each(|(assignment, _)| *siblings.entry(assignment).or_default() += 1);
        let cost = |(assignment, load): &(&Assignment, &mut Load)| {
            let crowd = (siblings.get(assignment), load.partitions, load.shares_with_sequencer);
            (Some(assignment.node) != node, load.rank, crowd)
        };
        let (&assignment, load) = self.all.iter_mut().min_by_key(cost).expect("some node is up");
        load.partitions += 1;
        (assignment, Epoch(self.take_number()))
    }
}
