//! The tables' part of the controller: granting their requests, and keeping every partition on a core.
//!
//! A partition never changes its assignment or its process. It is replaced by one with a new epoch,
//! and what the old one may still serve under its lease is kept true meanwhile:
//!
//! | Partition | Until every lease from before the change has ended                       |
//! |-----------|--------------------------------------------------------------------------|
//! | Tablet    | The new one is in *doubt*. It loads, but does not serve                  |
//! | Indexlet  | The old one stays in the state as *leaving*, so writes still wait for it |

mod assignments;
mod decision;
mod shares;

use tailrace_control_machines::{Placement, Round, Unfit};
use tailrace_tables_session::limits::SPLIT_KEY_BYTES_MAX;
use tailrace_tables_session::{TableRequest, Tables};
use tailrace_wire::{
    ClusterState, Epoch, NodeId, Opaque, Section, Sections, ServiceRequest, Verdict,
};
use tracing::debug;

use self::decision::Decision;
use self::shares::Share;
use crate::WORK_KIND;
use crate::finding::Finding;

#[derive(Debug)]
pub struct TablePlacement;

fn locate(Unfit { work, .. }: Unfit, state: &ClusterState) -> Option<Share> {
    (work.kind == WORK_KIND).then(|| Share::locate(Tables::of(state), Epoch(work.id)))?
}

/// A split that an indexlet has asked for, and that can be begun.
fn due_split(round: &Round, next: &ClusterState) -> Option<TableRequest> {
    let mut splits = round.findings().filter_map(|finding| match finding.parse()? {
        Finding::Oversize(epoch, at) if at.len() <= SPLIT_KEY_BYTES_MAX => {
            Tables::of(next).all.iter().find_map(|table| {
                let (index, _) =
                    table.indexlets().find(|(_, indexlet)| indexlet.epoch == *epoch)?;
                Some(TableRequest::Split(table.id, index.id, at.clone()))
            })
        }
        _ => None,
    });
    splits.find(|request| request.judge(next) == Ok(Verdict::Open))
}

fn meet(request: TableRequest, round: &mut Round, next: &mut ClusterState) {
    Decision::edit(round, next, |decision, tables, next| decision.meet(request, tables, next));
}

fn give(share: Option<Share>, node: NodeId, round: &mut Round, next: &mut ClusterState) -> bool {
    let Some(share) = share else { return false };
    Decision::edit(round, next, |decision, tables, next| decision.share(tables, next, node, share));
    true
}

impl Placement for TablePlacement {
    fn name(&self) -> &'static str {
        Tables::NAME
    }

    fn place(&self, round: &mut Round, next: &mut ClusterState) {
        if Tables::of(next).all.is_empty() {
            return;
        }
        Decision::edit(round, next, |decision, tables, _| decision.tend(tables));
        if let Some(split) = due_split(round, next) {
            debug!(name: "IndexletSplitBySize", "splitting an indexlet that has grown");
            meet(split, round, next);
        }
    }

    fn grant(
        &self,
        request: &Opaque,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String> {
        let request: &TableRequest = request.parse().ok_or("tables have no such request")?;
        if request.judge(next).map_err(|objection| objection.1)? == Verdict::Open {
            meet(request.clone(), round, next);
        }
        Ok(())
    }

    fn share(&self, node: NodeId, round: &mut Round, next: &mut ClusterState) -> bool {
        give(Share::pick(Tables::of(next), node), node, round, next)
    }

    fn relieve(
        &self,
        unfit: Unfit,
        to: NodeId,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> bool {
        give(locate(unfit, next), to, round, next)
    }

    fn describe(&self, unfit: Unfit, state: &ClusterState) -> Option<String> {
        locate(unfit, state)?.describe(Tables::of(state))
    }

    fn restore(
        &self,
        backup: &Sections,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String> {
        let backup = backup.check().ok_or("the backup's tables contradict themselves")?;
        Decision::edit(round, next, |decision, tables, _| decision.restore(tables, backup));
        Ok(())
    }

    fn has_restored(&self, backup: &Sections, state: &ClusterState) -> bool {
        Tables::of(state).last_number >= backup.get::<Tables>().last_number
    }
}
