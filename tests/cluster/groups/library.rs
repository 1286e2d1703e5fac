//! Groups in the Rust client.

use std::time::{Duration, Instant};

use futures_lite::{StreamExt, future};
use tailrace_client::{Client, Consume, Draft, ErrorKind, Stream, Transport, Verdict};
use tailrace_harness::await_value;

use crate::support::*;

fn append(client: &Client, stream: &Stream, count: usize) {
    let (mut writer, entry) = (client.writer().unwrap(), [Draft::new(stream, b"job"); 1000]);
    (0..count)
        .step_by(1000)
        .for_each(|done| drop(writer.submit(&entry[..(count - done).min(1000)]).unwrap()));
    writer.flush().unwrap();
}

#[test]
fn a_job_that_overruns_goes_to_another_worker_and_the_first_is_told() {
    let cluster = in_memory();
    let [one, other] = TRANSPORTS.map(|transport| cluster.client(transport).unwrap());
    let jobs = one.create_stream("jobs").unwrap();
    append(&one, &jobs, 1);
    let consume = Consume::new(&jobs, "g").ack_wait(Duration::from_secs(1));
    let first = one.consume(consume.clone()).unwrap().receive().unwrap().unwrap();
    let worker = other.consume(consume.follow()).unwrap();
    let second = worker.receive().unwrap().unwrap();
    assert_eq!((first.attempt(), second.attempt(), second.value()), (1, 2, &b"job"[..]));
    assert_eq!(first.ack().unwrap_err().kind(), ErrorKind::TooLate);
    assert_eq!(
        worker.settle([&first], Verdict::Ack).wait().unwrap_err().kind(),
        ErrorKind::Invalid
    );
    second.ack().unwrap();
    assert_eq!(second.ack().unwrap_err().kind(), ErrorKind::TooLate);
    assert_eq!(
        worker.receive_timeout(Duration::from_millis(20)).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn a_consumer_is_a_stream_and_a_refused_job_waits_for_its_delay() {
    let cluster = in_memory();
    let client = cluster.client(Transport::Ring).unwrap();
    let jobs = client.create_stream("jobs").unwrap();
    append(&client, &jobs, 1);
    future::block_on(async {
        let mut consumer = client.consume_async(Consume::new(&jobs, "g")).await.unwrap();
        let (job, delay, refused_at) =
            (consumer.next().await.unwrap().unwrap(), Duration::from_millis(300), Instant::now());
        job.settle(Verdict::Refuse { delay: Some(delay), reason: None }).await.unwrap();
        let job = consumer.next().await.unwrap().unwrap();
        assert!(job.attempt() == 2 && refused_at.elapsed() >= delay);
        job.settle(Verdict::Ack).await.unwrap();
        assert!(consumer.next().await.is_none());
        consumer.close_async().await.unwrap();
    });
}

/// The workers' tokens have only write rights, with which they have to trim their group's stream.
fn work_behind_a_stuck_job(count: usize) {
    let fleet = fleet(3, GUARDED);
    let client = fleet.builder().unwrap().token(token(&fleet, "write").trim()).connect().unwrap();
    let jobs = client.create_stream("jobs").unwrap();
    append(&client, &jobs, 1 + count);
    let consume = Consume::new(&jobs, "g").ordered_by_key().ack_wait(Duration::from_secs(7200));
    let worker = client.consume(consume.clone()).unwrap();
    let (stuck, mut done) = (worker.receive().unwrap().unwrap(), 0);
    while let batch @ [_, ..] = &worker.receive_many(1000).unwrap()[..] {
        worker.settle(batch, Verdict::Ack).wait().unwrap();
        done += batch.len();
    }
    // Its commands have come to 8 bytes for each record, at least.
    let info = await_value("a trim", || {
        client.groups().unwrap().pop().filter(|info| info.state_bytes < 1 << 20)
    })
    .unwrap();
    assert_eq!((done, info.offset, info.lag, info.in_flight), (count, 0, 1, 1));
    let newcomer = client.consume(consume).unwrap();
    stuck.ack().unwrap();
    assert!(newcomer.receive().unwrap().is_none());
}

#[test]
fn a_stuck_job_does_not_make_its_groups_state_grow() {
    work_behind_a_stuck_job(300_000);
}

#[test]
#[ignore = "slow"]
fn nor_does_it_with_ten_million_done_behind_it() {
    work_behind_a_stuck_job(10_000_000);
}
