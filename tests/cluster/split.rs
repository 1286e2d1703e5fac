//! Split placement on real nodes. The loads of the failover tests mix it with inline too.

use std::io::Write;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_client::{Draft, Placement, Read, Transport};
use tailrace_harness::{Process, await_value, signal};

use crate::support::*;

#[test]
fn every_placement_gives_the_same_bytes_back_by_every_transport() {
    for durability in ["memory", "disk"] {
        let cluster = start(&format!("--durability {durability} --shards 3"));
        let large = [vec![b'x'; 1 << 20], vec![b'\n'], vec![b'y'; 5000], vec![b'\n']].concat();
        let input = [sample(3000), large.repeat(3), sample(500)].concat();
        for (stream, flags) in
            ["split --transport ring", "split --transport tcp --eager", "auto", "split --atomic"]
                .iter()
                .enumerate()
        {
            run(&cluster, &format!("append {stream} --placement {flags}"), &input);
            assert!(run(&cluster, &format!("read {stream}"), b"") == input, "{flags}");
        }
        assert!(run(&cluster, "read", b"") == input.repeat(4));
        run(&cluster, "verify", b"");
    }
}

#[test]
fn split_records_lie_on_the_shard_that_their_writer_chose_and_are_found_by_position() {
    let cluster = start("--durability memory --shards 2");
    let client = cluster.client(Transport::Auto).unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    writer.set_placement(Placement::Split);
    for number in 0..300_u32 {
        writer.submit(&[Draft::new(&stream, &number.to_le_bytes()).key(b"k")]).unwrap();
    }
    writer.close().unwrap();
    let mut counts = Vec::from_iter(
        json_lines(&run(&cluster, "verify --json", b""))
            .iter()
            .map(|value| value["records"].as_u64().unwrap()),
    );
    counts.sort_unstable();
    assert_eq!(counts, [0, 0, 300, 300]);
    for position in (0..300_u32).rev() {
        assert_eq!(
            values(&client, Read::log().from(position.into()).count(1)),
            [position.to_le_bytes()]
        );
    }
}

#[test]
fn acknowledged_payloads_survive_a_kill_of_all_nodes_and_in_memory_a_clean_stop() {
    for (durability, with) in [("disk", SIGKILL), ("memory", SIGTERM)] {
        let mut fleet = fleet(3, &format!("durability = \"{durability}\"\nshards = 2"));
        let client = fleet.client(Transport::Tcp).unwrap();
        let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
        writer.set_placement(Placement::Split);
        for round in 0..3 {
            (0..50).for_each(|_| writer.append(&stream, &[round; 4096]).unwrap());
            fleet.end(&[1, 2, 3], with).unwrap();
            fleet.start_nodes(&[1, 2, 3]).unwrap();
            assert!(fleet.await_whole().unwrap().gaps.is_empty());
            assert!(values(&client, Read::stream(&stream).last(50)) == [[round; 4096]; 50]);
        }
    }
}

#[test]
fn clients_that_are_killed_in_the_middle_of_split_appends_lose_no_ack_and_stop_no_reader() {
    let cluster = start("--durability memory --shards 2");
    let line = |number: usize| format!("{number:08000}\n");
    for round in 0..6 {
        let transport = TRANSPORTS[round % 2];
        let (mut client, mut acks): (Process, _) = spawn(
            &cluster,
            &format!("append {round} --placement split --acks --transport {transport}"),
        );
        let mut input = client.0.stdin.take().unwrap();
        let acknowledged = std::thread::scope(|scope| {
            scope.spawn(move || {
                (0..20_000).try_for_each(|number| input.write_all(line(number).as_bytes()))
            });
            (0..100).for_each(|_| drop(next_line(&mut acks)));
            signal(client.0.id(), SIGKILL).unwrap();
            100 + std::io::BufRead::lines(acks).count()
        });
        await_value("its end", || client.0.try_wait().unwrap()).unwrap();
        let read = text(&run(&cluster, &format!("read {round}"), b""));
        assert!(read.lines().count() >= acknowledged);
        assert!(read.split_inclusive('\n').enumerate().all(|(number, text)| text == line(number)));
    }
    assert_serves(&cluster);
}
