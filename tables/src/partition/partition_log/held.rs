//! Frames that wait for the log.

use std::collections::VecDeque;

use tailrace_tables_session::message::{Changed, Declined, Described, Inserted, Page};
use tailrace_wire::limits::MIB;
use tailrace_wire::{Assignment, Frame, LinkId, Message, Offset, Refusal, take};

use crate::partition::{Context, VIEW};

const BYTES_MAX: usize = 4 * MIB;

#[derive(Clone, Copy)]
pub(crate) enum To {
    Link(LinkId),
    /// In the background.
    TableHost(Assignment),
}

#[derive(Default)]
pub(super) struct Held {
    /// Each frame's offset that has to be committed, receiver and length.
    frames: VecDeque<(Offset, To, usize)>,
    bytes: Vec<u8>,
    released_bytes: usize,
}

impl Held {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes.len() - self.released_bytes < BYTES_MAX
    }

    #[inline]
    pub fn push(&mut self, until: Offset, to: To, write: impl FnOnce(&mut Vec<u8>)) {
        assert!(
            self.frames.back().is_none_or(|&(last, ..)| last <= until),
            "frames leave in order"
        );
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.frames.push_back((until, to, self.bytes.len() - start));
    }

    #[inline]
    pub fn release(&mut self, committed: Offset, context: &mut Context) {
        while let Some((_, to, length)) =
            self.frames.pop_front_if(|(until, ..)| *until <= committed)
        {
            let frame = &self.bytes[self.released_bytes..][..length];
            self.released_bytes += length;
            match to {
                To::Link(link) => context.outbox.buffer(link).extend_from_slice(frame),
                To::TableHost(assignment) => {
                    context.shared.peers.defer(assignment, frame, context.outbox)
                }
            }
        }
        assert!(!self.frames.is_empty() || self.released_bytes == self.bytes.len());
        if 2 * self.released_bytes >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.released_bytes));
        }
    }

    /// A disk is full. Whoever a client waits for is told so, in place of the answer.
    pub fn refuse(&mut self, context: &mut Context) {
        let (code, mut kept) = (Refusal::DiskFull.code(), Self::default());
        let mut bytes = &self.bytes[self.released_bytes..];
        for &(until, to, length) in &self.frames {
            let frame =
                bytes.split_off(..length).and_then(|bytes| Frame::parse(bytes).ok().flatten());
            let frame = frame.expect("only frames are held");
            match (to, frame.kind) {
                (To::Link(link), Changed::KIND | Page::KIND | Described::KIND) => {
                    let re = take(&mut frame.body()).expect("an answer starts with its tag");
                    context.outbox.send(link, VIEW, &Declined { re, code }, &[]);
                }
                (To::Link(link), Inserted::KIND) => {
                    let head = frame.head().expect("it is whole");
                    context.outbox.send(link, VIEW, &Inserted { code, ..head }, &[]);
                }
                _ => kept.push(until, to, |bytes| bytes.extend_from_slice(frame.bytes())),
            }
        }
        *self = kept;
    }
}
