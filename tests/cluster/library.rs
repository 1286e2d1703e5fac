//! The client library.

use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, zip};
use nix::sys::signal::Signal;
use tailrace_client::{Client, Draft, ErrorKind, Fate, Read, Transport};
use tailrace_harness::{await_value, signal};

use crate::support::*;

fn is_send<T: Send>(value: T) -> T {
    value
}

#[test]
fn async_calls_run_on_any_executor_beside_blocking_ones() {
    let cluster = start("--durability memory --shards 2");
    for transport in TRANSPORTS {
        let client =
            block_on(Client::builder(&cluster.address()).transport(transport).connect_async())
                .unwrap();
        let stream = block_on(client.create_stream_async(&transport.to_string())).unwrap();
        let writing = async {
            let mut writer = client.writer_async().await.unwrap();
            for index in 0..20_000u32 {
                let value = index.to_le_bytes();
                match index % 100 {
                    0 => writer.append_async(&stream, &value).await.unwrap(),
                    _ => drop(writer.submit_async(&[Draft::new(&stream, &value)]).await.unwrap()),
                }
            }
            let last = writer.submit_eager_async(&[Draft::new(&stream, b"last")]).await.unwrap();
            assert_eq!(last.await.unwrap().offset(), 20_000);
            assert_eq!(writer.close_async().await.unwrap(), 20_001);
        };
        let reading = async {
            let mut reader = client.read_async(Read::stream(&stream).follow()).await.unwrap();
            for index in 0..20_000u32 {
                // A future that is dropped half way loses nothing.
                let at_once = poll_once(reader.receive_async())
                    .await
                    .map(|record| record.unwrap().unwrap().value().to_vec());
                let value = match at_once {
                    Some(value) => value,
                    None => reader.receive_async().await.unwrap().unwrap().value().to_vec(),
                };
                assert_eq!(value, index.to_le_bytes());
            }
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let (other, mut writer) =
                        (client.create_stream("other").unwrap(), client.writer().unwrap());
                    (0..500).for_each(|_| writer.append(&other, b"blocking").unwrap());
                });
            }
            block_on(is_send(zip(writing, reading)));
        });
    }
    assert_eq!(run(&cluster, "check-tail other", b""), b"3000\n");
}

#[test]
fn an_entry_of_the_largest_size_spans_streams_and_takes_consecutive_positions() {
    let cluster = start("--shards 2");
    for transport in TRANSPORTS {
        let client = cluster.client(transport).unwrap();
        let streams = ["a", "b"].map(|name| client.create_stream(name).unwrap());
        let mut writer = client.writer().unwrap();
        for (records, bytes) in [(4, 1 << 20), (65_536, 64)] {
            let expected: Vec<_> = (0..records).map(|index| vec![index as u8; bytes]).collect();
            let entry: Vec<_> = (0..records)
                .map(|index| Draft::new(&streams[index % 2], &expected[index]))
                .collect();
            let placed = writer.submit_eager(&entry).unwrap().wait().unwrap();
            assert!(values(&client, Read::log().from(placed.position())) == expected);
        }

        let error = writer.append(&streams[0], &vec![0; (1 << 20) + 1]).unwrap_err();
        assert_eq!((error.kind(), error.fate()), (ErrorKind::Limit, Some(Fate::NotWritten)));
        assert_eq!(writer.submit(&[]).unwrap_err().kind(), ErrorKind::Invalid);
        writer.append(&streams[0], b"").unwrap();
    }
}

#[test]
#[ignore = "slow"]
fn ten_thousand_writers_and_streams_work_and_survive_a_restart() {
    let mut cluster = start("--durability memory --shards 2");
    let client = cluster.client(Transport::Ring).unwrap();
    let open = |index: usize| {
        (client.create_stream(&format!("stream-{index}")).unwrap(), client.writer().unwrap())
    };
    let mut all: Vec<_> = (0..10_000).map(open).collect();
    for round in 0..2 {
        let submit = |(stream, writer): &mut (_, tailrace_client::Writer)| {
            writer.submit(&[Draft::new(stream, &[round; 4000])]).unwrap()
        };
        let pending: Vec<_> = all.iter_mut().map(submit).collect();
        pending.into_iter().for_each(|pending| pending.wait().unwrap());
        assert!(cluster.memory_mib("VmHWM").unwrap() < 512.0);
        cluster.stop().unwrap();
        cluster.resume(&[]).unwrap();
    }
    let streams = client.streams().unwrap();
    assert!(streams.len() == 10_000 && streams.iter().all(|info| info.next_offset() == 2));
    for (stream, _) in all.iter().step_by(97) {
        assert_eq!(values(&client, Read::stream(stream)), [[0; 4000], [1; 4000]]);
    }
}

#[test]
fn client_a_failed_append_says_what_is_known_and_the_close_settles_it() {
    let cluster = patient();
    let follower = cluster.pids().unwrap()[1];
    let client =
        Client::builder(&cluster.address()).timeout(Duration::from_secs(5)).connect().unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    writer.append(&stream, b"acknowledged").unwrap();
    signal(follower, Signal::SIGSTOP).unwrap();
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{follower}/stat")).unwrap().contains(") T ");
    await_value("the follower to pause", || is_stopped().then_some(())).unwrap();
    let errors = [b"sent", b"kept"]
        .map(|value| writer.append(&stream, value).err().map(|error| (error.kind(), error.fate())));
    signal(follower, Signal::SIGCONT).unwrap();
    assert_eq!(
        errors,
        [Fate::Unknown, Fate::NotWritten].map(|fate| Some((ErrorKind::TimedOut, Some(fate))))
    );
    assert_eq!(writer.close().unwrap(), 2);
    assert_eq!(values(&client, Read::log()), [&b"acknowledged"[..], b"sent"]);
}

#[test]
fn a_ring_to_a_node_without_a_sequencer_is_relayed_and_without_a_ring_auto_says_why_not() {
    let cluster = start("--durability memory --shards 2");
    let hide =
        |id| std::fs::remove_file(cluster.dir.path().join(format!("node-{id}/ring.sock"))).unwrap();
    hide(1);
    hide(2);
    let input = sample(5000);
    run(&cluster, "append s --transport ring --eager", &input);
    assert!(run(&cluster, "read s --transport ring", b"") == input);

    hide(3);
    assert_fails(
        &attempt(&cluster, "check-tail --transport ring", b""),
        1,
        "offers a ring on this host",
    );
    let output = attempt(&cluster, "check-tail", b"");
    assert_eq!(
        (text(&output.stdout), text(&output.stderr).starts_with("using tcp: ")),
        ("5000\n".into(), true)
    );
}

#[test]
fn what_is_submitted_leaves_by_itself_though_nothing_waits() {
    let cluster = in_memory();
    let watcher = cluster.client(Transport::Tcp).unwrap();
    for (round, transport) in (1..).zip(TRANSPORTS) {
        let client = cluster.client(transport).unwrap();
        let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
        // A link that comes up would send them too.
        writer.append(&stream, b"first").unwrap();
        let entry = [tailrace_client::Draft::new(&stream, b"x")];
        let _pending =
            [(); 10].map(|()| futures_lite::future::block_on(writer.submit_async(&entry)).unwrap());
        let have_come = || (watcher.check_tail(None).unwrap() == 11 * round).then_some(());
        tailrace_harness::await_value("the entries", have_come).unwrap();
    }
}
