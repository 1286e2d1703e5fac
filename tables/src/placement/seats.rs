//! Where a new tablet or indexlet goes.

use std::collections::BTreeMap;

use tailrace_control_machines::{Rank, Round};
use tailrace_tables_session::{Table, Tables};
use tailrace_wire::{ClusterState, Epoch, NodeId, Seat};

struct Load {
    rank: Rank,
    parts: usize,
    shares_with_sequencer: bool,
}

/// The seats of the nodes that are up. It also gives out epochs.
pub(super) struct Seats {
    all: BTreeMap<Seat, Load>,
    pub last_number: u64,
}

impl Seats {
    pub fn new(round: &Round, next: &ClusterState) -> Self {
        let (mut all, tables) = (BTreeMap::new(), Tables::of(next));
        for (node, candidate) in round.candidates() {
            for core in 0..candidate.cores {
                let shares_with_sequencer = core == 0 && next.view.sequencers.contains(&node);
                let load = Load { rank: candidate.rank, parts: 0, shares_with_sequencer };
                all.insert(Seat { node, core }, load);
            }
        }
        tables.parts().for_each(|(seat, _)| _ = all.entry(seat).and_modify(|load| load.parts += 1));
        Self { all, last_number: tables.last_number }
    }

    pub fn take_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// A seat on `node` if it has one. The table's parts are spread first, and then all parts.
    pub fn take(&mut self, table: &Table, node: Option<NodeId>) -> (Seat, Epoch) {
        let mut siblings = BTreeMap::<Seat, usize>::new();
        table.parts().for_each(|(seat, _)| *siblings.entry(seat).or_default() += 1);
        let cost = |(seat, its): &(&Seat, &mut Load)| {
            let crowd = (siblings.get(seat), its.parts, its.shares_with_sequencer);
            (Some(seat.node) != node, its.rank, crowd)
        };
        let (&seat, load) = self.all.iter_mut().min_by_key(cost).expect("there is a seat");
        load.parts += 1;
        (seat, Epoch(self.take_number()))
    }
}
