//! Where a new tablet or indexlet goes.

use std::collections::BTreeMap;

use tailrace_wire::tables::{Seat, Table, Tables};
use tailrace_wire::{ClusterState, Epoch, NodeId};

use super::evict::Evictions;
use crate::roll::Census;

struct Standing {
    /// Of its node, from best to worst.
    repute: (bool, u32),
    parts: usize,
    shares_with_sequencer: bool,
}

/// The seats of the nodes that are up. It also gives out epochs.
pub(super) struct Seats {
    all: BTreeMap<Seat, Standing>,
    pub last_number: u64,
}

impl Seats {
    /// `None` if there is no seat at all.
    pub fn new(state: &ClusterState, census: &Census, evictions: &Evictions) -> Option<Self> {
        let mut all = BTreeMap::new();
        for its in census.up().filter(|its| !state.is_down(its.node)) {
            let repute = (its.roles.stewards.is_cut_off, evictions.disfavour(its.node));
            for core in 0..its.roles.stewards.cores {
                let shares_with_sequencer = core == 0 && state.view.sequencers.contains(&its.node);
                let standing = Standing { repute, parts: 0, shares_with_sequencer };
                all.insert(Seat { node: its.node, core }, standing);
            }
        }
        let Tables { last_number, .. } = state.tables;
        state
            .tables
            .parts()
            .for_each(|(seat, _)| _ = all.entry(seat).and_modify(|it| it.parts += 1));
        (!all.is_empty()).then_some(Self { all, last_number })
    }

    pub fn has_better_than_cut_off(&self) -> bool {
        self.all.values().any(|its| !its.repute.0)
    }

    pub fn take_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// A seat on `node` if it has one. The table's parts are spread first, and then all parts.
    pub fn take(&mut self, table: &Table, node: Option<NodeId>) -> (Seat, Epoch) {
        let mut siblings = BTreeMap::<Seat, usize>::new();
        table.parts().for_each(|(seat, _)| *siblings.entry(seat).or_default() += 1);
        let cost = |(seat, its): &(&Seat, &mut Standing)| {
            let crowd = (siblings.get(seat), its.parts, its.shares_with_sequencer);
            (Some(seat.node) != node, its.repute, crowd)
        };
        let (&seat, standing) = self.all.iter_mut().min_by_key(cost).expect("there is a seat");
        standing.parts += 1;
        (seat, Epoch(self.take_number()))
    }
}
