//! What one end of a queue pair may send. There is no I/O in it.
//!
//! **Credits.** A message with data takes a credit, and each end starts with its peer's depth.
//! Credits come back on any message. One without data is sent only to return half of them or more,
//! so at most two of those are on their way. An end that keeps `depth + 2` receives posted, and
//! posts used ones again before it sends, is therefore never overrun.
//!
//! **Signalling.** A send holds its buffer and its place in the send queue until it or a later one
//! has completed. One in every half depth asks for a completion, so a full queue always has one
//! coming.

use tailrace_wire::Malformed;

#[derive(Debug)]
pub struct Window {
    /// The messages with data that this end takes, and the sends that it may have unfinished.
    depth: u32,
    peer_depth: u32,
    credits: u32,
    /// For messages that have arrived.
    owed: u32,
    unfinished: u32,
    unsignalled: u32,
    next_buffer: u32,
}

/// Leave to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub has_data: bool,
    /// The credits that it returns.
    pub credits: u32,
    /// Which of the `depth` send buffers is free for it.
    pub buffer: u32,
    pub signalled: bool,
}

impl Window {
    /// The receives to keep posted beyond the depth.
    pub const SPARE_RECEIVES: u32 = 2;

    pub fn new(depth: u32, peer_depth: u32) -> Self {
        assert!(depth > 0 && peer_depth > 0);
        let credits = peer_depth;
        Self { depth, peer_depth, credits, owed: 0, unfinished: 0, unsignalled: 0, next_buffer: 0 }
    }

    #[inline]
    fn half(&self) -> u32 {
        self.depth.div_ceil(2)
    }

    #[inline]
    pub fn handle_message(&mut self, has_data: bool, credits: u32) -> Result<(), Malformed> {
        if has_data && self.owed == self.depth {
            return Err(Malformed("a message without credit"));
        }
        let least = if has_data { 0 } else { self.peer_depth.div_ceil(2) };
        if !(least..=self.peer_depth - self.credits).contains(&credits) {
            return Err(Malformed("credits that were not owed"));
        }
        self.credits += credits;
        self.owed += u32::from(has_data);
        Ok(())
    }

    /// A signalled send has completed, and with it all before it.
    #[inline]
    pub fn handle_sent(&mut self) {
        self.unfinished -= self.half();
    }

    /// An end that wants no input keeps the credits that it owes, which stops its peer.
    #[inline]
    pub fn poll_message(&mut self, has_data: bool, wants_input: bool) -> Option<Message> {
        let has_data = has_data && self.credits > 0;
        let credits = if wants_input { self.owed } else { 0 };
        if self.unfinished == self.depth || !has_data && credits < self.half() {
            return None;
        }
        let (buffer, signalled) = (self.next_buffer, self.unsignalled + 1 == self.half());
        self.credits -= u32::from(has_data);
        self.owed -= credits;
        self.unfinished += 1;
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
        self.next_buffer = if buffer + 1 == self.depth { 0 } else { buffer + 1 };
        Some(Message { has_data, credits, buffer, signalled })
    }
}
