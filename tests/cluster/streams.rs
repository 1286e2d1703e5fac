//! Conditions, exclusive writers, cursors, trims and retention, as users meet them.

use std::io::{Read as _, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Barrier;
use std::{fs, thread};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use tailrace_client::{Draft, ErrorKind, Fate, Read, Retention, Transport};
use tailrace_harness::{Cluster, await_value};

use crate::support::*;

fn numbers(range: std::ops::Range<u32>) -> Vec<u8> {
    range.flat_map(|number| format!("{number}\n").into_bytes()).collect()
}

fn listed(cluster: &Cluster, what: &str) -> Vec<Value> {
    json_lines(&run(cluster, &format!("{what} list --json"), b""))
}

/// The space that the files in a directory take.
pub fn used_mib(dir: &Path) -> u64 {
    let files =
        fs::read_dir(dir).into_iter().flatten().filter_map(|file| file.ok()?.metadata().ok());
    files.map(|file| file.blocks() * 512).sum::<u64>() >> 20
}

#[test]
fn of_sixteen_racing_commands_with_one_condition_exactly_one_wins() {
    let cluster = in_memory();
    run(&cluster, "append s", b"first\n");
    let race = |index| {
        attempt(&cluster, "append s --if-offset 1 --acks", format!("{index}\nmore\n").as_bytes())
    };
    let outputs = thread::scope(|scope| {
        let racers = Vec::from_iter((0..16).map(|index| scope.spawn(move || race(index))));
        Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
    });
    let (won, lost): (Vec<_>, Vec<_>) =
        outputs.iter().enumerate().partition(|pair| pair.1.status.success());
    lost.iter().for_each(|(_, output)| assert_fails(output, 1, "next offset is 3 (not written)"));
    assert_eq!(
        (won.len(), &json_lines(&won[0].1.stdout)[1]),
        (1, &json!({"line": 2, "position": 2, "offset": 2}))
    );
    assert_eq!(text(&run(&cluster, "read s", b"")), format!("first\n{}\nmore\n", won[0].0));
}

#[test]
fn of_sixteen_racing_conditions_exactly_one_wins_while_the_leader_is_killed() {
    let mut fleet = fleet(3, "durability = \"memory\"");
    let clients = Vec::from_iter((0..16).map(|index| fleet.client(TRANSPORTS[index % 2]).unwrap()));
    let stream = clients[0].create_stream("s").unwrap();
    for offset in 0..3 {
        let (status, barrier) = (fleet.await_whole().unwrap(), Barrier::new(17));
        let results = thread::scope(|scope| {
            let racers = Vec::from_iter(clients.iter().map(|client| {
                scope.spawn(|| {
                    let mut writer = client.writer().unwrap();
                    (0..2).for_each(|_| _ = barrier.wait());
                    let pending =
                        writer.submit_if(&[Draft::new(&stream, b"mine")], offset).unwrap();
                    writer.send();
                    barrier.wait();
                    pending
                        .wait()
                        .map(|placed| placed.offset())
                        .map_err(|error| (error.next_offset(), error.fate()))
                })
            }));
            // With the follower paused, nothing is final before the leader dies.
            barrier.wait();
            fleet.signal(&status.sequencers[1..], SIGSTOP).unwrap();
            (0..2).for_each(|_| _ = barrier.wait());
            fleet.end(&status.sequencers[..1], SIGKILL).unwrap();
            fleet.signal(&status.sequencers[1..], SIGCONT).unwrap();
            Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
        });
        let count = |result| results.iter().filter(|&&text| text == result).count();
        assert_eq!(
            (count(Ok(offset)), count(Err((Some(offset + 1), Some(Fate::NotWritten))))),
            (1, 15)
        );
        fleet.start_nodes(&status.sequencers[..1]).unwrap();
    }
    assert_eq!(values(&clients[0], Read::stream(&stream)).len(), 3);
}

#[test]
fn a_writer_that_is_taken_over_gets_no_further_ack() {
    let cluster = in_memory();
    let (mut old, mut acks) = spawn(&cluster, "append s --exclusive --acks");
    let mut input = old.0.stdin.take().unwrap();
    input.write_all(b"old\n").unwrap();
    assert_eq!(next_line(&mut acks), r#"{"line":1}"#);
    assert_fails(&attempt(&cluster, "append s --exclusive", b"x\n"), 1, "--take-over");
    assert_fails(&attempt(&cluster, "append s", b"x\n"), 1, "an exclusive writer has the stream");
    run(&cluster, "append s --take-over", b"new\n");

    input.write_all(b"fenced\n").unwrap();
    let (mut rest, mut errors) = (String::new(), String::new());
    acks.read_to_string(&mut rest).unwrap();
    old.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    assert_eq!((&rest[..], old.0.wait().unwrap().code()), ("", Some(1)));
    assert!(errors.contains("another writer has taken the stream over"), "{errors}");
    run(&cluster, "append s", b"free\n");
    assert_eq!(run(&cluster, "read s", b""), b"old\nnew\nfree\n");
}

#[test]
fn a_cursor_resumes_holds_a_trim_and_outlives_a_restart() {
    let mut cluster = in_memory();
    run(&cluster, "append s", &numbers(0..100));
    run(&cluster, "append t", b"other\n");
    assert_eq!(run(&cluster, "read s --cursor c --count 30", b""), numbers(0..30));
    assert_eq!(run(&cluster, "read --cursor c --from 99", b""), b"99\nother\n");
    let trimmed = attempt(&cluster, "trim s --before 60", b"");
    assert_fails(&trimmed, 0, "s now starts at offset 30. The rest goes as cursor c passes it");
    assert_fails(&attempt(&cluster, "stream delete s", b""), 1, "the stream has cursors");
    cluster.stop().unwrap();
    cluster.resume(&[]).unwrap();

    let of_log = json!({"name": "c", "stream": null, "offset": 101, "lag": 0});
    assert_eq!(
        listed(&cluster, "cursor"),
        [of_log, json!({"name": "c", "stream": "s", "offset": 30, "lag": 70})]
    );
    assert!(text(&run(&cluster, "stream list", b"")).contains("cursor c"));
    let (mut follower, mut lines) = spawn(&cluster, "read s --cursor c --follow");
    (30..100).for_each(|number| assert_eq!(next_line(&mut lines), number.to_string()));
    await_value("the cursor", || (listed(&cluster, "cursor")[1]["lag"] == 0).then_some(()))
        .unwrap();
    assert_eq!(follower.stop().unwrap().code(), Some(143));
    assert_eq!(
        (run(&cluster, "read s --cursor c", b""), run(&cluster, "read s", b"")),
        (vec![], numbers(60..100))
    );

    assert_fails(&attempt(&cluster, "cursor delete c", b""), 1, "--stream or --log");
    run(&cluster, "cursor delete c --log", b"");
    run(&cluster, "cursor delete c", b"");
    assert_fails(&attempt(&cluster, "cursor delete c", b""), 1, "no such cursor");
}

#[test]
fn more_cursors_than_fit_a_page_are_all_listed() {
    let cluster = in_memory();
    let client = cluster.client(Transport::Auto).unwrap();
    let streams = ["a", "b"].map(|name| client.create_stream(name).unwrap());
    let names = Vec::from_iter((0..80).map(|number| format!("{number:0255}")));
    let all = Vec::from_iter(
        streams.iter().flat_map(|stream| names.iter().map(move |name| (Some(stream), &name[..]))),
    );
    all.iter().for_each(|&(stream, name)| client.set_cursor(stream, name, 0).unwrap());
    assert!(
        client.cursors().unwrap().iter().map(|cursor| (cursor.stream(), cursor.name())).eq(all)
    );
    assert_eq!(client.cursor(Some(&streams[0]), "1").unwrap(), None);
}

#[test]
fn a_read_below_the_trim_point_names_the_first_offset_that_is_left() {
    let cluster = start("--durability memory --shards 2");
    run(&cluster, "append s", &numbers(1000..2000));
    run(&cluster, "append t", b"kept\n");
    run(&cluster, "trim s --before 700", b"");
    let below = attempt(&cluster, "read s --from 3", b"");
    assert_fails(&below, 1, "the first that is left is offset 700");
    assert_eq!((below.stdout, run(&cluster, "read s", b"")), (vec![], numbers(1700..2000)));
    assert_fails(&attempt(&cluster, "trim s --before 1001", b""), 1, "nothing was trimmed");
    let stream = &listed(&cluster, "stream")[0];
    assert_eq!((&stream["first_offset"], &stream["bytes"]), (&json!(700), &json!(300 * 44)));

    let whole = attempt(&cluster, "read --count 2", b"");
    assert_fails(&whole, 0, "left out 700 records that had been trimmed");
    assert_eq!(whole.stdout, numbers(1700..1702));
    let client = cluster.client(Transport::Auto).unwrap();
    let mut reader =
        client.read(Read::stream(&client.stream("s").unwrap()).from(3).count(1)).unwrap();
    assert_eq!(reader.receive().unwrap_err().trimmed(), Some(3..700));
    assert_eq!(reader.receive().unwrap().unwrap().offset(), 700);

    run(&cluster, "stream delete s", b"");
    run(&cluster, "append s", b"anew\n");
    assert_eq!(
        (run(&cluster, "read", b""), run(&cluster, "check-tail s", b"")),
        (b"kept\nanew\n".into(), b"1\n".into())
    );
}

#[test]
fn a_read_starts_from_a_time_or_the_last_records_and_keys_pass_through() {
    let cluster = start("--durability memory --shards 2");
    for part in 0..4 {
        run(&cluster, "append s", &numbers(300 * part..300 * part + 300));
        run(&cluster, "append t --key k", b"between\n");
    }
    let records = json_lines(&run(&cluster, "read s --json", b""));
    for first in [0, 300, 900] {
        let time = records[first as usize]["timestamp"].as_str().unwrap();
        assert_eq!(run(&cluster, &format!("read s --since {time}"), b""), numbers(first..1200));
        assert_eq!(
            run(&cluster, &format!("read --since {time} --count 1"), b""),
            numbers(first..first + 1)
        );
    }
    for (flags, expected) in [
        ("--since 1day", 0..1200),
        ("--since 2500-01-01", 0..0),
        ("--last 3", 1197..1200),
        ("--last 9999", 0..1200),
    ] {
        assert_eq!(run(&cluster, &format!("read s {flags}"), b""), numbers(expected));
    }
    assert_fails(&attempt(&cluster, "read s --last 1 --from 1", b""), 2, "cannot be used with");

    let keyless = attempt(&cluster, r"append t --key-separator \t", b"a\t1\t2\n\tb\nnone\n");
    assert_fails(&keyless, 1, "line 3: it has no \"\\t\" to end its key");
    assert_eq!(run(&cluster, "read t --last 3 --key-separator =", b""), b"k=between\na=1\t2\n=b\n");
}

#[test]
fn retention_is_set_in_parts_and_gives_the_disk_back_beside_a_stream_that_is_kept() {
    let cluster = in_memory();
    run(&cluster, "stream create bulk --max-bytes 4MiB", b"");
    run(&cluster, "stream set bulk --max-age 1h", b"");
    assert_fails(&attempt(&cluster, "stream set bulk", b""), 2, "--max-age");
    assert_fails(&attempt(&cluster, "stream set none --max-age 1h", b""), 1, "no stream named");
    let client = cluster.client(Transport::Auto).unwrap();
    let (bulk, slow) = (client.stream("bulk").unwrap(), client.create_stream("slow").unwrap());
    let retention = Retention::default().with_max_bytes(Some(4 << 20));
    assert_eq!(client.stream_info(&bulk).unwrap().retention().with_max_age(None), retention);

    let mut writer = client.writer().unwrap();
    for index in 0..6000_u32 {
        writer
            .submit(&[Draft::new(&bulk, &[7; 64 << 10]), Draft::new(&slow, &index.to_le_bytes())])
            .unwrap();
    }
    writer.close().unwrap();
    let is_small = |id| used_mib(&cluster.dir.path().join(format!("node-{id}/shard-0"))) < 120;
    let is_trimmed = || client.stream_info(&bulk).unwrap().bytes() < 5 << 20;
    await_value("the space", || (is_trimmed() && (1..=3).all(is_small)).then_some(())).unwrap();
    assert!(values(&client, Read::stream(&bulk)).len() >= 64);
    assert!(
        values(&client, Read::stream(&slow))
            .into_iter()
            .eq((0..6000_u32).map(|number| number.to_le_bytes()))
    );
    run(&cluster, "verify", b"");

    run(&cluster, "stream set bulk --max-bytes none --max-age 1ms", b"");
    await_value("the age", || {
        (client.stream_info(&bulk).unwrap().first_offset() == 6000).then_some(())
    })
    .unwrap();
}

#[test]
fn client_a_subscriber_that_stops_reading_while_writes_and_trims_go_on_hears_of_what_it_missed() {
    let cluster = start("--durability memory --shards 2");
    let (slow, client) =
        (cluster.client(Transport::Tcp).unwrap(), cluster.client(Transport::Ring).unwrap());
    let stream = client.create_stream("s").unwrap();
    let readers =
        [Read::stream(&stream), Read::log()].map(|read| slow.read(read.follow()).unwrap());
    let mut writer = client.writer().unwrap();
    for index in 0..5000 {
        writer.submit(&[Draft::new(&stream, &[index as u8; 64 << 10])]).unwrap();
        if index % 500 == 499 {
            writer.flush().unwrap();
            client.trim(&stream, index - 9).unwrap();
        }
    }
    let is_cleaned = |id| used_mib(&cluster.dir.path().join(format!("node-{id}/shard-0"))) < 110;
    await_value("the space", || (1..=3).all(is_cleaned).then_some(())).unwrap();

    for mut reader in readers {
        let (mut next, mut given) = (0, 0);
        while next < 5000 {
            match reader.receive() {
                Ok(record) => {
                    assert!(record.is_some_and(|record| record.offset() == next
                        && record.value() == [next as u8; 64 << 10]));
                    (next, given) = (next + 1, given + 1);
                }
                Err(error) => {
                    let trimmed = error.trimmed().unwrap();
                    assert!(
                        error.kind() == ErrorKind::Trimmed
                            && trimmed.start == next
                            && trimmed.end <= 4990
                    );
                    next = trimmed.end;
                }
            }
        }
        assert!((10..2500).contains(&given), "{given}");
    }
    assert!(cluster.memory_mib("VmHWM").unwrap() < 200.0);
}

#[test]
fn a_cursor_does_not_pass_what_is_unread_in_the_pipe() {
    let fleet = fleet(1, "durability = 'memory'");
    fed(&fleet, "append s", numbers(0..1000));
    let piped = |reader: &str| {
        let mut shell = std::process::Command::new("bash");
        shell.args(["-c", &format!("\"$0\" read s --cursor c | {reader}"), BINARY]);
        text(&shell.env("TAILRACE_CLUSTER", fleet.address(1)).output().unwrap().stdout)
    };
    assert_eq!(piped("{ read x; echo $x; }"), "0\n");
    assert_eq!(piped("{ read x; read -n 1 y; echo $x; }"), "1\n");

    // A parent that waits before it has read all is not kept waiting, by a pipe or by a socket.
    let (pipe, socket) =
        (std::io::pipe().unwrap(), std::os::unix::net::UnixStream::pair().unwrap());
    let ends: [(Box<dyn std::io::Read>, std::os::fd::OwnedFd); 2] =
        [(Box::new(pipe.0), pipe.1.into()), (Box::new(socket.0), socket.1.into())];
    for (mut ours, theirs) in ends {
        let mut read =
            fleet.command("read s --cursor c --timeout 1s").stdout(theirs).spawn().unwrap();
        ours.read_exact(&mut [0]).unwrap();
        assert!(read.wait().unwrap().success());
    }
    assert_eq!(piped("cat").into_bytes(), numbers(2..1000));
    assert_eq!(piped("cat"), "");
}

#[test]
fn a_cursor_follows_a_slow_reader_of_a_full_pipe() {
    let cluster = in_memory();
    run(&cluster, "append s", &numbers(0..100_000));
    let (_reader, mut lines) = spawn(&cluster, "read s --cursor c");
    assert_eq!(next_line(&mut lines), "0");
    let offset =
        || listed(&cluster, "cursor").first()?["offset"].as_u64().filter(|&offset| offset > 0);
    assert!(await_value("the cursor to move", offset).unwrap() < 3000);
}
