//! Putting an old copy of a directory back.
//!
//! A node with an old copy of its directory has lost data, and the others cannot know that it has. So it
//! counts as failed until it is found out, and no other node stays away meanwhile.

use tailrace_wire::Durability;

use super::RETRY;
use crate::faults::{Crash, Fault};
use crate::world::{Event, MS, Party, World};

/// For a whole cluster, before and after a directory goes back.
const WAITS_MAX: u32 = 200;

/// No other fault strikes while it lasts.
#[derive(Clone, Copy)]
pub(super) struct GoingBack {
    /// `None` once its copy is back.
    node: Option<Party>,
    waits: u32,
}

impl World {
    pub(super) fn begin_going_back(&mut self, node: Party) {
        if self.nodes[node].copy.is_none() {
            self.copy_directory(node);
        }
        self.nemesis().going_back = Some(GoingBack { node: Some(node), waits: 0 });
        // The leader has ordered what it held by then.
        let delay = self.random.spread(250 * MS..2000 * MS);
        self.plan(delay, Event::GoBack);
    }

    /// Waits for a whole cluster, puts a copy back, and waits for a whole cluster again.
    pub(crate) fn go_back(&mut self) {
        let GoingBack { node, waits } = self.nemesis().going_back.take().expect("it has begun");
        let is_whole =
            self.now > self.nemesis().calm_at && self.is_whole() && self.are_raft_logs_alike();
        let node = match node {
            _ if !is_whole && waits < WAITS_MAX => {
                self.nemesis().going_back = Some(GoingBack { node, waits: waits + 1 });
                return self.plan(RETRY, Event::GoBack);
            }
            Some(node) if is_whole && self.state().gaps.is_empty() => node,
            _ => return,
        };
        let others = (0..self.nodes.len()).filter(|&other| other != node);
        let stopped = Vec::from_iter(others.filter(|_| self.random.one_in(2)));
        let all = Vec::from_iter(0..self.nodes.len());
        let stopped = if self.random.one_in(2) { all } else { stopped };
        let is_safe = self.shape.durability == Durability::Disk && self.random.one_in(2);
        let crash = Fault::Crash(stopped, if is_safe { Crash::Kill } else { Crash::CleanStop });
        self.inflict(&crash);
        self.inflict(&Fault::GoBack(node));
        let (first, rest) = (self.random.spread(MS..300 * MS), self.random.spread(MS..1000 * MS));
        self.plan(first, Event::Heal(Fault::GoBack(node)));
        self.plan(first + rest, Event::Heal(crash));
        self.plan(first + rest, Event::GoBack);
        let calm_at = self.now + first + rest + 500 * MS;
        let nemesis = self.nemesis();
        (nemesis.calm_at, nemesis.going_back) = (calm_at, Some(GoingBack { node: None, waits: 0 }));
        nemesis.faults += 1;
    }
}
