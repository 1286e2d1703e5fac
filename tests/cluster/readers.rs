//! Readers as streams, with timeouts, cursors and prefixes, and the writer that threads share.

use std::thread;
use std::time::Duration;

use futures_lite::{StreamExt, future};
use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{Draft, ErrorKind, Fate, OwnedRecord, Placement, Read, Transport, within};
use tailrace_harness::{await_value, signal};

use crate::support::*;

#[test]
fn threads_share_a_writer_that_gets_over_a_failure() {
    let cluster = in_memory();
    let client = cluster.client(Transport::Ring).unwrap();
    let (stream, writer) =
        (client.create_stream("s").unwrap(), client.shared_writer(Placement::Inline));
    thread::scope(|scope| {
        for id in 0..4 {
            let (stream, writer) = (&stream, &writer);
            scope.spawn(move || {
                (0..200).for_each(|number| writer.append(stream, &[id, number]).unwrap())
            });
        }
    });
    let mut read = values(&client, Read::stream(&stream));
    read.sort_by_key(|value| value[0]);
    assert!(
        read.into_iter().eq((0..4).flat_map(|id| (0..200).map(move |number| vec![id, number])))
    );

    let (gone, pinned) = (client.create_stream("gone").unwrap(), writer.pinned().unwrap());
    client.delete_stream(&gone).unwrap();
    assert_eq!(writer.append(&gone, b"x").unwrap_err().kind(), ErrorKind::NoSuchStream);
    assert_eq!(pinned.append(&stream, b"x").unwrap_err().fate(), Some(Fate::NotWritten));
    let placed =
        writer.submit_eager(&[Draft::new(&stream, b"again")], Some(800)).unwrap().wait().unwrap();
    assert_eq!(placed.offset(), 800);
}

#[test]
fn a_timeout_loses_no_record_while_another_thread_drives() {
    let cluster = in_memory();
    for transport in TRANSPORTS {
        let client = cluster.client(transport).unwrap();
        let stream = client.create_stream(&transport.to_string()).unwrap();
        let [mut timed, mut patient] =
            [(); 2].map(|()| client.read(Read::stream(&stream).follow()).unwrap());
        assert_eq!(
            timed.receive_timeout(Duration::from_millis(5)).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        thread::scope(|scope| {
            scope.spawn(|| patient.receive().unwrap().unwrap().offset());
            for timeout_ms in [0, 1, 30] {
                assert!(timed.receive_timeout(Duration::from_millis(timeout_ms)).is_err());
            }
            client.writer().unwrap().append(&stream, b"first").unwrap();
        });
        client.writer().unwrap().append(&stream, b"second").unwrap();
        for expected in ["first", "second"] {
            let poll =
                || Some(text(within(Duration::ZERO, timed.receive_async())?.unwrap()?.value()));
            assert_eq!(await_value("a record", poll).unwrap(), expected);
        }
    }
}

#[test]
fn a_prefix_is_read_in_the_logs_order_as_a_stream_of_owned_records() {
    let cluster = in_memory();
    let client = cluster.client(Transport::Tcp).unwrap();
    let mut follower = client.read(Read::prefix("orders/").follow()).unwrap();
    for name in ["orders/b", "other", "orders/a", "orders", "orders/b"] {
        run(&cluster, &format!("append {name}"), name.as_bytes());
    }
    run(&cluster, "trim other --before 1", b"");
    let expected = ["orders/b", "orders/a", "orders/b"];
    let records: Vec<OwnedRecord> =
        future::block_on((&mut follower).take(3).try_collect()).unwrap();
    drop(follower);
    assert!(
        records
            .iter()
            .map(|record| (record.stream().name(), text(record.value())))
            .eq(expected.map(|name| (name, name.into())))
    );
    assert_eq!(words(&text(&run(&cluster, "read orders/*", b""))), expected);
    assert_eq!(
        words(&text(&run(&cluster, "read orders/* --count 2 --cursor c", b""))),
        expected[..2]
    );
    assert_eq!(words(&text(&run(&cluster, "read orders/* --cursor c", b""))), expected[2..]);
    assert_eq!(words(&text(&run(&cluster, "read orders/b* --cursor c", b""))), ["orders/b"; 2]);
    assert_eq!(values(&client, Read::prefix("orders/").cursor("c")), [b""; 0]);
    run(&cluster, "append orders/*", b"itself");
    assert_eq!(run(&cluster, "read orders/*", b""), b"itself\n");
}

#[test]
fn a_reader_moves_its_cursor_past_what_the_program_has_come_back_from() {
    let cluster = in_memory();
    run(&cluster, "append s", numbers(0..5).as_bytes());
    let client = cluster.client(Transport::Ring).unwrap();
    let stream = client.stream("s").unwrap();
    let (read, saved) =
        (Read::stream(&stream).cursor("c"), || client.cursor(Some(&stream), "c").unwrap());
    let mut reader = client.read(read.clone()).unwrap();
    assert_eq!(saved(), Some(0));
    (0..2).for_each(|offset| assert_eq!(reader.receive().unwrap().unwrap().offset(), offset));
    await_value("a save", || saved().filter(|&offset| offset == 1)).unwrap();
    drop(reader);

    let mut reader = client.read(read.clone()).unwrap();
    assert_eq!(reader.receive().unwrap().unwrap().offset(), 1);
    reader.commit().unwrap();
    assert_eq!(saved(), Some(2));
    while reader.receive().unwrap().is_some() {}
    assert_eq!(saved(), Some(5));
}

#[test]
fn a_second_live_reader_of_a_cursor_is_told_that_it_wants_a_group() {
    let cluster = patient();
    run(&cluster, "append s", b"one");
    for transport in TRANSPORTS {
        let line = format!("read s --cursor by-{transport} --transport {transport}");
        let (first, mut output) = spawn(&cluster, &format!("{line} --follow"));
        assert_eq!(next_line(&mut output), "one");
        let second = attempt(&cluster, &format!("{line} --json"), b"");
        assert_fails(&second, 1, "use a group");
        assert_eq!(
            json_lines(text(&second.stderr).lines().last().unwrap().as_bytes())[0]["kind"],
            "InUse"
        );
        signal(first.0.id(), SIGKILL).unwrap();
        run(&cluster, &line, b"");
    }
}

#[test]
fn a_commit_ends_while_another_thread_keeps_moving_the_cursor() {
    let cluster = in_memory();
    run(&cluster, "append s", numbers(0..1000).as_bytes());
    let client = cluster.client(Transport::Tcp).unwrap();
    let cursor = client.open_cursor(Some(&client.stream("s").unwrap()), "c").unwrap();
    cursor.set(0).unwrap();
    thread::scope(|scope| {
        let commits = scope.spawn(|| (0..20).try_for_each(|_| cursor.commit()).unwrap());
        (0..1000)
            .cycle()
            .take_while(|_| !commits.is_finished())
            .for_each(|offset| cursor.set(offset).unwrap());
    });
    assert!(cursor.saved().is_some());
}
