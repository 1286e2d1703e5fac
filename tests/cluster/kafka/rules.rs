//! What a well-formed request gets.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;
use tailrace_client::Transport;
use tailrace_harness::await_value;

use super::requests::*;
use super::{Broker, Link, frame};
use crate::support::run;

fn result<T>(code: i16, value: T) -> Result<T, ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

impl Link {
    pub(super) fn try_produce(&mut self, request: &ProduceRequest) -> Result<i64, ResponseError> {
        let answer = &self.call(8, request).responses[0].partition_responses[0];
        result(answer.error_code, answer.base_offset)
    }

    /// Tries again where a client would.
    fn produce(&mut self, batch: Vec<u8>) -> Result<i64, ResponseError> {
        let request = produce(batch);
        await_value("a leader", || {
            Some(self.try_produce(&request)).filter(|own| *own != Err(NotLeaderOrFollower))
        })
        .unwrap()
    }

    fn receive_records(&mut self) -> Result<Vec<i64>, ResponseError> {
        let answer = self.receive::<FetchRequest>(12).responses.remove(0).partitions.remove(0);
        let sets = RecordBatchDecoder::decode_all(&mut answer.records.unwrap()).unwrap();
        result(
            answer.error_code,
            sets.iter().flat_map(|set| &set.records).map(|record| record.offset).collect(),
        )
    }

    fn fetch(&mut self, offset: i64, bytes: i32) -> Result<Vec<i64>, ResponseError> {
        self.send(&frame(12, &fetch(offset, bytes, 0))).receive_records()
    }

    fn offset_at(&mut self, timestamp: i64) -> (i64, i64) {
        let answer = &self.call(5, &list_offsets(timestamp)).topics[0].partitions[0];
        (answer.offset, answer.timestamp)
    }
}

#[test]
fn every_version_that_is_listed_is_answered_and_documented() {
    let broker = Broker::start();
    let listed = broker.link().call(3, &ApiVersionsRequest::default());
    for (api, version, request) in samples(&listed) {
        assert!(broker.link().send(&request).receive_frame().is_some(), "{api:?} {version}");
    }
    for own in &listed.api_keys {
        let row = format!(
            "| {:?} | {}–{} |",
            ApiKey::try_from(own.api_key).unwrap(),
            own.min_version,
            own.max_version
        );
        assert!(include_str!("../../../docs/kafka.md").contains(&row), "{row}");
    }
    let later = broker
        .link()
        .send(&frame(4, &ApiVersionsRequest::default()))
        .receive::<ApiVersionsRequest>(0);
    assert_eq!((later.error_code, later.api_keys), (UnsupportedVersion.code(), listed.api_keys));
}

#[test]
fn a_batch_that_comes_again_gets_its_first_offset_also_from_another_process() {
    let mut broker = Broker::start();
    let mut link = broker.link();
    let id =
        link.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0;
    assert_eq!(link.produce(batch((id, 2), &[b"early"])), Err(OutOfOrderSequenceNumber));
    assert_eq!(link.produce(batch((id, 0), &[b"a", b"b"])), Ok(0));
    run(&broker.cluster, "append t", b"native\n");
    assert_eq!(link.produce(batch((id, 2), &[b"c"])), Ok(3));
    broker.cluster.stop().unwrap();
    broker.cluster.resume(&[]).unwrap();

    let mut link = broker.link();
    assert_eq!(link.produce(batch((id, 2), &[b"c"])), Ok(3));
    assert_eq!(link.produce(batch((id, 0), &[b"a", b"b"])), Ok(0));
    assert_eq!(link.produce(batch((id, 3), &[b"d"])), Ok(4));
    assert_eq!(run(&broker.cluster, "read t", b""), b"a\nb\nnative\nc\nd\n");
    assert_ne!(
        link.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0,
        id
    );
}

#[test]
fn a_fetch_waits_for_any_writer_and_answers_keep_the_order_of_requests() {
    let broker = Broker::start();
    let mut link = broker.link();
    link.send(
        &[frame(12, &fetch(0, 1000, 30_000)), frame(3, &ApiVersionsRequest::default())].concat(),
    );
    run(&broker.cluster, "append t", b"native\n");
    assert_eq!(link.receive_records(), Ok(vec![0]));
    assert_eq!(link.receive::<ApiVersionsRequest>(3).error_code, 0);
}

#[test]
fn a_fetch_starts_inside_a_batch_passes_a_large_record_and_knows_its_range() {
    let broker = Broker::start();
    let mut link = broker.link();
    link.produce(plain(&[b"a", &[0; 100_000], b"ccc", b"dd"])).unwrap();
    assert_eq!(
        [link.fetch(1, 10), link.fetch(2, 1000), link.fetch(4, 1000)],
        [Ok(vec![1]), Ok(vec![2, 3]), Ok(vec![])]
    );
    assert_eq!(
        [link.fetch(5, 1000), link.fetch(-1, 1000)],
        [Err(OffsetOutOfRange), Err(OffsetOutOfRange)]
    );
    assert_eq!(
        [-2, -1, 2, 100_001].map(|time| link.offset_at(time)),
        [(0, -1), (4, -1), (1, 100_000), (-1, -1)]
    );
    run(&broker.cluster, "trim t --before 2", b"");
    assert_eq!([-2, 2].map(|time| link.offset_at(time)), [(2, -1), (2, 3)]);
    assert_eq!(link.fetch(1, 1000), Err(OffsetOutOfRange));
}

#[test]
fn all_that_a_producer_sent_without_acknowledgements_is_stored_though_it_closed_at_once() {
    let broker = Broker::start();
    broker.link().send(&frame(8, &produce(plain(&[b"a"])).with_acks(0)).repeat(2000));
    await_value("the records", || (broker.link().offset_at(-1).0 == 2000).then_some(())).unwrap();
}

#[test]
fn a_topic_that_is_made_again_has_no_committed_offset() {
    let broker = Broker::start();
    let mut link = broker.link();
    let found = |link: &mut Link| {
        let own = link.call(7, &committed()).topics.remove(0).partitions.remove(0);
        (own.committed_offset, own.metadata.unwrap().to_string())
    };
    let mut commit =
        |metadata: &str| link.call(8, &commit(7, metadata)).topics[0].partitions[0].error_code;
    assert_eq!([commit(&"x".repeat(5000)), commit("note")], [OffsetMetadataTooLarge.code(), 0]);
    assert_eq!(found(&mut link), (7, "note".into()));
    run(&broker.cluster, "stream delete t", b"");
    run(&broker.cluster, "append t", b"new\n");
    assert_eq!(await_value("a record", || link.produce(plain(&[b"a"])).ok()).unwrap(), 1);
    assert_eq!(found(&mut link), (-1, String::new()));
}

#[test]
fn a_stream_that_another_writer_has_to_itself_refuses_producers_until_that_closes() {
    let broker = Broker::start();
    let (mut link, client) = (broker.link(), broker.cluster.client(Transport::Tcp).unwrap());
    let writer = client.exclusive_writer(&client.stream("t").unwrap()).unwrap();
    assert_eq!(link.produce(plain(&[b"a"])), Err(PolicyViolation));
    writer.close().unwrap();
    assert_eq!(await_value("a record", || link.produce(plain(&[b"b"])).ok()).unwrap(), 0);
}
