//! Putting an old copy of a directory back.
//!
//! A node with an old copy of its directory has lost data, and the others cannot know that it has. So it
//! counts as failed until it is found out, and no other node stays away meanwhile.

use tailrace_wire::Durability;

use super::{Nemesis, RETRY};
use crate::fault::{Crash, Fault};
use crate::party::Party;
use crate::time::MS;
use crate::world::{Turn, World};

/// For a whole cluster, before and after a directory goes back.
const WAITS_MAX: u32 = 200;

/// No other fault strikes while it lasts.
#[derive(Clone, Copy)]
pub(super) struct GoingBack {
    /// `None` once its copy is back.
    node: Option<Party>,
    waits: u32,
}

impl Nemesis {
    pub(super) fn begin_going_back(&mut self, world: &mut World, node: Party) {
        if !world.nodes()[node].has_copy() {
            world.copy_directory(node);
        }
        self.going_back = Some(GoingBack { node: Some(node), waits: 0 });
        // The leader has ordered what it held by then.
        let delay = world.random().spread(250 * MS..2000 * MS);
        world.plan_turn(delay, Turn::GoBack);
    }

    /// Waits for a whole cluster, puts a copy back, and waits for a whole cluster again.
    pub(super) fn go_back(&mut self, world: &mut World) {
        let GoingBack { node, waits } = self.going_back.take().expect("it has begun");
        let is_whole =
            world.now() > self.calm_at && world.is_whole() && world.are_raft_logs_alike();
        let node = match node {
            _ if !is_whole && waits < WAITS_MAX => {
                self.going_back = Some(GoingBack { node, waits: waits + 1 });
                return world.plan_turn(RETRY, Turn::GoBack);
            }
            Some(node) if is_whole && world.state().gaps.is_empty() => node,
            _ => return,
        };
        let others = (0..world.nodes().len()).filter(|&other| other != node);
        let stopped = Vec::from_iter(others.filter(|_| world.random().one_in(2)));
        let all = Vec::from_iter(0..world.nodes().len());
        let stopped = if world.random().one_in(2) { all } else { stopped };
        let is_safe = world.shape().durability == Durability::Disk && world.random().one_in(2);
        let crash = Fault::Crash(stopped, if is_safe { Crash::Kill } else { Crash::CleanStop });
        world.inflict(&crash);
        world.inflict(&Fault::GoBack(node));
        let (first, rest) =
            (world.random().spread(MS..300 * MS), world.random().spread(MS..1000 * MS));
        world.plan_healing(first, Fault::GoBack(node));
        world.plan_healing(first + rest, crash);
        world.plan_turn(first + rest, Turn::GoBack);
        let calm_at = world.now() + first + rest + 500 * MS;
        (self.calm_at, self.going_back) = (calm_at, Some(GoingBack { node: None, waits: 0 }));
        self.faults += 1;
    }
}
