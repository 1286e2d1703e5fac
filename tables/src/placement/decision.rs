//! One edit of the tables: the steps that replace a tablet or an indexlet, or make one.

use std::sync::Arc;

use tailrace_control_machines::Round;
use tailrace_tables_session::key::KeyRange;
use tailrace_tables_session::{
    Ending, Index, IndexId, Indexlet, Stage, Table, TableId, TableRequest, Tables, Tablet,
};
use tailrace_wire::limits::KIB;
use tailrace_wire::{Assignment, ClusterState, Epoch, NodeId, StateVersion};
use tracing::debug;

use super::assignments::Assignments;
use super::shares::Share;
use crate::finding::Finding;

const REASON_BYTES_MAX: usize = KIB;

pub(super) struct Decision<'a, 'r> {
    round: &'a mut Round<'r>,
    findings: Vec<&'r Finding>,
    assignments: Assignments,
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
        let (assignments, mut tables) = (Assignments::new(round, next), Tables::of(next).clone());
        let mut decision = Decision { round, findings, assignments, version: next.version };
        decide(&mut decision, &mut tables, next);
        tables.last_number = decision.assignments.last_number;
        next.sections.set(&tables);
    }

    /// Replaces every partition that has to go, and takes note of what the table hosts have found.
    pub fn tend(&mut self, tables: &mut Tables) {
        for table in &mut tables.all {
            let mut tended = Table::clone(table);
            self.tend_table(&mut tended);
            if tended != **table {
                *table = Arc::new(tended);
            }
        }
    }

    /// Assigns every partition of a backup anew, as if all nodes had failed.
    pub fn restore(&mut self, tables: &mut Tables, backup: &Tables) {
        (tables.all, self.assignments.last_number) = (backup.all.clone(), backup.last_number);
        tables.restored = (!backup.all.is_empty()).then_some(Epoch(backup.last_number));
        for table in tables.all.iter_mut().map(Arc::make_mut) {
            let mut indexes = std::mem::take(&mut table.indexes);
            for old in std::mem::take(&mut table.tablets) {
                let ((assignment, epoch), generation) =
                    (self.assignments.take(table, None), old.generation.wrapping_add(1));
                table.tablets.push(Tablet { assignment, epoch, generation, doubt: None, ..old });
            }
            for index in &mut indexes {
                index.indexlets.retain(|indexlet| !indexlet.is_leaving());
                for indexlet in &mut index.indexlets {
                    (indexlet.assignment, indexlet.epoch) = self.assignments.take(table, None);
                    (indexlet.stage, indexlet.backup) = (Stage::Building, indexlet.epoch);
                }
            }
            table.indexes = indexes;
        }
    }

    fn must_go(&mut self, assignment: Assignment, epoch: Epoch) -> bool {
        let reason = self.findings.iter().find_map(|finding| match finding {
            Finding::Broken(broken, reason) if *broken == epoch => Some(reason),
            _ => None,
        });
        if let Some(reason) = reason {
            debug!(name: "PartBroken", %epoch, reason, "a partition is broken");
            self.round.notes.push(format!(
                "a part of a table on node {} has failed: {reason}",
                assignment.node
            ));
        }
        reason.is_some() || self.round.has_gap || self.round.is_lost(assignment.node)
    }

    fn tend_table(&mut self, table: &mut Table) {
        for number in 0..table.tablets.len() {
            let Tablet { assignment, epoch, stream, doubt, .. } = table.tablets[number];
            if self.must_go(assignment, epoch) || self.round.is_relieved(assignment.node) {
                debug!(name: "TabletReseated", table = %table.id, number, "replacing a tablet");
                self.replace_tablet(table, number, self.keeper(assignment));
            } else if stream.is_none() {
                table.tablets[number].stream =
                    self.findings.iter().find_map(|finding| match finding {
                        &&Finding::Stream(other, stream) if other == epoch => Some(stream),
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
            .retain(|index| index.ending != Some(Ending::Dropped) || !index.indexlets.is_empty());
    }

    fn replace_tablet(&mut self, table: &mut Table, number: usize, node: Option<NodeId>) {
        let ((assignment, epoch), old) =
            (self.assignments.take(table, node), table.tablets[number]);
        let (generation, doubt) = (old.generation.wrapping_add(1), Some(self.version));
        table.tablets[number] = Tablet { assignment, epoch, generation, doubt, ..old };
        let (name, node) = (&table.spec.name, assignment.node);
        self.round.notes.push(format!("node {node} loads tablet {number} of the table {name:?}"));
    }

    /// Gives a node one more partition.
    pub fn share(&mut self, tables: &mut Tables, next: &ClusterState, node: NodeId, share: Share) {
        match share {
            Share::Tablet(id, number) => self.replace_tablet(edit(tables, id), number, Some(node)),
            Share::Indexlet(id, index, from) => {
                self.meet(TableRequest::Move(id, index, from, node), tables, next)
            }
            Share::Rebuild(id, index, epoch) => {
                let (table, at) = edit_index(tables, id, index);
                let mut indexlets = table.indexes[at].indexlets.iter_mut();
                let old = indexlets
                    .find(|indexlet| indexlet.epoch == epoch)
                    .expect("it was just located");
                self.dismiss(old);
                let range = old.range.clone();
                self.add_indexlet(table, at, range, Some(node));
            }
        }
    }

    /// A node that has only restarted keeps its share.
    fn keeper(&self, Assignment { node, .. }: Assignment) -> Option<NodeId> {
        let may_keep = self.round.version_of(node).is_some() && !self.round.is_relieved(node);
        (may_keep && (self.round.has_gap || self.round.has_restarted(node))).then_some(node)
    }

    fn tend_index(&mut self, table: &mut Table, at: usize) {
        let index = &mut table.indexes[at];
        let misfit = self.findings.iter().find_map(|finding| match finding {
            Finding::Misfit(other, id, why) if (*other, *id) == (table.id, index.id) => Some(why),
            _ => None,
        });
        if let Some(why) = misfit.filter(|_| index.ending.is_none()) {
            let why = &why[..why.floor_char_boundary(REASON_BYTES_MAX)];
            self.round
                .notes
                .push(format!("the index {:?} cannot be built: {why}", index.spec.name));
            self.end_index(index, Ending::Failed(why.into()));
        }
        let mut fallen = Vec::new();
        for indexlet in &mut index.indexlets {
            if !indexlet.is_leaving() && self.must_go(indexlet.assignment, indexlet.epoch) {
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
            if !index
                .covers(&old.range, |indexlet| !indexlet.is_leaving() && indexlet.epoch > old.epoch)
            {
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
                let new = self.add_indexlet(table, at, old.range, self.keeper(old.assignment));
                new.backup = if restores { old.backup } else { new.epoch };
            }
        }
        // One that is drained serves until its successor does.
        for old in table.indexes[at].indexlets.clone() {
            let is_heir =
                |indexlet: &Indexlet| !indexlet.is_leaving() && indexlet.epoch > old.epoch;
            if !old.is_leaving()
                && self.round.is_relieved(old.assignment.node)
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
            let is_heir = |indexlet: &Indexlet| {
                indexlet.stage == Stage::Serving && indexlet.epoch > old.epoch
            };
            if !old.is_leaving() && index.covers(&old.range, is_heir) {
                debug!(name: "IndexletHandedOver", "an indexlet's successors serve");
                self.dismiss(&mut index.indexlets[at]);
            }
        }
        index.indexlets.retain(|indexlet| {
            let heard = self.round.version_of(indexlet.assignment.node);
            let settled = heard.into_iter().fold(self.round.settled, Ord::max);
            !matches!(indexlet.stage, Stage::Leaving(since) if since <= settled)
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

    fn end_index(&self, index: &mut Index, ending: Ending) {
        index.ending = Some(ending);
        index.indexlets.iter_mut().for_each(|indexlet| self.dismiss(indexlet));
    }

    fn add_indexlet<'a>(
        &mut self,
        table: &'a mut Table,
        at: usize,
        range: KeyRange,
        node: Option<NodeId>,
    ) -> &'a mut Indexlet {
        let (assignment, epoch) = self.assignments.take(table, node);
        let index = &mut table.indexes[at];
        let (node, name, of) = (assignment.node, &index.spec.name, &table.spec.name);
        self.round
            .notes
            .push(format!("node {node} builds an indexlet of {name:?}, on the table {of:?}"));
        index.indexlets.push_mut(Indexlet {
            assignment,
            epoch,
            range,
            stage: Stage::Building,
            backup: epoch,
        })
    }

    /// The request must be open.
    pub fn meet(&mut self, request: TableRequest, tables: &mut Tables, next: &ClusterState) {
        match request {
            TableRequest::CreateTable(spec) => {
                let (id, count) = (TableId(self.assignments.take_number()), spec.tablets_in(next));
                let (tablets, indexes, last_index) = Default::default();
                let mut table = Table { id, spec, tablets, indexes, last_index };
                for _ in 0..count {
                    let (assignment, epoch) = self.assignments.take(&table, None);
                    table.tablets.push(Tablet {
                        assignment,
                        epoch,
                        generation: 1,
                        stream: None,
                        doubt: None,
                    });
                }
                tables.all.push(Arc::new(table));
            }
            TableRequest::DropTable(id) => tables.all.retain(|table| table.id != id),
            TableRequest::CreateIndex(id, spec) => {
                let (table, has_indexlets) = (edit(tables, id), spec.has_indexlets());
                let (id, at) = (table.last_index.next(), table.indexes.len());
                table.indexes.push(Index { id, spec, ending: None, indexlets: Vec::new() });
                table.last_index = id;
                if has_indexlets {
                    self.add_indexlet(table, at, KeyRange::default(), None);
                }
            }
            TableRequest::DropIndex(id, index) => {
                let (table, at) = edit_index(tables, id, index);
                self.end_index(&mut table.indexes[at], Ending::Dropped);
            }
            TableRequest::Split(id, index, ref key) | TableRequest::Move(id, index, ref key, _) => {
                let (table, at) = edit_index(tables, id, index);
                let old = table.indexes[at].indexlet_at(key).expect("the request is open").clone();
                if let TableRequest::Move(.., node) = request {
                    self.add_indexlet(table, at, old.range, Some(node));
                } else {
                    let lower = KeyRange { until: key.clone(), ..old.range.clone() };
                    self.add_indexlet(table, at, lower, Some(old.assignment.node));
                    self.add_indexlet(table, at, KeyRange { from: key.clone(), ..old.range }, None);
                }
            }
        }
    }
}

fn edit(tables: &mut Tables, id: TableId) -> &mut Table {
    Arc::make_mut(tables.all.iter_mut().find(|table| table.id == id).expect("the request is open"))
}

fn edit_index(tables: &mut Tables, id: TableId, index: IndexId) -> (&mut Table, usize) {
    let table = edit(tables, id);
    let at =
        table.indexes.iter().position(|listed| listed.id == index).expect("the request is open");
    (table, at)
}
