//! The rings' own source, over loom's memory. Loom tries the schedules of the two ends, and every
//! stale value that their orderings permit. It reports a slot that is read or written again too
//! early as a race, and a lost wake-up as a deadlock.

#[path = "../src/ring.rs"]
#[allow(dead_code)]
mod ring;

use std::rc::Rc;

use loom::sync::Notify;
use loom::thread;

use self::ring::{Capacity, RingEnd};
use self::shared::Memory;

const SLOT_DATA_BYTES: usize = 504;

#[allow(unsafe_code)]
mod shared {
    use std::collections::BTreeMap;
    use std::rc::Rc;
    use std::sync::atomic::Ordering;

    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU64;
    pub use loom::sync::atomic::fence;

    const SLEEP_WORDS: [usize; 2] = [384, 512];

    pub struct Word {
        atomic: AtomicU64,
        has_two_writers: bool,
    }

    impl Word {
        pub fn load(&self, ordering: Ordering) -> u64 {
            self.atomic.load(ordering)
        }

        /// Loom leaves a store and another thread's swap unordered, though all writes to one word
        /// have a single order. It keeps that order among swaps.
        pub fn store(&self, value: u64, ordering: Ordering) {
            match self.has_two_writers {
                true => _ = self.atomic.swap(value, ordering),
                false => self.atomic.store(value, ordering),
            }
        }

        pub fn swap(&self, value: u64, ordering: Ordering) -> u64 {
            self.atomic.swap(value, ordering)
        }
    }

    /// The words and the slots' data, by offset. Loom's threads all run on one real thread.
    #[derive(Clone)]
    pub struct Memory {
        bytes: usize,
        words: Rc<BTreeMap<usize, Word>>,
        data: Rc<BTreeMap<usize, UnsafeCell<[u8; super::SLOT_DATA_BYTES]>>>,
    }

    impl Memory {
        pub fn new(bytes: usize) -> Self {
            let slots = (4096..bytes).step_by(512);
            let words =
                [0, 8, 16, 24, 128, 256].into_iter().chain(SLEEP_WORDS).chain(slots.clone());
            let word = |offset| Word {
                atomic: AtomicU64::new(0),
                has_two_writers: SLEEP_WORDS.contains(&offset),
            };
            Self {
                bytes,
                words: Rc::new(words.map(|offset| (offset, word(offset))).collect()),
                data: Rc::new(slots.map(|slot| (slot + 8, UnsafeCell::new([0; _]))).collect()),
            }
        }

        pub fn bytes(&self) -> usize {
            self.bytes
        }

        pub fn word(&self, offset: usize) -> &Word {
            &self.words[&offset]
        }

        pub fn write(&self, offset: usize, bytes: &[u8]) {
            // SAFETY: loom panics before the call if another access could overlap this one.
            self.data[&offset]
                .with_mut(|data| unsafe { &mut *data }[..bytes.len()].copy_from_slice(bytes));
        }

        pub fn read(&self, offset: usize, count: usize, into: &mut Vec<u8>) {
            // SAFETY: loom panics before the call if a write could overlap this read.
            self.data[&offset].with(|data| into.extend_from_slice(&unsafe { &*data }[..count]));
        }
    }
}

/// The sizes of the messages that one end sends.
type Sizes = &'static [usize];

/// No two messages, and no two slots of one, have the same bytes.
fn messages(sizes: Sizes) -> Vec<Vec<u8>> {
    let message = |(number, &bytes)| (0..bytes).map(|at| (at % 251 + 7 * number) as u8).collect();
    sizes.iter().enumerate().map(message).collect()
}

/// An end's loop, which sleeps whenever it can. `own` and `peer` are the doorbells.
fn run(mut end: RingEnd, sends: Sizes, expects: Sizes, own: &Notify, peer: &Notify) {
    let (mut unsent, expected) = (messages(sends), messages(expects).concat());
    let mut received = Vec::new();
    loop {
        let mut moved = received.len() < expected.len() && end.receive(&mut received).unwrap();
        if let Some(message) = unsent.first_mut() {
            moved |= message.drain(..end.send(message).unwrap()).count() > 0;
            unsent.retain(|message| !message.is_empty());
        }
        if end.take_doorbell() {
            peer.notify();
        }
        let (data, room) = (received.len() < expected.len(), !unsent.is_empty());
        if !data && !room {
            return assert_eq!(received, expected);
        }
        if !moved && end.arm(data, room) {
            own.wait();
            end.disarm();
        }
    }
}

fn check(slots: u64, up: Sizes, down: Sizes, preemptions_max: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions_max);
    model.check(move || {
        let capacity = Capacity { up_slots: slots, down_slots: slots };
        let memory = Memory::new(capacity.bytes().unwrap());
        let node = RingEnd::for_node(memory.clone(), capacity);
        let client = RingEnd::for_client(memory).unwrap();
        let bells = Rc::new([Notify::new(), Notify::new()]);
        let same = bells.clone();
        let client = thread::spawn(move || run(client, up, down, &same[0], &same[1]));
        run(node, down, up, &bells[1], &bells[0]);
        client.join().unwrap();
    });
}

#[test]
fn an_end_that_sleeps_on_data_is_woken_by_it() {
    check(2, &[1, 2], &[], 4);
    check(2, &[], &[1, 2], 4);
}

#[test]
fn an_end_that_sleeps_on_room_is_woken_by_it() {
    check(1, &[1, 2], &[], 3);
    check(1, &[], &[1, 2], 3);
}

#[test]
fn messages_that_lap_the_ring_arrive_whole_and_in_order() {
    check(2, &[SLOT_DATA_BYTES + 1, SLOT_DATA_BYTES, 3], &[], 2);
}

#[test]
fn two_ends_that_both_send_never_both_sleep() {
    check(1, &[1, 2], &[3, 4], 2);
}
