//! What is particular to RDMA links, in a guest.

mod common;

use std::process;
use std::sync::atomic::Ordering::SeqCst;

use common::Node;
use tailrace_harness::{await_value, memory_mib};
use tailrace_nic::{Closed, Connection, Transport};

fn pinned_kib() -> f64 {
    memory_mib(process::id(), "VmPin").unwrap() * 1024.0
}

mod guest {
    use super::*;
    use tailrace_harness::guest;

    #[test]
    fn a_thousand_links_take_little_memory_and_give_it_back() {
        if !guest::is_in_guest().unwrap() {
            return;
        }
        let node = Node::start(false);
        let mut client = node.client(Some(Transport::Rdma));
        let links = Vec::from_iter((0..1000).map(|slot| client.connect(slot)));
        // All at once, which is the most that a completion queue has to hold.
        (0..).zip(&links).for_each(|(number, &link)| client.send(link, number, 3000));
        client.drive(|end| end.received.len() == 1000);
        let each_end_kib = pinned_kib() / 2000.0;
        println!("{each_end_kib:.1} KiB pinned for each end of a link");
        assert!((81.0..100.0).contains(&each_end_kib));

        drop(client);
        await_value("the memory to be freed", || {
            node.set_paused(false);
            (pinned_kib() == 0.0).then_some(())
        })
        .unwrap();
        assert_eq!(node.shared.closed.load(SeqCst), 1000);
    }

    #[test]
    fn after_a_break_auto_dials_tcp_and_rdma_dials_rdma() {
        if !guest::is_in_guest().unwrap() {
            return;
        }
        let node = Node::start(false);
        for transport in [Transport::Auto, Transport::Rdma] {
            let mut client = node.client(Some(transport));
            let link = client.connect(0);
            client.exchange(link, 1, 10);
            guest::break_queue_pairs(process::id()).unwrap();
            client.drive(|end| end.closed.len() == 1);
            assert!(matches!(client.end.closed[0], Closed::Rdma(_)), "{:?}", client.end.closed);
            assert_eq!(matches!(client.dial(), Connection::Rdma(..)), transport == Transport::Rdma);
            let link = client.connect(0);
            client.exchange(link, 2, 10);
        }
    }
}
