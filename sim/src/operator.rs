//! An operator who adds, drains, undrains and removes nodes for as long as the faults last, with no care
//! for what is safe. To refuse the rest is the controller's job.

use tailrace_wire::{AdminRequest, Duty};

use crate::world::{Event, MS, World, info_of, node_of};

impl World {
    pub(crate) fn operate(&mut self) {
        if self.nemesis.as_ref().is_none_or(|nemesis| nemesis.is_done(self.now)) {
            return;
        }
        let delay = self.random.spread(MS..600 * MS);
        self.plan(delay, Event::Operate);
        let Some(controller) = self.controller() else { return };
        let members =
            Vec::from_iter(self.state().members.iter().map(|(&id, member)| (id, member.duty)));
        let (node, duty) = self.random.pick(&members);
        let is_waiting = |&host: &usize| {
            self.nodes[host].config.is_some() && node_of(host) > self.state().last_node
        };
        let waiting =
            (0..self.nodes.len()).find(is_waiting).map(|host| AdminRequest::AddNode(info_of(host)));
        let admin_request = match self.random.below(6) {
            0 | 1 => waiting.or_else(|| self.start_newcomer()),
            2 if duty >= Duty::Draining => Some(AdminRequest::Undrain(node)),
            2 => Some(AdminRequest::Drain(node)),
            _ => Some(AdminRequest::RemoveNode(node)),
        };
        admin_request
            .into_iter()
            .for_each(|admin_request| _ = self.admin_request(controller, admin_request));
    }
}
