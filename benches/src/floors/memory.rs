//! A round trip through shared memory, between two threads that spin.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::measure::{Timing, time};

const WORDS: usize = 128 / 8;
const SLOTS: usize = 64;
const STOP: u64 = u64::MAX;

/// The sequence word shares a cache line with the start of the message.
#[derive(Default)]
#[repr(C, align(128))]
struct Slot {
    sequence: AtomicU64,
    words: [AtomicU64; WORDS],
}

struct Ring(Vec<Slot>);

impl Ring {
    fn new() -> Self {
        Self((0..SLOTS).map(|_| Slot::default()).collect())
    }

    fn send(&self, sequence: u64, message: &[u64; WORDS]) {
        let slot = &self.0[sequence as usize % SLOTS];
        slot.words
            .iter()
            .zip(message)
            .for_each(|(word, &value)| word.store(value, Ordering::Relaxed));
        slot.sequence.store(sequence, Ordering::Release);
    }

    fn receive(&self, sequence: u64) -> [u64; WORDS] {
        let slot = &self.0[sequence as usize % SLOTS];
        while slot.sequence.load(Ordering::Acquire) != sequence {
            spin_loop();
        }
        std::array::from_fn(|index| slot.words[index].load(Ordering::Relaxed))
    }
}

/// Echoes 128 bytes.
pub fn round_trip(duration: Duration) -> Result<Timing> {
    let (there, back) = (Ring::new(), Ring::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let messages = (1..).map(|sequence| (sequence, there.receive(sequence)));
            messages
                .take_while(|(_, message)| message[0] != STOP)
                .for_each(|(sequence, message)| back.send(sequence, &message));
        });
        let mut sequence = 0;
        let timing = time(duration, || {
            sequence += 1;
            there.send(sequence, &[sequence; WORDS]);
            anyhow::ensure!(back.receive(sequence) == [sequence; WORDS], "the echo differs");
            Ok(())
        });
        there.send(sequence + 1, &[STOP; WORDS]);
        timing
    })
}
