//! Tables: granting wishes, and keeping every part seated.
//!
//! A part never changes its seat or its process. It is replaced by one with a new epoch, and what
//! the old one may still serve under its lease is kept true meanwhile:
//!
//! | Part     | Until every lease from before the change has ended                         |
//! |----------|----------------------------------------------------------------------------|
//! | Tablet   | The new one is in *doubt*. It loads, but does not serve                    |
//! | Indexlet | The old one stays in the state as *leaving*, so writes still wait for it   |

use std::sync::Arc;

use tailrace_wire::limits::{KIB, SPLIT_KEY_BYTES_MAX};
use tailrace_wire::probe::{Rare, reached, reached_if};
use tailrace_wire::tables::key::KeyRange;
use tailrace_wire::tables::{
    Demise, Finding, Index, Indexlet, Seat, Stage, Table, Tables, Tablet, Verdict, Wish,
};
use tailrace_wire::{ClusterState, Epoch, IndexId, NodeId, StateVersion, TableId};

use super::evict::Evictions;
use super::flows;
use super::seats::Seats;
use super::shares::Share;
use crate::roll::Census;

const REASON_BYTES_MAX: usize = KIB;

struct Round<'a> {
    state: &'a ClusterState,
    census: &'a Census<'a>,
    findings: Vec<&'a Finding>,
    seats: Seats,
    /// Of the state that is to come.
    version: StateVersion,
    /// The nodes whose parts have to go.
    lost: Vec<NodeId>,
    /// After a gap, nothing that is in memory counts.
    has_gap: bool,
    /// No process that has not heard of this version holds a lease.
    settled: StateVersion,
    notes: &'a mut Vec<String>,
}

pub(super) fn tend(
    state: &ClusterState,
    next: &mut ClusterState,
    census: &Census,
    evictions: &Evictions,
    share: Option<(NodeId, Share)>,
    notes: &mut Vec<String>,
) {
    let findings = Vec::from_iter(census.up().flat_map(|its| &its.roles.stewards.findings));
    if state.tables.all.is_empty() && state.flows.all.is_empty() && findings.is_empty() {
        return;
    }
    let Some(seats) = Seats::new(state, next, census, evictions) else {
        // A node's new process must not be recorded without its parts being seated anew.
        *next = ClusterState { version: next.version, ..state.clone() };
        return;
    };
    let is_lost = |node: &NodeId| {
        next.is_down(*node)
            || state.members.get(node).is_none_or(|its| its.boot != next.members[node].boot)
            || seats.is_cut_off(*node)
    };
    let heard = |node| census.get(node).map_or(StateVersion(0), |its| its.roles.version);
    let heard_by_all = next.members.keys().copied().map(heard).min().unwrap_or_default();
    let waited_out = census.up().map(|its| its.roles.stewards.settled);
    let mut round = Round {
        lost: next.members.keys().copied().filter(is_lost).collect(),
        has_gap: next.gaps.len() > state.gaps.len(),
        settled: waited_out.fold(heard_by_all, Ord::max),
        version: next.version,
        state,
        census,
        findings,
        seats,
        notes,
    };
    // It would lose that again at once, and be given another.
    if let Some(share) = share.filter(|(node, _)| !round.lost.contains(node)) {
        round.share(next, share);
    }
    for table in &mut next.tables.all {
        let mut tended = Table::clone(table);
        round.tend_table(&mut tended);
        if tended != **table {
            *table = Arc::new(tended);
        }
    }
    round.grant(next);
    next.tables.last_number = round.seats.last_number;
    flows::tend(&mut next.flows, &round.seats, &round.lost, round.notes);
}

impl Round<'_> {
    fn must_go(&mut self, seat: Seat, epoch: Epoch) -> bool {
        let reason = self.findings.iter().find_map(|finding| match finding {
            Finding::Broken(its, reason) if *its == epoch => Some(reason),
            _ => None,
        });
        if let Some(reason) = reason {
            reached(Rare::PartBroken);
            self.notes
                .push(format!("a part of a table on node {} has failed: {reason}", seat.node));
        }
        reason.is_some() || self.has_gap || self.lost.contains(&seat.node)
    }

    fn tend_table(&mut self, table: &mut Table) {
        for number in 0..table.tablets.len() {
            let Tablet { seat, epoch, stream, doubt, .. } = table.tablets[number];
            if self.must_go(seat, epoch) || self.seats.is_relieved(seat.node) {
                reached(Rare::TabletReseated);
                self.reseat(table, number, self.keeper(seat));
            } else if stream.is_none() {
                table.tablets[number].stream =
                    self.findings.iter().find_map(|finding| match finding {
                        &&Finding::Stream(its, stream) if its == epoch => Some(stream),
                        _ => None,
                    });
            } else if doubt.is_some_and(|since| since <= self.settled) {
                reached_if(
                    self.census.up().count() < self.state.members.len(),
                    Rare::LeaseWaitedOut,
                );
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
        self.notes.push(format!("node {node} loads tablet {number} of the table {name:?}"));
    }

    /// Gives a node one more part or task.
    fn share(&mut self, next: &mut ClusterState, (node, share): (NodeId, Share)) {
        match share {
            Share::Tablet(id, number) => {
                self.reseat(edit(&mut next.tables, id), number, Some(node))
            }
            Share::Indexlet(id, index, from) => self.meet(Wish::Move(id, index, from, node), next),
            Share::Rebuild(id, index, epoch) => {
                let (table, at) = edit_index(&mut next.tables, id, index);
                let mut indexlets = table.indexes[at].indexlets.iter_mut();
                let old = indexlets.find(|its| its.epoch == epoch).expect("it was just located");
                self.dismiss(old);
                let range = old.range.clone();
                self.add_indexlet(table, at, range, Some(node));
            }
            Share::Task(at) => flows::hand_over(&mut next.flows, at, node),
        }
    }

    /// A node that has only restarted keeps its share.
    fn keeper(&self, Seat { node, .. }: Seat) -> Option<NodeId> {
        let its = self.census.get(node).filter(|_| !self.seats.is_relieved(node))?;
        (self.has_gap || self.state.members[&node].boot != Some(its.identity.boot)).then_some(node)
    }

    fn tend_index(&mut self, table: &mut Table, at: usize) {
        let index = &mut table.indexes[at];
        let misfit = self.findings.iter().find_map(|finding| match finding {
            Finding::Misfit(its, id, why) if (*its, *id) == (table.id, index.id) => Some(why),
            _ => None,
        });
        if let Some(why) = misfit.filter(|_| index.demise.is_none()) {
            let why = &why[..why.floor_char_boundary(REASON_BYTES_MAX)];
            self.notes.push(format!("the index {:?} cannot be built: {why}", index.spec.name));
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
                let restores = index.spec.is_backed_up && is_whole && !self.has_gap;
                reached(if restores { Rare::IndexletRestored } else { Rare::IndexletRebuilt });
                let new = self.add_indexlet(table, at, old.range, self.keeper(old.seat));
                new.backup = if restores { old.backup } else { new.epoch };
            }
        }
        // One that is drained serves until its successor does.
        for old in table.indexes[at].indexlets.clone() {
            let is_heir = |its: &Indexlet| !its.is_leaving() && its.epoch > old.epoch;
            if !old.is_leaving()
                && self.seats.is_relieved(old.seat.node)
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
                reached(Rare::IndexletHandedOver);
                self.dismiss(&mut index.indexlets[at]);
            }
        }
        index.indexlets.retain(|its| {
            let heard = self.census.get(its.seat.node).map(|holder| holder.roles.version);
            let settled = heard.into_iter().fold(self.settled, Ord::max);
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
        self.notes.push(format!("node {node} builds an indexlet of {name:?}, on the table {of:?}"));
        index.indexlets.push_mut(Indexlet {
            seat,
            epoch,
            range,
            stage: Stage::Building,
            backup: epoch,
        })
    }

    /// Takes one wish: a client's, or else that of an indexlet which has grown too large.
    fn grant(&mut self, next: &mut ClusterState) {
        let asked = self.findings.iter().find_map(|finding| match finding {
            Finding::Wish(revision, wish) if *revision == next.tables.revision => {
                Some(wish.clone())
            }
            _ => None,
        });
        next.tables.revision += u64::from(asked.is_some());
        let splits = self.findings.iter().filter_map(|finding| match finding {
            Finding::Oversize(epoch, at) if at.len() <= SPLIT_KEY_BYTES_MAX => {
                next.tables.all.iter().find_map(|table| {
                    let (index, _) = table.indexlets().find(|(_, its)| its.epoch == *epoch)?;
                    Some(Wish::Split(table.id, index.id, at.clone()))
                })
            }
            _ => None,
        });
        let mut wishes = asked.iter().cloned().chain(splits);
        let Some(wish) = wishes.find(|wish| wish.judge(next) == Ok(Verdict::Open)) else { return };
        reached_if(Some(&wish) != asked.as_ref(), Rare::IndexletSplitBySize);
        self.meet(wish, next);
    }

    fn meet(&mut self, wish: Wish, next: &mut ClusterState) {
        match wish {
            Wish::Flow(wish) => flows::meet(wish, &mut next.flows),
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
                next.tables.all.push(Arc::new(table));
            }
            Wish::DropTable(id) => next.tables.all.retain(|table| table.id != id),
            Wish::CreateIndex(id, spec) => {
                let (table, is_local) = (edit(&mut next.tables, id), spec.is_local);
                let (id, at) = (table.last_index.next(), table.indexes.len());
                table.indexes.push(Index { id, spec, demise: None, indexlets: Vec::new() });
                table.last_index = id;
                if !is_local {
                    self.add_indexlet(table, at, KeyRange::default(), None);
                }
            }
            Wish::DropIndex(id, index) => {
                let (table, at) = edit_index(&mut next.tables, id, index);
                self.end_index(&mut table.indexes[at], Demise::Dropped);
            }
            Wish::Split(id, index, ref key) | Wish::Move(id, index, ref key, _) => {
                let (table, at) = edit_index(&mut next.tables, id, index);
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
