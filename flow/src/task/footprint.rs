//! A task's share of its node's memory budget.
//!
//! While the budget is spent, a task whose state has grown takes no more steps, and one that is loading
//! drops what it has. Either goes on when its node has room, unless the controller has moved it by then.

use tailrace_wire::memory::{Charge, may_fit};

use crate::Context;

/// Nothing tells a task that memory has become free.
const LOOK_NS: u64 = 100_000_000;

pub(super) struct Footprint {
    charge: Charge,
    /// What it had when the budget was last not spent.
    allowed_bytes: u64,
    /// What it had loaded when it gave up.
    dropped_bytes: Option<u64>,
}

impl Footprint {
    pub fn new(charge: Charge) -> Self {
        Self { charge, allowed_bytes: 0, dropped_bytes: None }
    }

    /// A store counts what its content needs. Its tables grow by doubling, which takes up to a
    /// quarter more.
    pub fn set(&mut self, store_bytes: u64) {
        self.charge.set(store_bytes + store_bytes / 4);
        if !self.charge.is_spent() {
            self.allowed_bytes = self.charge.bytes();
        }
        let paused = self.is_over().then(|| self.charge.bytes());
        self.charge.set_unfit(self.dropped_bytes.or(paused));
    }

    pub fn is_over(&self) -> bool {
        self.charge.bytes() > self.allowed_bytes
    }

    pub fn free_bytes(&self) -> u64 {
        self.charge.free_bytes()
    }

    pub fn give_up(&mut self) {
        self.dropped_bytes = Some(self.charge.bytes());
        self.set(0);
    }

    /// Whether it has to wait for memory. If so, it is looked at again in a while.
    pub fn must_wait(&mut self, context: &mut Context) -> bool {
        self.dropped_bytes.take_if(|bytes| may_fit(*bytes, self.charge.free_bytes()));
        let must_wait = self.dropped_bytes.is_some() || self.is_over();
        must_wait && !context.has_reached(context.now.plus(LOOK_NS))
    }
}
