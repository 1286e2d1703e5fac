//! Has a core's io_uring wake it for the events of its RDMA completion queues.

use std::rc::Rc;

use tailrace_uring::{Completion, OperationId, Token, Uring};

use crate::rdma::Poller;

/// Of a token whose subject is a pool, and not a link.
pub(crate) const KIND: u32 = u32::MAX;

/// The operation that watches a pool's channel, while there is one.
pub(crate) type Events = Option<OperationId>;

pub(crate) fn arm(poller: &mut Poller<Events>, uring: &mut Uring, owner: u32) {
    poller.arm();
    for (pool, events) in poller.watches().filter(|(_, events)| events.is_none()) {
        let token = Token { owner, kind: KIND, subject: pool.number };
        match pool.events().try_clone_to_owned() {
            Ok(fd) => *events = Some(uring.watch(&Rc::new(fd), token)),
            Err(error) => pool.fail(format!("cannot wait for RDMA events: {error}")),
        }
    }
}

pub(crate) fn complete(poller: &mut Poller<Events>, completion: &Completion) {
    if let Some(events) =
        poller.handle_events(completion.token.subject).filter(|_| !completion.more)
    {
        *events = None;
    }
}

/// Stops watching the pools that have no link, so that their channels can close.
pub(crate) fn trim(poller: &mut Poller<Events>, uring: &mut Uring) {
    poller.trim().flatten().for_each(|operation| uring.cancel(operation));
}
