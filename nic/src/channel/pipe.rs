//! A link between two cores of one node. Whole buffers cross, and come back empty to be reused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::ArrayQueue;

use crate::buffers::Queue;
use crate::{Closed, Waker};

/// Few, since a sender that finds the pipe full goes on filling the buffer that it has.
const BUFFERS: usize = 2;

struct Direction {
    full: ArrayQueue<Vec<u8>>,
    empty: ArrayQueue<Vec<u8>>,
    sender_waits: AtomicBool,
    closed: AtomicBool,
}

impl Direction {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            full: ArrayQueue::new(BUFFERS),
            empty: ArrayQueue::new(BUFFERS),
            sender_waits: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        })
    }
}

/// One end of a pipe.
pub struct Pipe {
    outgoing: Arc<Direction>,
    incoming: Arc<Direction>,
    peer: Arc<Waker>,
}

impl Pipe {
    /// The ends for the cores that these wake, in the same order.
    pub fn pair(first: Arc<Waker>, second: Arc<Waker>) -> (Self, Self) {
        let (there, back) = (Direction::new(), Direction::new());
        let first_end = Self { outgoing: there.clone(), incoming: back.clone(), peer: second };
        (first_end, Self { outgoing: back, incoming: there, peer: first })
    }

    /// Takes all of `bytes` if there is room. Returns whether it took any.
    pub(crate) fn send(&mut self, bytes: &mut Vec<u8>) -> bool {
        if bytes.is_empty() || self.outgoing.full.is_full() {
            return false;
        }
        let full = std::mem::replace(bytes, self.outgoing.empty.pop().unwrap_or_default());
        assert!(self.outgoing.full.push(full).is_ok(), "a direction has one sender");
        self.peer.wake();
        true
    }

    #[inline]
    pub(crate) fn receive(&mut self, inbox: &mut Queue) -> Result<bool, Closed> {
        let closed = self.incoming.closed.load(Ordering::Acquire);
        if self.incoming.full.is_empty() {
            return if closed { Err(Closed::ByPeer) } else { Ok(false) };
        }
        if let Some(mut buffer) = self.incoming.full.pop() {
            inbox.absorb(&mut buffer);
            // A spare too many is simply freed.
            let _ = self.incoming.empty.push(buffer);
        }
        // Pairs with the fence in `arm`.
        fence(Ordering::SeqCst);
        if self.incoming.sender_waits.swap(false, Ordering::Relaxed) {
            self.peer.wake();
        }
        Ok(true)
    }

    /// The core's own waker must be armed already.
    pub(crate) fn arm(&mut self, input: bool, room: bool) -> bool {
        self.outgoing.sender_waits.store(room, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let quiet = self.incoming.full.is_empty() && !self.incoming.closed.load(Ordering::Relaxed);
        (!input || quiet) && (!room || self.outgoing.full.is_full())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.outgoing.closed.store(true, Ordering::Release);
        self.peer.wake();
    }
}
