//! Two windows, on a model of a NIC that forgives nothing.

use std::collections::VecDeque;

use proptest::prelude::*;
use tailrace_nic::rdma::{Message, Window};

struct End {
    window: Window,
    depth: usize,
    to_send: u32,
    received: u32,
    wants_input: bool,
    /// Posted, and not yet taken by the wire.
    posted: VecDeque<Message>,
    /// What holds a place in the send queue: all that no polled completion has covered.
    unfinished: VecDeque<Message>,
    receives: u32,
    used_receives: u32,
    /// `None` is for a send.
    completions: VecDeque<Option<Message>>,
}

impl End {
    fn new(depth: u32, peer_depth: u32, to_send: u32, spare: u32) -> Self {
        let (posted, unfinished, completions) = Default::default();
        let (window, receives) = (Window::new(depth, peer_depth), depth + spare);
        let depth = depth as usize;
        Self {
            window,
            depth,
            to_send,
            received: 0,
            wants_input: true,
            posted,
            unfinished,
            receives,
            used_receives: 0,
            completions,
        }
    }

    fn flush(&mut self) {
        self.receives += std::mem::take(&mut self.used_receives);
        while let Some(message) = self.window.poll_message(self.to_send > 0, self.wants_input) {
            assert!(self.unfinished.len() < self.depth, "the send queue is full");
            assert!(self.unfinished.iter().all(|other| other.buffer != message.buffer));
            assert!((message.buffer as usize) < self.depth);
            self.to_send -= u32::from(message.has_data);
            self.unfinished.push_back(message);
            self.posted.push_back(message);
        }
    }

    fn poll(&mut self) {
        match self.completions.pop_front() {
            Some(Some(message)) => {
                self.window.handle_message(message.has_data, message.credits).unwrap();
                self.received += u32::from(message.has_data);
                self.used_receives += 1;
            }
            Some(None) => {
                while !self.unfinished.pop_front().unwrap().signalled {}
                self.window.handle_sent();
            }
            None => {}
        }
    }

    /// Returns false if the other end was not ready.
    fn transmit(&mut self, other: &mut Self) -> bool {
        let Some(message) = self.posted.pop_front() else { return true };
        let Some(left) = other.receives.checked_sub(1) else { return false };
        other.receives = left;
        other.completions.push_back(Some(message));
        self.completions.extend(message.signalled.then_some(None));
        true
    }
}

/// Takes `steps`, and then fair turns. Returns whether no receiver was overrun.
fn run(depths: [u32; 2], to_send: [u32; 2], spare: u32, steps: &[(bool, u8)]) -> bool {
    let [mut first, mut second] =
        [0, 1].map(|at| End::new(depths[at], depths[1 - at], to_send[at], spare));
    let fair = [4, 0, 1, 2].into_iter().flat_map(|step| [(false, step), (true, step)]).cycle();
    for (is_second, step) in steps.iter().copied().chain(fair.take(20_000)) {
        let (own, other) =
            if is_second { (&mut second, &mut first) } else { (&mut first, &mut second) };
        match step {
            0 => own.flush(),
            1 => own.poll(),
            2 if !own.transmit(other) => return false,
            3 | 4 => own.wants_input = step == 4,
            _ => {}
        }
    }
    assert_eq!([second.received, first.received], to_send);
    assert!(first.posted.is_empty() && second.posted.is_empty(), "they never fall silent");
    true
}

proptest! {
    #[test]
    fn nothing_is_overrun_and_everything_arrives(
        depths in [1..=16u32, 1..=16u32],
        to_send in [0..200u32, 0..200u32],
        runs in prop::collection::vec(((any::<bool>(), 0..5u8), 1..20usize), 0..300),
    ) {
        let steps: Vec<_> = runs.into_iter().flat_map(|(step, count)| vec![step; count]).collect();
        prop_assert!(run(depths, to_send, Window::SPARE_RECEIVES, &steps));
    }
}

#[test]
fn both_spare_receives_are_needed() {
    // The first end polls nothing, while the second fills its window and then returns two halves.
    let half = [(false, 2), (true, 1), (true, 1), (true, 0), (true, 2)];
    let steps =
        [&[(true, 0), (true, 2), (true, 2), (true, 1), (true, 1), (false, 0)][..], &half, &half]
            .concat();
    assert!(run([2, 2], [2, 2], Window::SPARE_RECEIVES, &steps));
    assert!(!run([2, 2], [2, 2], Window::SPARE_RECEIVES - 1, &steps));
}

#[test]
fn a_peer_that_breaks_the_rules_is_refused() {
    let mut window = Window::new(4, 4);
    assert!(window.handle_message(true, 1).is_err(), "nothing was sent");
    assert!(window.handle_message(false, 0).is_err());
    assert!(window.handle_message(true, u32::MAX).is_err());
    (0..4).for_each(|_| window.handle_message(true, 0).unwrap());
    assert!(window.handle_message(true, 0).is_err());
}
