//! The rings in real shared memory, with a peer that may write anything to it.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use proptest::collection::vec;
use proptest::prelude::*;
use tailrace_nic::ring::{Capacity, RingEnd};
use tailrace_wire::Malformed;

const CAPACITY: Capacity = Capacity { up_slots: 4, down_slots: 2 };
const DOWN_CONSUMED: u64 = 256;
const SLOTS_START: u64 = 4096;
const SLOT_DATA_BYTES: usize = 504;
const SCRIBBLED: Malformed = Malformed("the ring's memory holds garbage");

/// The node's end, the client's, and their memory.
fn triple() -> (RingEnd, RingEnd, File) {
    let (node, fd) = RingEnd::create(CAPACITY).unwrap();
    (node, RingEnd::attach(fd.try_clone().unwrap()).unwrap(), fd.into())
}

fn scribble(memory: &File, offset: u64, word: u64) {
    memory.write_all_at(&word.to_le_bytes(), offset).unwrap();
}

#[test]
fn a_full_ring_takes_nothing_until_it_is_read() {
    let (mut node, mut client, _) = triple();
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
    let (mut node, mut client, _) = triple();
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
        let (mut node, _, memory) = triple();
        scribble(&memory, SLOTS_START, word);
        assert_eq!(node.receive(&mut Vec::new()), Err(SCRIBBLED));
    }
    let (mut node, _, memory) = triple();
    scribble(&memory, DOWN_CONSUMED, 3);
    assert_eq!(node.send(&[0; 2000]), Err(SCRIBBLED));
}

#[test]
fn a_client_cannot_shrink_the_memory() {
    let (_node, fd) = RingEnd::create(CAPACITY).unwrap();
    assert!(File::from(fd).set_len(0).is_err());
}

#[test]
fn every_page_of_a_ring_exists_before_it_is_touched() {
    let (_node, fd) = RingEnd::create(Capacity { up_slots: 512, down_slots: 128 }).unwrap();
    let metadata = File::from(fd).metadata().unwrap();
    assert!(metadata.blocks() * 512 >= metadata.len());
}

#[test]
fn memory_that_could_shrink_is_refused() {
    let (_, _, mut memory) = triple();
    let mut unsealed = tempfile::tempfile().unwrap();
    std::io::copy(&mut memory, &mut unsealed).unwrap();
    assert!(RingEnd::attach(unsealed.into()).is_err());
}

/// Any word, or one near those that a ring holds.
fn word() -> impl Strategy<Value = u64> {
    let slot = (0..12u64, 0..520u64).prop_map(|(sequence, length)| sequence << 16 | length);
    prop_oneof![any::<u64>(), 0..12u64, slot]
}

proptest! {
    #[test]
    fn a_head_is_accepted_only_if_it_describes_the_memory(index in 0..4usize, word in word()) {
        let (_, _, memory) = triple();
        scribble(&memory, 8 * index as u64, word);
        let head = [u64::from_le_bytes(*b"TAILRING"), 1, CAPACITY.up_slots, CAPACITY.down_slots];
        prop_assert_eq!(RingEnd::attach(memory.into()).is_ok(), word == head[index]);
    }

    #[test]
    fn whatever_a_peer_writes_an_end_does_bounded_work(
        steps in vec((0..10u64, word(), 0..3000usize), 1..20),
    ) {
        let (mut node, mut client, memory) = triple();
        for (place, word, bytes) in steps {
            let _ = client.send(&vec![1; bytes]);
            let _ = client.receive(&mut Vec::new());
            let offset = if place < 4 { 128 * (place + 1) } else { SLOTS_START + 512 * (place - 4) };
            scribble(&memory, offset, word);

            let mut received = Vec::new();
            let result = node.receive(&mut received);
            prop_assert!(received.len() <= 4 * SLOT_DATA_BYTES);
            prop_assert!(result != Ok(false) || received.is_empty());
            prop_assert!(result.is_ok() || !node.arm(true, false), "it would sleep on garbage");
            let sent = node.send(&vec![2; bytes]).unwrap_or(0);
            // A lap, and one more that the peer claims to have read.
            prop_assert!(sent <= bytes.min(2 * 2 * SLOT_DATA_BYTES));
            node.take_doorbell();
        }
    }
}
