//! One client's connection: it cuts bytes into requests, and keeps their answers in order.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Malformed, Monotonic};

use crate::call::Body;
use crate::limits::{REQUEST_BYTES_MAX, STRANGER_REQUEST_BYTES_MAX};
use crate::sasl::Standing;

const READ_AHEAD_BYTES: usize = 64 * KIB;
/// Further requests wait while so many are unanswered, or so much is unread.
const UNANSWERED_MAX: usize = 256;
const UNSENT_BYTES_MAX: usize = MIB;

#[derive(Default)]
struct Pending {
    body: Option<Body>,
    fallback: Option<Body>,
    /// Whether the next request may begin before this one is answered.
    is_overlapped: bool,
}

pub(crate) struct Connection {
    pub host: String,
    pub standing: Standing,
    pub opened_at: Monotonic,
    /// When a request last came whole, or the client last took any of its answers.
    pub active_at: Monotonic,
    /// Whether the last request that was taken from it has yet to begin.
    pub has_waiting_request: bool,
    input: BytesMut,
    has_ended: bool,
    pending: VecDeque<Pending>,
    /// The number of the first of those.
    first_number: u64,
    last_request_bytes: usize,
    unsent_bytes: usize,
}

impl Connection {
    pub fn new(host: String, standing: Standing, now: Monotonic) -> Self {
        Self {
            host,
            standing,
            opened_at: now,
            active_at: now,
            has_waiting_request: false,
            input: BytesMut::new(),
            has_ended: false,
            pending: VecDeque::new(),
            first_number: 0,
            last_request_bytes: 0,
            unsent_bytes: 0,
        }
    }

    pub fn handle_bytes(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// What has come whole is still served, since a producer that wants no acknowledgement may close at once.
    pub fn handle_end(&mut self) {
        self.has_ended = true;
    }

    pub fn handle_sent(&mut self, bytes: usize, now: Monotonic) {
        (self.unsent_bytes, self.active_at) = (self.unsent_bytes - bytes, now);
    }

    /// The length of the next request, once all of it is here.
    fn whole_request(&self) -> Result<Option<usize>, Malformed> {
        let Some(&length) = self.input.first_chunk() else { return Ok(None) };
        let most = self.standing.pass().map_or(STRANGER_REQUEST_BYTES_MAX, |_| REQUEST_BYTES_MAX);
        match u32::from_be_bytes(length) as usize {
            length if length > most => {
                Err(Malformed("a request past the size limit, or of another protocol"))
            }
            length => Ok((self.input.len() >= 4 + length).then_some(length)),
        }
    }

    pub fn wants_bytes(&self) -> bool {
        !self.has_ended && (self.input.len() < READ_AHEAD_BYTES || self.whole_request() == Ok(None))
    }

    pub fn is_hung_up(&self) -> bool {
        self.has_ended
    }

    /// Whether its last request has been taken.
    pub fn is_used_up(&self) -> bool {
        self.has_ended && self.whole_request() == Ok(None)
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.input.len()
            + self.unsent_bytes
            + if self.is_idle() { 0 } else { self.last_request_bytes }
    }

    /// Frees the room that a large request has needed.
    pub fn shrink(&mut self) {
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
    }

    /// The next request with its number, if that may begin.
    pub fn poll_request(&mut self, now: Monotonic) -> Result<Option<(u64, Bytes)>, Malformed> {
        let has_room = self.pending.back().is_none_or(|last| last.is_overlapped)
            && self.pending.len() < UNANSWERED_MAX
            && self.unsent_bytes < UNSENT_BYTES_MAX
            && self.standing != Standing::Refused;
        let Some(length) = self.whole_request()?.filter(|_| has_room) else { return Ok(None) };
        self.input.advance(4);
        self.pending.push_back(Pending::default());
        (self.active_at, self.last_request_bytes) = (now, length);
        let number = self.first_number + self.pending.len() as u64 - 1;
        Ok(Some((number, self.input.split_to(length).freeze())))
    }

    fn pending(&mut self, number: u64) -> &mut Pending {
        &mut self.pending[(number - self.first_number) as usize]
    }

    /// The request has its place in the log's order, so the next cannot overtake it.
    pub fn overlap(&mut self, number: u64) {
        self.pending(number).is_overlapped = true;
    }

    pub fn set_fallback(&mut self, number: u64, fallback: Body) {
        self.pending(number).fallback = Some(fallback);
    }

    pub fn handle_answer(&mut self, number: u64, body: Body) {
        let pending = self.pending(number);
        assert!(pending.body.is_none(), "a request is answered once");
        pending.body = Some(match body {
            Body::Fallback => pending.fallback.take().unwrap_or(Body::Close),
            body => body,
        });
    }

    pub fn poll_answer(&mut self) -> Option<Body> {
        let body = self.pending.pop_front_if(|first| first.body.is_some())?.body;
        self.first_number += 1;
        if let Some(Body::Frame(frame)) = &body {
            self.unsent_bytes += frame.len();
        }
        body
    }
}
