//! What a request that is cut, garbled or too large gets.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use tailrace_harness::await_value;
use tailrace_kafka::batch::Head;

use super::requests::*;
use super::{Broker, frame, with_length};

#[test]
fn each_bad_batch_gets_kafkas_own_error_and_nothing_is_stored() {
    let broker = Broker::start();
    let (mut link, good) = (broker.link(), plain(&[b"a"]));
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let with_attributes = |attributes: i16, records: &[u8]| {
        let (head, mut batch) = (Head::parse(&good).unwrap().0, [&good[..61], records].concat());
        Head { attributes: attributes.into(), ..head }.seal(&mut batch);
        batch
    };
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(0), 256 << 20), 1).unwrap();
    for (request, error) in [
        (produce(changed(good.len() - 2, b'b')), CorruptMessage),
        (produce(good[..good.len() - 1].into()), CorruptMessage),
        (produce(changed(16, 1)), InvalidRecord),
        (produce(good.repeat(2)), InvalidRecord),
        (produce(Vec::new()), InvalidRecord),
        (produce(with_attributes(0, b"garbled")), InvalidRecord),
        (produce(with_attributes(1, b"garbled")), CorruptMessage),
        (produce(with_attributes(5, &good[61..])), UnsupportedCompressionType),
        (produce(with_attributes(4, &bomb)), MessageTooLarge),
        (produce(plain(&[b"a", &vec![0; 1 << 20]])), MessageTooLarge),
        (produce(with_attributes(16, &good[61..])), TransactionalIdAuthorizationFailed),
        (
            produce(good.clone()).with_transactional_id(Some(TransactionalId("x".into()))),
            TransactionalIdAuthorizationFailed,
        ),
        (produce(good.clone()).with_acks(2), InvalidRequiredAcks),
    ] {
        assert_eq!(link.try_produce(&request), Err(error));
    }
    for (name, partition, error) in [
        ("t", 1, UnknownTopicOrPartition),
        ("none", 0, UnknownTopicOrPartition),
        ("_kafka-slot-0", 0, InvalidTopicException),
    ] {
        let mut request = produce(good.clone());
        (request.topic_data[0].name.0, request.topic_data[0].partition_data[0].index) =
            (name.into(), partition);
        assert_eq!(link.try_produce(&request), Err(error));
    }
    assert_eq!(link.try_produce(&produce(good)), Ok(0));
    assert!(broker.cluster.memory_mib("VmHWM").unwrap() < 200.0);
}

#[test]
fn a_request_that_cannot_be_understood_closes_its_connection() {
    let broker = Broker::start();
    let metadata = frame(1, &metadata());
    // Each name is empty, and would take forty times as much in memory.
    let long_list =
        [&metadata[4..14], &4_000_000u32.to_be_bytes()[..], &vec![0; 8_000_000]].concat();
    for request in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        ((16u32 << 20) + 1).to_be_bytes().into(),
        (-1i32).to_be_bytes().into(),
        with_length(&[]),
        with_length(&metadata[4..metadata.len() - 1]),
        with_length(&[0x7f, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
        with_length(&long_list),
        frame(13, &MetadataRequest::default()),
        frame(0, &ConsumerGroupHeartbeatRequest::default()),
        frame(0, &AddOffsetsToTxnRequest::default()),
    ] {
        assert_eq!(broker.link().send(&request).receive_frame(), None, "{:?}", &request[..4]);
    }
    assert!(broker.link().send(&metadata).receive_frame().is_some());
    assert!(broker.cluster.memory_mib("VmHWM").unwrap() < 200.0);
}

#[test]
fn no_changed_request_ends_the_node() {
    let broker = Broker::start();
    let (samples, mut random) = (
        samples(&broker.link().call(3, &ApiVersionsRequest::default())),
        fastrand::Rng::with_seed(1),
    );
    for (.., sample) in samples.iter().cycle().take(30 * samples.len()) {
        let mut request = sample.clone();
        for _ in 0..random.usize(1..3) {
            request[random.usize(4..sample.len())] =
                [0, 1, 2, 0x7f, 0xff, random.u8(..)][random.usize(..6)];
        }
        let mut link = broker.link();
        _ = link.send(&request).0.shutdown(Shutdown::Write);
        while link.receive_frame().is_some() {}
    }
    assert_eq!(broker.link().call(3, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn clients_that_never_finish_a_request_or_never_read_hold_bounded_memory() {
    let broker = Broker::start();
    broker.link().try_produce(&produce(plain(&[&[0; 1_000_000]]))).unwrap();
    let mut deaf = broker.link();
    deaf.send(&frame(12, &fetch(0, 1 << 20, 0)).repeat(1000));
    let unfinished = [&(16u32 << 20).to_be_bytes()[..], &vec![0; 15 << 20]].concat();
    let mut links = Vec::from_iter((0..80).map(|_| broker.link()));
    links.iter_mut().for_each(|link| _ = link.0.write_all(&unfinished));
    assert_eq!(links[0].receive_frame(), None);
    await_value("an answer", || broker.link().try_produce(&produce(plain(&[b"a"]))).ok()).unwrap();
    assert!(broker.cluster.memory_mib("VmHWM").unwrap() < 900.0);
}
