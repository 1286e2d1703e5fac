//! What every transport must do, with an echoing core at one end and a client's links at the other.

mod common;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use common::Node;
use tailrace_harness::await_value;
use tailrace_nic::Transport;
use tailrace_wire::{Outbox, limits};

/// The transport, or `None` for rings, and whether the handshake has TLS.
type By = (Option<Transport>, bool);

macro_rules! suite {
    ($($test:ident,)*) => {
        mod ring {
            $(#[test] fn $test() { super::$test((None, false)) })*
        }

        mod tcp {
            $(#[test] fn $test() { super::$test((Some(super::Transport::Tcp), false)) })*
        }

        mod tls {
            $(#[test] fn $test() { super::$test((Some(super::Transport::Tcp), true)) })*
        }

        #[cfg(feature = "rdma")]
        mod guest {
            #[test]
            fn rdma() {
                use super::*;
                use tailrace_harness::guest;
                if guest::is_in_guest().unwrap() {
                    $(
                        let before = guest::counters().unwrap()["rdma_sends"];
                        $test((Some(Transport::Rdma), true));
                        let after = guest::counters().unwrap();
                        assert!(after["rdma_sends"] > before && after["send_rnr_err"] == 0, "{after:?}");
                    )*
                }
            }
        }
    };
}

suite! {
    frames_of_every_size_keep_their_order_and_no_wake_up_is_lost,
    a_receiver_that_takes_nothing_pushes_back_and_then_gets_everything,
    a_client_that_is_slow_to_read_holds_up_only_itself,
    a_nodes_death_closes_the_link,
    a_clients_death_closes_the_link_and_no_other,
    a_new_link_gets_nothing_of_the_last,
}

fn frames_of_every_size_keep_their_order_and_no_wake_up_is_lost((by, has_tls): By) {
    let node = Node::start(has_tls);
    let mut client = node.client(by);
    let link = client.connect(0);
    let sizes =
        (0..1100).chain(4060..4100).chain([32 << 10, 1 << 20, limits::FRAME_BYTES_MAX - 24, 0]);
    let expected: Vec<_> = (0..).zip(sizes.clone().chain(sizes)).collect();
    let (singly, together) = expected.split_at(expected.len() / 2);
    singly.iter().for_each(|&(number, bytes)| client.exchange(link, number, bytes));
    together.iter().for_each(|&(number, bytes)| client.send(link, number, bytes));
    client.drive(|end| end.received.len() == expected.len());
    assert!(client.end.received == expected);
}

fn a_receiver_that_takes_nothing_pushes_back_and_then_gets_everything((by, has_tls): By) {
    // TCP's own buffers take many megabytes.
    let frames = if by == Some(Transport::Tcp) { 1000 } else { 40 };
    let node = Node::start(has_tls);
    let mut client = node.client(by);
    let link = client.connect(0);
    client.exchange(link, 0, 0);
    node.set_paused(true);
    (1..=frames).for_each(|number| client.send(link, number, 100_000));
    (0..200).for_each(|_| client.turn(Duration::from_millis(1)));
    assert!(client.links.backlog_bytes(link) as u64 > frames * 50_000);
    node.set_paused(false);
    client.drive(|end| end.received.len() as u64 > frames);
    assert!(client.end.received.iter().map(|&(number, _)| number).eq(0..=frames));
}

fn a_client_that_is_slow_to_read_holds_up_only_itself((by, has_tls): By) {
    let node = Node::start(has_tls);
    let (mut slow, mut quick) = (node.client(by), node.client(by));
    let (link, other) = (slow.connect(0), quick.connect(0));
    slow.exchange(link, 0, 0);
    (1..=20).for_each(|number| slow.send(link, number, 100_000));
    await_value("echoes to pile up", || {
        slow.links.flush();
        (node.shared.echoed.load(SeqCst) > 20).then_some(())
    })
    .unwrap();
    (0..100).for_each(|number| quick.exchange(other, number, 100));
    slow.drive(|end| end.received.len() > 20);
    assert!(slow.end.received.iter().map(|&(number, _)| number).eq(0..=20));
}

fn a_nodes_death_closes_the_link((by, has_tls): By) {
    let node = Node::start(has_tls);
    let mut client = node.client(by);
    let link = client.connect(0);
    client.exchange(link, 0, 0);
    node.set_paused(true);
    client.send(link, 1, 1 << 20);
    client.links.flush();
    drop(node);
    client.drive(|end| end.closed.len() == 1);
    assert_eq!(client.end.received, [(0, 0)]);
}

fn a_clients_death_closes_the_link_and_no_other((by, has_tls): By) {
    let node = Node::start(has_tls);
    let (mut dying, mut living) = (node.client(by), node.client(by));
    let (link, other) = (dying.connect(0), living.connect(0));
    dying.exchange(link, 0, 0);
    dying.send(link, 1, 1 << 20);
    dying.links.flush();
    drop(dying);
    await_value("the close", || (node.shared.closed.load(SeqCst) == 1).then_some(())).unwrap();
    living.exchange(other, 7, 100_000);
    assert_eq!((living.end.received, living.end.closed.len()), (vec![(7, 100_000)], 0));
}

fn a_new_link_gets_nothing_of_the_last((by, has_tls): By) {
    let node = Node::start(has_tls);
    let mut client = node.client(by);
    // It keeps the same buffers and completion queues in use.
    let steady = client.connect(1);
    for round in 0..20 {
        let link = client.connect(0);
        client.end.received.clear();
        client.exchange(link, round, 5000);
        assert_eq!(client.end.received, [(round, 5000)]);
        (100..110).for_each(|number| client.send(link, number, 30_000));
        client.links.flush();
        client.links.close(link);
        client.drive(|end| end.closed.len() as u64 > round);
    }
    client.exchange(steady, 999, 10);
}
