//! A slot that is being served: its writer, and the coordinator of its groups.

use tailrace_client_machines::Failure;
use tailrace_kafka_store::{Contents, Note};
use tailrace_wire::Monotonic;

use super::writer::Writer;
use super::{Held, Receipt};
use crate::Context;
use crate::call::{Answer, Body};
use crate::group::{Coordinator, Group, Replies};
use crate::limits::GROUPS_IN_A_SLOT_MAX;
use crate::tails::Tails;

pub(crate) struct Slot {
    pub(super) writer: Writer,
    coordinator: Coordinator,
}

impl Slot {
    pub(super) fn new(writer: Writer, now: Monotonic) -> Self {
        Self { coordinator: Coordinator::new(&writer.contents, now), writer }
    }

    pub fn contents(&self) -> &Contents {
        &self.writer.contents
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    /// An answer that shows anything of the groups waits for this.
    pub fn last_receipt(&self) -> Receipt {
        self.writer.last_receipt()
    }

    pub fn write(&mut self, notes: Vec<Note>) {
        self.writer.write(notes);
    }

    pub fn prove_ownership(&mut self) {
        self.writer.prove_ownership();
    }

    pub fn knows(&self, group: &str) -> bool {
        self.contents().groups.contains_key(group) || self.coordinator.live().contains_key(group)
    }

    /// Whether the group is known, or there is room for it. For that it drops those with neither members nor offsets.
    pub fn admit(&mut self, group: &str) -> bool {
        let is_full = |slot: &Self| {
            slot.contents().groups.len().max(slot.coordinator.live().len()) >= GROUPS_IN_A_SLOT_MAX
        };
        if !self.knows(group) && is_full(self) {
            let unused = self.contents().groups.iter().filter(|&(name, group)| {
                group.offsets.is_empty() && !self.coordinator.live().contains_key(name)
            });
            self.write(unused.map(|(name, _)| Note::GroupDeleted(name.clone())).collect());
        }
        self.knows(group) || !is_full(self)
    }

    pub fn edit_group<T>(
        &mut self,
        name: &str,
        now: Monotonic,
        change: impl FnOnce(&mut Group, &mut Replies) -> T,
    ) -> T {
        let result = self.coordinator.edit(name, &self.writer.contents, now, change);
        self.save_groups();
        result
    }

    fn save_groups(&mut self) {
        if !self.coordinator.notes.is_empty() {
            self.writer.write(std::mem::take(&mut self.coordinator.notes));
        }
    }

    pub(super) fn poll(
        &mut self,
        tails: &mut Tails,
        held: &mut Vec<Held>,
        context: &mut Context,
    ) -> Result<(), Failure> {
        while context.has_reached(self.coordinator.due()) {
            self.coordinator.handle_time(&self.writer.contents, context.now);
            self.save_groups();
        }
        for (call, reply) in self.coordinator.replies.drain(..) {
            held.push(Held(vec![self.writer.last_receipt()], reply.answer(call)));
        }
        self.writer.poll(tails, context)
    }

    /// Tells the members that wait to look for their coordinator.
    pub(super) fn retire(self, held: &mut Vec<Held>) -> Writer {
        held.extend(
            self.coordinator
                .waiting_calls()
                .map(|call| Held(Vec::new(), Answer(call, Body::Fallback))),
        );
        self.writer
    }
}
