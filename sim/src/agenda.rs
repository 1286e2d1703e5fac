//! The queue of planned events.

use std::collections::BTreeMap;

pub(crate) struct Agenda<E> {
    /// By time, then by the order in which they were planned.
    events: BTreeMap<(u64, u64), E>,
    planned: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { events: BTreeMap::new(), planned: 0 }
    }

    pub fn plan(&mut self, time: u64, event: E) {
        self.planned += 1;
        self.events.insert((time, self.planned), event);
    }

    pub fn next_time(&self) -> Option<u64> {
        self.events.first_key_value().map(|(&(time, _), _)| time)
    }

    pub fn pop(&mut self) -> Option<E> {
        self.events.pop_first().map(|(_, event)| event)
    }
}
