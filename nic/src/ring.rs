//! A private pair of single-producer rings in a sealed memfd: *up* to the node, *down* to the client.
//!
//! ```text
//! 0        │ "TAILRING" │ version: 8 │ up slots: 8 │ down slots: 8 │   written once, by the node
//! 128      │ up slots consumed: 8 │                                    by the node
//! 256      │ down slots consumed: 8 │                                  by the client
//! 384      │ what the node sleeps on: 8 │                              set by it, cleared by either
//! 512      │ what the client sleeps on: 8 │                            the same
//! 4096     │ up slots … │ down slots … │
//!
//! a slot   │ sequence << 16 | length: 8 │ up to 504 bytes of the stream of frames │
//! ```
//!
//! The n-th slot ever filled has sequence n, from 1. The consumer polls that word, which shares a
//! cache line with the data, so a small message crosses in one transfer and no index is read.
//!
//! An end that is about to sleep says what it waits for, then looks once more. The other end
//! looks at that word after it has moved, and if need be sends one byte on the Unix socket.
//!
//! Neither end trusts the other. Each keeps its own counts, checks every word that it reads, and
//! copies bytes out before anything parses them.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl, posix_fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tailrace_wire::Malformed;

const MAGIC: u64 = u64::from_le_bytes(*b"TAILRING");
const VERSION: u64 = 1;
const UP_CONSUMED: usize = 128;
const DOWN_CONSUMED: usize = 256;
const NODE_SLEEP: usize = 384;
const CLIENT_SLEEP: usize = 512;
const SLOTS_START: usize = 4096;
const SLOT_BYTES: usize = 512;
const SLOT_DATA_BYTES: usize = SLOT_BYTES - 8;
const SLOTS_MAX: u64 = 1 << 16;

/// Bits of a sleep word.
const DATA: u64 = 1;
const ROOM: u64 = 2;

const SCRIBBLED: Malformed = Malformed("the ring's memory holds garbage");

/// The slots in each direction. Powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub up_slots: u64,
    pub down_slots: u64,
}

impl Capacity {
    fn bytes(self) -> Option<usize> {
        let sound = |slots: u64| slots.is_power_of_two() && slots <= SLOTS_MAX;
        (sound(self.up_slots) && sound(self.down_slots))
            .then(|| SLOTS_START + (self.up_slots + self.down_slots) as usize * SLOT_BYTES)
    }
}

struct Memory(MmapRaw);

impl Memory {
    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + 8 <= self.0.len() && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and inside the mapping, which the seals keep from shrinking.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.len());
        // SAFETY: the range is inside the mapping, and no reference to it exists.
        unsafe {
            self.0.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    #[inline]
    fn read(&self, offset: usize, count: usize, into: &mut Vec<u8>) {
        assert!(offset + count <= self.0.len());
        into.reserve(count);
        // SAFETY: both ranges are in bounds. A peer that writes meanwhile changes only which
        // bytes are copied, and the copy is what gets checked.
        unsafe {
            let end = into.as_mut_ptr().add(into.len());
            end.copy_from_nonoverlapping(self.0.as_ptr().add(offset), count);
            into.set_len(into.len() + count);
        }
    }
}

/// One direction, as one end sees it.
#[derive(Clone, Copy)]
struct Lane {
    start: usize,
    slots: u64,
    consumed_word: usize,
    /// The slots that this end has filled, or taken.
    count: u64,
}

impl Lane {
    #[inline]
    fn slot(&self) -> usize {
        self.start + (self.count & (self.slots - 1)) as usize * SLOT_BYTES
    }
}

/// The node's or the client's end of a pair of rings.
pub struct RingEnd {
    memory: Memory,
    outgoing: Lane,
    incoming: Lane,
    /// The peer's count of `outgoing`, as last read.
    peer_consumed: u64,
    own_sleep: usize,
    peer_sleep: usize,
    /// What the peer may have been waiting for, of all that happened since it was last looked at.
    moved: u64,
}

impl RingEnd {
    /// The node's end, and the memory to hand to the client. All of it is allocated now, so that
    /// a shortage is an error here and never a SIGBUS later.
    pub fn create(capacity: Capacity) -> io::Result<(Self, OwnedFd)> {
        let bytes = capacity.bytes().expect("the node picks a valid capacity");
        let fd =
            memfd_create("tailrace-ring", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        posix_fallocate(&fd, 0, bytes as i64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&fd, FcntlArg::F_ADD_SEALS(seals))?;
        let memory = Memory(MmapRaw::map_raw(&fd)?);
        let head = [MAGIC, VERSION, capacity.up_slots, capacity.down_slots];
        for (index, word) in head.into_iter().enumerate() {
            memory.word(index * 8).store(word, Ordering::Relaxed);
        }
        Ok((Self::node_end(memory, capacity), fd))
    }

    /// The client's end.
    pub fn attach(fd: OwnedFd) -> io::Result<Self> {
        let unknown = || io::Error::other("the node offered a ring of an unknown layout");
        let seals = SealFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GET_SEALS)?);
        let memory = Memory(MmapRaw::map_raw(&File::from(fd))?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || memory.0.len() < SLOTS_START {
            return Err(unknown());
        }
        let [magic, version, up_slots, down_slots] =
            [0, 8, 16, 24].map(|offset| memory.word(offset).load(Ordering::Relaxed));
        let capacity = Capacity { up_slots, down_slots };
        if (magic, version, capacity.bytes()) != (MAGIC, VERSION, Some(memory.0.len())) {
            return Err(unknown());
        }
        let mut end = Self::node_end(memory, capacity);
        std::mem::swap(&mut end.outgoing, &mut end.incoming);
        std::mem::swap(&mut end.own_sleep, &mut end.peer_sleep);
        Ok(end)
    }

    fn node_end(memory: Memory, Capacity { up_slots, down_slots }: Capacity) -> Self {
        let down_start = SLOTS_START + up_slots as usize * SLOT_BYTES;
        let lane = |start, slots, consumed_word| Lane { start, slots, consumed_word, count: 0 };
        Self {
            memory,
            outgoing: lane(down_start, down_slots, DOWN_CONSUMED),
            incoming: lane(SLOTS_START, up_slots, UP_CONSUMED),
            peer_consumed: 0,
            own_sleep: NODE_SLEEP,
            peer_sleep: CLIENT_SLEEP,
            moved: 0,
        }
    }

    pub fn incoming_slots(&self) -> u64 {
        self.incoming.slots
    }

    /// Sends as many of `bytes` as there is room for, and returns how many.
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> Result<usize, Malformed> {
        let mut sent = 0;
        for piece in bytes.chunks(SLOT_DATA_BYTES) {
            if !self.has_room()? {
                break;
            }
            let slot = self.outgoing.slot();
            self.outgoing.count += 1;
            self.memory.write(slot + 8, piece);
            let word = self.outgoing.count << 16 | piece.len() as u64;
            self.memory.word(slot).store(word, Ordering::Release);
            self.moved |= DATA;
            sent += piece.len();
        }
        Ok(sent)
    }

    #[inline]
    fn has_room(&mut self) -> Result<bool, Malformed> {
        let Lane { count, slots, consumed_word, .. } = self.outgoing;
        if count - self.peer_consumed == slots {
            let consumed = self.memory.word(consumed_word).load(Ordering::Acquire);
            if !(self.peer_consumed..=count).contains(&consumed) {
                return Err(SCRIBBLED);
            }
            self.peer_consumed = consumed;
        }
        Ok(count - self.peer_consumed < slots)
    }

    /// The length of the next incoming slot, if it has been filled.
    #[inline]
    fn arrived(&self) -> Result<Option<usize>, Malformed> {
        let word = self.memory.word(self.incoming.slot()).load(Ordering::Acquire);
        let (sequence, length) = (word & !0xffff, word as u16 as usize);
        let next = self.incoming.count + 1;
        if sequence == next << 16 && length <= SLOT_DATA_BYTES {
            Ok(Some(length))
        } else if sequence == next.saturating_sub(self.incoming.slots) << 16 {
            Ok(None)
        } else {
            Err(SCRIBBLED)
        }
    }

    /// Appends what has arrived to `into`, one lap at most. Returns whether there was anything.
    #[inline]
    pub fn receive(&mut self, into: &mut Vec<u8>) -> Result<bool, Malformed> {
        let before = self.incoming.count;
        while self.incoming.count - before < self.incoming.slots {
            let Some(length) = self.arrived()? else { break };
            self.memory.read(self.incoming.slot() + 8, length, into);
            self.incoming.count += 1;
            if length < SLOT_DATA_BYTES {
                // The sender had no more. A look at the next slot would only cost a cache miss.
                break;
            }
        }
        if self.incoming.count == before {
            return Ok(false);
        }
        self.memory.word(self.incoming.consumed_word).store(self.incoming.count, Ordering::Release);
        self.moved |= ROOM;
        Ok(true)
    }

    /// Whether the peer sleeps on something that this end has since done. If so the caller must
    /// send it a byte.
    #[inline]
    pub fn take_doorbell(&mut self) -> bool {
        let moved = std::mem::take(&mut self.moved);
        if moved == 0 {
            return false;
        }
        // Pairs with the fence in `arm`: either the peer sees our slots, or we see its word.
        fence(Ordering::SeqCst);
        let word = self.memory.word(self.peer_sleep);
        word.load(Ordering::Relaxed) & moved != 0 && word.swap(0, Ordering::Relaxed) != 0
    }

    /// Asks for a doorbell on new `data`, new `room` or both. Returns false, and asks for
    /// nothing, if there is no need to wait.
    pub fn arm(&mut self, data: bool, room: bool) -> bool {
        let wanted = if data { DATA } else { 0 } | if room { ROOM } else { 0 };
        self.memory.word(self.own_sleep).store(wanted, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let quiet =
            (!data || self.arrived() == Ok(None)) && (!room || self.has_room() == Ok(false));
        if !quiet {
            self.disarm();
        }
        quiet
    }

    pub fn disarm(&mut self) {
        self.memory.word(self.own_sleep).store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (RingEnd, RingEnd) {
        let (node, fd) = RingEnd::create(Capacity { up_slots: 4, down_slots: 2 }).unwrap();
        (node, RingEnd::attach(fd).unwrap())
    }

    #[test]
    fn a_full_ring_takes_nothing_until_it_is_read() {
        let (mut node, mut client) = pair();
        let bytes: Vec<u8> = (0..10_000).map(|at| (at % 251) as u8).collect();
        let (mut sent, mut received) = (client.send(&bytes).unwrap(), Vec::new());
        assert_eq!((sent, client.send(&bytes[sent..])), (4 * SLOT_DATA_BYTES, Ok(0)));
        while node.receive(&mut received).unwrap() {
            sent += client.send(&bytes[sent..]).unwrap();
        }
        assert_eq!(received, bytes);
    }

    #[test]
    fn only_a_peer_that_sleeps_on_what_happened_gets_a_doorbell_and_only_one() {
        let (mut node, mut client) = pair();
        client.send(b"a").unwrap();
        assert!(!client.take_doorbell());
        assert!(!node.arm(true, false), "there is data to read");
        assert!(client.arm(true, false));
        node.receive(&mut Vec::new()).unwrap();
        assert!(!node.take_doorbell(), "the client does not wait for room");
        for expected in [true, false] {
            node.send(b"b").unwrap();
            assert_eq!(node.take_doorbell(), expected);
        }
    }

    #[test]
    fn a_scribbled_word_is_an_error() {
        for word in [1 << 16 | 505, 2 << 16 | 1, u64::MAX] {
            let (mut node, client) = pair();
            client.memory.word(SLOTS_START).store(word, Ordering::Relaxed);
            assert_eq!(node.receive(&mut Vec::new()), Err(SCRIBBLED));
        }
        let (mut node, client) = pair();
        client.memory.word(DOWN_CONSUMED).store(3, Ordering::Relaxed);
        assert_eq!(node.send(&[0; 2000]), Err(SCRIBBLED));
    }

    #[test]
    fn a_client_cannot_shrink_the_memory() {
        let (_node, fd) = RingEnd::create(Capacity { up_slots: 4, down_slots: 2 }).unwrap();
        assert!(File::from(fd).set_len(0).is_err());
    }
}
