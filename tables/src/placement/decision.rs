//! One edit of the tables: the steps that replace a tablet or an indexlet, or make one.

use std::sync::Arc;

use tailrace_control_machines::Round;
use tailrace_tables_session::key::KeyRange;
use tailrace_tables_session::{
    Demise, Index, IndexId, Indexlet, Stage, Table, TableId, Tables, Tablet, Wish,
};
use tailrace_wire::limits::KIB;
use tailrace_wire::{ClusterState, Epoch, NodeId, Seat, StateVersion};
use tracing::debug;

use super::seats::Seats;
use super::shares::Share;
use crate::finding::Finding;

const REASON_BYTES_MAX: usize = KIB;

pub(super) struct Decision<'a, 'r> {
    round: &'a mut Round<'r>,
    findings: Vec<&'r Finding>,
    seats: Seats,
    /// Of the state that is to come.
    version: StateVersion,
}

impl<'r> Decision<'_, 'r> {
    /// Lets `decide` change the tables of `next`.
    pub fn edit(
        round: &mut Round<'r>,
        next: &mut ClusterState,
        decide: impl FnOnce(&mut Decision<'_, 'r>, &mut Tables, &ClusterState),
    ) {
        let findings = round.findings().filter_map(|finding| finding.parse()).collect();
        let (seats, mut tables) = (Seats::new(round, next), Tables::of(next).clone());
        let mut decision = Decision { round, findings, seats, version: next.version };
        decide(&mut decision, &mut tables, next);
        tables.last_number = decision.seats.last_number;
        next.sections.set(&tables);
    }

    /// Replaces every part that has to go, and takes note of what the stewards have found.
    pub fn tend(&mut self, tables: &mut Tables) {
        for table in &mut tables.all {
            let mut tended = Table::clone(table);
            self.tend_table(&mut tended);
            if tended != **table {
                *table = Arc::new(tended);
            }
        }
    }

    /// Seats every part of a backup anew, as if all nodes had failed.
    pub fn restore(&mut self, tables: &mut Tables, backup: &Tables) {
        (tables.all, self.seats.last_number) = (backup.all.clone(), backup.last_number);
        for table in tables.all.iter_mut().map(Arc::make_mut) {
            let mut indexes = std::mem::take(&mut table.indexes);
            for old in std::mem::take(&mut table.tablets) {
                let ((seat, epoch), generation) =
                    (self.seats.take(table, None), old.generation.wrapping_add(1));
                table.tablets.push(Tablet { seat, epoch, generation, doubt: None, ..old });
            }
            for index in &mut indexes {
                index.indexlets.retain(|indexlet| !indexlet.is_leaving());
                for indexlet in &mut index.indexlets {
                    (indexlet.seat, indexlet.epoch) = self.seats.take(table, None);
                    (indexlet.stage, indexlet.backup) = (Stage::Building, indexlet.epoch);
                }
            }
            table.indexes = indexes;
        }
    }

    fn must_go(&mut self, seat: Seat, epoch: Epoch) -> bool {
        let reason = self.findings.iter().find_map(|finding| match finding {
            Finding::Broken(its, reason) if *its == epoch => Some(reason),
            _ => None,
        });
        if let Some(reason) = reason {
            debug!(name: "PartBroken", %epoch, reason, "a part is broken");
            self.round
                .notes
                .push(format!("a part of a table on node {} has failed: {reason}", seat.node));
        }
        reason.is_some() || self.round.has_gap || self.round.is_lost(seat.node)
    }

    fn tend_table(&mut self, table: &mut Table) {
        for number in 0..table.tablets.len() {
            let Tablet { seat, epoch, stream, doubt, .. } = table.tablets[number];
            if self.must_go(seat, epoch) || self.round.is_relieved(seat.node) {
                debug!(name: "TabletReseated", table = %table.id, number, "replacing a tablet");
                self.reseat(table, number, self.keeper(seat));
            } else if stream.is_none() {
                table.tablets[number].stream =
                    self.findings.iter().find_map(|finding| match finding {
                        &&Finding::Stream(its, stream) if its == epoch => Some(stream),
                        _ => None,
                    });
            } else if doubt.is_some_and(|since| since <= self.round.settled) {
                if !self.round.are_all_up() {
                    debug!(name: "LeaseWaitedOut", "the leases from before a tablet's move have ended");
                }
                table.tablets[number].doubt = None;
            }
        }
        (0..table.indexes.len()).for_each(|at| self.tend_index(table, at));
        table
            .indexes
            .retain(|its| its.demise != Some(Demise::Dropped) || !its.indexlets.is_empty());
    }

    fn reseat(&mut self, table: &mut Table, number: usize, node: Option<NodeId>) {
        let ((seat, epoch), old) = (self.seats.take(table, node), table.tablets[number]);
        let (generation, doubt) = (old.generation.wrapping_add(1), Some(self.version));
        table.tablets[number] = Tablet { seat, epoch, generation, doubt, ..old };
        let (name, node) = (&table.spec.name, seat.node);
        self.round.notes.push(format!("node {node} loads tablet {number} of the table {name:?}"));
    }

    /// Gives a node one more part.
    pub fn share(&mut self, tables: &mut Tables, next: &ClusterState, node: NodeId, share: Share) {
        match share {
            Share::Tablet(id, number) => self.reseat(edit(tables, id), number, Some(node)),
            Share::Indexlet(id, index, from) => {
                self.meet(Wish::Move(id, index, from, node), tables, next)
            }
            Share::Rebuild(id, index, epoch) => {
                let (table, at) = edit_index(tables, id, index);
                let mut indexlets = table.indexes[at].indexlets.iter_mut();
                let old = indexlets.find(|its| its.epoch == epoch).expect("it was just located");
                self.dismiss(old);
                let range = old.range.clone();
                self.add_indexlet(table, at, range, Some(node));
            }
        }
    }

    /// A node that has only restarted keeps its share.
    fn keeper(&self, Seat { node, .. }: Seat) -> Option<NodeId> {
        let may_keep = self.round.version_of(node).is_some() && !self.round.is_relieved(node);
        (may_keep && (self.round.has_gap || self.round.has_restarted(node))).then_some(node)
    }

    fn tend_index(&mut self, table: &mut Table, at: usize) {
        let index = &mut table.indexes[at];
        let misfit = self.findings.iter().find_map(|finding| match finding {
            Finding::Misfit(its, id, why) if (*its, *id) == (table.id, index.id) => Some(why),
            _ => None,
        });
        if let Some(why) = misfit.filter(|_| index.demise.is_none()) {
            let why = &why[..why.floor_char_boundary(REASON_BYTES_MAX)];
            self.round
                .notes
                .push(format!("the index {:?} cannot be built: {why}", index.spec.name));
            self.end_index(index, Demise::Failed(why.into()));
        }
        let mut fallen = Vec::new();
        for indexlet in &mut index.indexlets {
            if !indexlet.is_leaving() && self.must_go(indexlet.seat, indexlet.epoch) {
                fallen.push(indexlet.clone());
                self.dismiss(indexlet);
            } else if indexlet.stage == Stage::Building
                && self.findings.contains(&&Finding::Built(indexlet.epoch))
            {
                indexlet.stage = Stage::Serving;
            }
        }
        // The newest first, since those may make a successor to an older one needless.
        for old in fallen.into_iter().rev() {
            let index = &table.indexes[at];
            if !index.covers(&old.range, |its| !its.is_leaving() && its.epoch > old.epoch) {
                let is_whole = old.stage == Stage::Serving || old.backup != old.epoch;
                let restores = index.spec.is_backed_up && is_whole && !self.round.has_gap;
                match restores {
                    true => {
                        debug!(name: "IndexletRestored", "restoring an indexlet from its stream")
                    }
                    false => {
                        debug!(name: "IndexletRebuilt", "rebuilding an indexlet from the rows")
                    }
                }
                let new = self.add_indexlet(table, at, old.range, self.keeper(old.seat));
                new.backup = if restores { old.backup } else { new.epoch };
            }
        }
        // One that is drained serves until its successor does.
        for old in table.indexes[at].indexlets.clone() {
            let is_heir = |its: &Indexlet| !its.is_leaving() && its.epoch > old.epoch;
            if !old.is_leaving()
                && self.round.is_relieved(old.seat.node)
                && !table.indexes[at].covers(&old.range, is_heir)
            {
                self.add_indexlet(table, at, old.range, None);
            }
        }
        self.retire_indexlets(&mut table.indexes[at]);
    }

    fn retire_indexlets(&mut self, index: &mut Index) {
        for at in 0..index.indexlets.len() {
            let old = &index.indexlets[at];
            let is_heir = |its: &Indexlet| its.stage == Stage::Serving && its.epoch > old.epoch;
            if !old.is_leaving() && index.covers(&old.range, is_heir) {
                debug!(name: "IndexletHandedOver", "an indexlet's successors serve");
                self.dismiss(&mut index.indexlets[at]);
            }
        }
        index.indexlets.retain(|its| {
            let heard = self.round.version_of(its.seat.node);
            let settled = heard.into_iter().fold(self.round.settled, Ord::max);
            !matches!(its.stage, Stage::Leaving(since) if since <= settled)
        });
    }

    /// One that has never served has no lease to wait for.
    fn dismiss(&self, indexlet: &mut Indexlet) {
        match indexlet.stage {
            Stage::Building => indexlet.stage = Stage::Leaving(StateVersion(0)),
            Stage::Serving => indexlet.stage = Stage::Leaving(self.version),
            Stage::Leaving(_) => {}
        }
    }

    fn end_index(&self, index: &mut Index, demise: Demise) {
        index.demise = Some(demise);
        index.indexlets.iter_mut().for_each(|indexlet| self.dismiss(indexlet));
    }

    fn add_indexlet<'a>(
        &mut self,
        table: &'a mut Table,
        at: usize,
        range: KeyRange,
        node: Option<NodeId>,
    ) -> &'a mut Indexlet {
        let (seat, epoch) = self.seats.take(table, node);
        let index = &mut table.indexes[at];
        let (node, name, of) = (seat.node, &index.spec.name, &table.spec.name);
        self.round
            .notes
            .push(format!("node {node} builds an indexlet of {name:?}, on the table {of:?}"));
        index.indexlets.push_mut(Indexlet {
            seat,
            epoch,
            range,
            stage: Stage::Building,
            backup: epoch,
        })
    }

    /// The wish must be open.
    pub fn meet(&mut self, wish: Wish, tables: &mut Tables, next: &ClusterState) {
        match wish {
            Wish::CreateTable(spec) => {
                let (id, count) = (TableId(self.seats.take_number()), spec.tablets_in(next));
                let (tablets, indexes, last_index) = Default::default();
                let mut table = Table { id, spec, tablets, indexes, last_index };
                for _ in 0..count {
                    let (seat, epoch) = self.seats.take(&table, None);
                    table.tablets.push(Tablet {
                        seat,
                        epoch,
                        generation: 1,
                        stream: None,
                        doubt: None,
                    });
                }
                tables.all.push(Arc::new(table));
            }
            Wish::DropTable(id) => tables.all.retain(|table| table.id != id),
            Wish::CreateIndex(id, spec) => {
                let (table, is_local) = (edit(tables, id), spec.is_local);
                let (id, at) = (table.last_index.next(), table.indexes.len());
                table.indexes.push(Index { id, spec, demise: None, indexlets: Vec::new() });
                table.last_index = id;
                if !is_local {
                    self.add_indexlet(table, at, KeyRange::default(), None);
                }
            }
            Wish::DropIndex(id, index) => {
                let (table, at) = edit_index(tables, id, index);
                self.end_index(&mut table.indexes[at], Demise::Dropped);
            }
            Wish::Split(id, index, ref key) | Wish::Move(id, index, ref key, _) => {
                let (table, at) = edit_index(tables, id, index);
                let old = table.indexes[at].indexlet_at(key).expect("the wish is open").clone();
                if let Wish::Move(.., node) = wish {
                    self.add_indexlet(table, at, old.range, Some(node));
                } else {
                    let lower = KeyRange { until: key.clone(), ..old.range.clone() };
                    self.add_indexlet(table, at, lower, Some(old.seat.node));
                    self.add_indexlet(table, at, KeyRange { from: key.clone(), ..old.range }, None);
                }
            }
        }
    }
}

fn edit(tables: &mut Tables, id: TableId) -> &mut Table {
    Arc::make_mut(tables.all.iter_mut().find(|table| table.id == id).expect("the wish is open"))
}

fn edit_index(tables: &mut Tables, id: TableId, index: IndexId) -> (&mut Table, usize) {
    let table = edit(tables, id);
    let at = table.indexes.iter().position(|its| its.id == index).expect("the wish is open");
    (table, at)
}
