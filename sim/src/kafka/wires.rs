//! The connections between Kafka's clients and the brokers. They carry bytes in order, and a client can reach a node that the
//! other nodes cannot.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;

use crate::party::Party;

#[derive(Default)]
pub(super) struct Wire {
    pub client: Party,
    /// Each with when it arrives.
    pub to_broker: VecDeque<(u64, Bytes)>,
    pub to_client: VecDeque<Bytes>,
    /// The broker sees that once it has had all that was sent.
    pub is_given_up: bool,
    pub is_closed: bool,
}

#[derive(Default)]
pub(crate) struct Wires {
    /// The party that runs each node's broker.
    pub brokers: Vec<Party>,
    /// By node, until its broker takes them.
    pub(super) dialled: BTreeMap<Party, Vec<Rc<RefCell<Wire>>>>,
    /// The parties that are to have a turn, and when.
    pub wakes: Vec<(Party, u64)>,
}
