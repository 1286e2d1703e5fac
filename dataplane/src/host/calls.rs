//! The links that a core's roles want, and when each is dialled.

use std::collections::BTreeMap;

use tailrace_dataplane_machines::Machine;
use tailrace_wire::{Endpoint, LinkId, Monotonic, NodeId, Outbox, Service};

use super::role_set::RoleIndex;

const PAUSE_MIN_NS: u64 = 2_000_000;
const PAUSE_MAX_NS: u64 = 200_000_000;

/// A role's request for a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub from: RoleIndex,
    pub to: Endpoint,
    /// Of a link that is dialled only once.
    pub(super) ticket: Option<LinkId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Due(Monotonic),
    Dialling,
    Up(LinkId, Monotonic),
}

#[derive(Default)]
pub(super) struct Calls {
    /// Each with the pause after its next failure.
    all: BTreeMap<Call, (Stage, u64)>,
    /// No call is due before this.
    due: Option<Monotonic>,
    scratch: Vec<Endpoint>,
}

impl Calls {
    /// Makes a role's calls those that its machine wants now.
    pub fn set(&mut self, from: RoleIndex, machine: &dyn Machine, outbox: &mut dyn Outbox) {
        let wanted = &mut self.scratch;
        machine.calls(wanted);
        wanted.sort_unstable();
        // Node ids start at 1, so this comes before all of a role's calls.
        let first = |from| Call {
            from,
            to: Endpoint { node: NodeId(0), service: Service::Agent },
            ticket: None,
        };
        let (own, is_unwanted) = (first(from)..first(RoleIndex(from.0 + 1)), |call: &Call| {
            wanted.binary_search(&call.to).is_err()
        });
        for (_, (stage, _)) in self.all.extract_if(own, |call, _| is_unwanted(call)) {
            if let Stage::Up(link, _) = stage {
                outbox.close(link);
            }
        }
        for to in wanted.drain(..) {
            self.all.entry(Call { from, to, ticket: None }).or_insert_with(|| {
                self.due = Some(Monotonic(0));
                (Stage::Due(Monotonic(0)), 0)
            });
        }
    }

    /// Ends every pause. A new state may have removed the reason for it.
    pub fn hurry(&mut self) {
        for (stage, pause) in self.all.values_mut() {
            *pause = 0;
            if let Stage::Due(time) = stage {
                (*time, self.due) = (Monotonic(0), Some(Monotonic(0)));
            }
        }
    }

    /// Returns whether the link is still wanted.
    pub fn handle_up(&mut self, call: Call, link: LinkId, now: Monotonic) -> bool {
        let stage = self.all.get_mut(&call).map(|(stage, _)| stage);
        let waiting = stage.filter(|stage| !matches!(stage, Stage::Up(..)));
        waiting.map(|stage| *stage = Stage::Up(link, now)).is_some()
    }

    /// `link` has closed, or with `None` the dial has failed.
    pub fn handle_down(&mut self, call: Call, link: Option<LinkId>, now: Monotonic) {
        let Some((stage, pause)) = self.all.get_mut(&call) else { return };
        match *stage {
            Stage::Up(own, since) if Some(own) == link && now.since(since) > PAUSE_MAX_NS => {
                *pause = 0
            }
            Stage::Up(own, _) if Some(own) == link => {}
            Stage::Dialling if link.is_none() => {}
            _ => return,
        }
        let time = now.plus(*pause);
        (*stage, *pause) = (Stage::Due(time), (2 * *pause).clamp(PAUSE_MIN_NS, PAUSE_MAX_NS));
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    #[inline]
    pub fn deadline(&self) -> Option<Monotonic> {
        self.due
    }

    #[inline]
    pub fn poll(&mut self, now: Monotonic) -> Option<Call> {
        self.due.filter(|&due| due <= now)?;
        let waiting = self.all.iter_mut().filter_map(|(&call, (stage, _))| match *stage {
            Stage::Due(time) => Some((time, call, stage)),
            _ => None,
        });
        let first = waiting.min_by_key(|&(time, ..)| time);
        self.due = first.as_ref().map(|&(time, ..)| time);
        let (_, call, stage) = first.filter(|&(time, ..)| time <= now)?;
        *stage = Stage::Dialling;
        Some(call)
    }
}
