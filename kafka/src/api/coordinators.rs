//! The way from a request about groups to their slots.
//!
//! Each such request is first answered as if its coordinator were elsewhere. That answer is kept, for the case that a slot goes
//! before the log has what the real answer shows.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use tailrace_kafka_store::SlotId;
use tailrace_wire::Monotonic;

use crate::limits::NAME_BYTES_MAX;
use crate::slot::{Receipt, Slot, Slots};

pub(crate) struct Coordinators<'a> {
    /// Or the error that every group gets.
    slots: Result<&'a mut Slots, ResponseError>,
    used: BTreeSet<SlotId>,
    pub now: Monotonic,
}

impl<'a> Coordinators<'a> {
    pub fn new(slots: Result<&'a mut Slots, ResponseError>, now: Monotonic) -> Self {
        Self { slots, used: BTreeSet::new(), now }
    }

    pub fn of_group(&mut self, name: &str) -> Result<&mut Slot, ResponseError> {
        if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
            return Err(ResponseError::InvalidGroupId);
        }
        self.slot(SlotId::of_group(name))?.ok_or(ResponseError::NotCoordinator)
    }

    /// The same, for a group that may be made.
    pub fn of_new_group(&mut self, name: &str) -> Result<&mut Slot, ResponseError> {
        let slot = self.of_group(name)?;
        if slot.admit(name) { Ok(slot) } else { Err(ResponseError::PolicyViolation) }
    }

    /// `None` if it is another broker's.
    pub fn slot(&mut self, id: SlotId) -> Result<Option<&mut Slot>, ResponseError> {
        let slots = self.slots.as_mut().map_err(|error| *error)?;
        if !slots.is_own(id) {
            return Ok(None);
        }
        self.used.insert(id);
        // Some clients give up at COORDINATOR_NOT_AVAILABLE.
        slots.get(id).map(Some).or(Err(ResponseError::NotCoordinator))
    }

    /// What the answer has to wait for.
    pub fn receipts(self) -> Vec<Receipt> {
        let Ok(slots) = self.slots else { return Vec::new() };
        self.used.into_iter().filter_map(|id| Some(slots.get(id).ok()?.last_receipt())).collect()
    }
}
