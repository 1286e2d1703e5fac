//! The controller's part in restoring a backup. Its client appends the records.

use tailrace_wire::{ClusterState, Gap, Refusal, Restoring, Sections, Services, ViewNumber};

use super::round::{Placement, Round};
use crate::detector::LiveNodes;

/// No log gets this far, and below it no position overflows.
const POSITIONS_MAX: u64 = 1 << 62;

pub(super) fn begin(
    next: &mut ClusterState,
    live_nodes: &LiveNodes,
    services: Services,
    of: Restoring,
) -> Result<(), String> {
    if next.restoring == Some(of) {
        return Ok(());
    }
    let leader = live_nodes.get(next.view.leader()).map(|live| live.sequencer);
    let is_unused = leader
        .is_some_and(|sequencer| (sequencer.position.0, sequencer.streams.0) == (0, 0))
        && services.are_unused(next)
        && next.restoring.is_none();
    if !is_unused {
        return Err("the cluster has been used. Found a new one, with empty directories".into());
    }
    if of.until.0 > POSITIONS_MAX {
        return Err("the backup has more positions than a log can".into());
    }
    next.restoring = Some(of);
    Ok(())
}

/// The gap is of no view, so no sequencer starts behind it.
pub(super) fn add_gap(next: &mut ClusterState, gap: Gap) -> Result<(), String> {
    next.restoring
        .filter(|restoring| gap.until <= restoring.until)
        .ok_or(Refusal::NotRestoring.to_string())?;
    let gap = Gap { view: ViewNumber(0), ..gap };
    if !next.gaps.contains(&gap) {
        next.gaps.push(gap);
    }
    Ok(())
}

/// Has each service place its work anew, as if all nodes had failed.
pub(super) fn end(
    next: &mut ClusterState,
    backup: &Sections,
    placements: &[&dyn Placement],
    round: &mut Round,
) -> Result<(), String> {
    if next.restoring.is_none() {
        let is_done = placements.iter().all(|placement| placement.has_restored(backup, next));
        return is_done.then_some(()).ok_or(Refusal::NotRestoring.to_string());
    }
    let mut restored = ClusterState { restoring: None, ..next.clone() };
    placements.iter().try_for_each(|placement| placement.restore(backup, round, &mut restored))?;
    *next = restored;
    Ok(())
}
