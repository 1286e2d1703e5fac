//! What every part of a world works with.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use crate::kafka::Wires;
use crate::net::Net;
use crate::observer::Observer;
use crate::party::Party;
use crate::random::Random;

pub(crate) struct Environment {
    pub now: u64,
    pub random: Random,
    pub net: Net,
    pub observer: Observer,
    pub wires: Rc<RefCell<Wires>>,
}

impl Environment {
    /// Gives the party a turn as soon as possible.
    pub fn wake(&mut self, party: Party) {
        self.net.wake(party, self.now);
    }

    pub fn latency(&mut self, from: Party, to: Party) -> u64 {
        self.net.latency(from, to, &mut self.random)
    }

    /// True one time in `count` while the network is rough, and never otherwise.
    pub fn is_unlucky(&mut self, count: usize) -> bool {
        self.net.is_rough() && self.random.one_in(count)
    }

    pub fn trace(&self, text: fmt::Arguments) {
        self.observer.trace(self.now, text);
    }
}
