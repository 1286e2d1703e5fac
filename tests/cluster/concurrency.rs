//! The log's promises, with many writers and readers at once.

use std::io::{self, Read as _, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::signal::Signal;
use tailrace_client::{Draft, Read, Transport};
use tailrace_harness::{Load, Ports, Process, await_value, signal};
use tailrace_wire::handshake::Hello;
use tailrace_wire::{NodeId, Service};
use zerocopy::FromBytes;

use crate::support::*;

#[test]
fn eight_writers_on_three_streams_and_two_shards_keep_every_promise() {
    for flags in ["--durability disk --cores 2", "--durability memory"] {
        let cluster = start(&format!("--shards 2 {flags}"));
        let client = |index: usize| cluster.client(TRANSPORTS[index / 4]).unwrap();
        let load = Load::start((0..8).map(client).collect()).unwrap();
        (0..10).for_each(|_| load.await_progress().unwrap());
        assert_eq!(load.judge(&client(0)).unwrap().len(), 0);
    }
}

#[test]
fn a_read_that_starts_after_an_ack_sees_the_record() {
    for flags in ["--durability memory --shards 2", "--durability disk --shards 2"] {
        let cluster = start(flags);
        let clients = TRANSPORTS.map(|transport| cluster.client(transport).unwrap());
        let stream = clients[0].create_stream("s").unwrap();
        let mut writers = clients.each_ref().map(|client| client.writer().unwrap());
        for offset in 0..1000 {
            let value = offset.to_string().into_bytes();
            writers[offset % 2].append(&stream, &value).unwrap();
            let read = if offset % 3 == 0 { Read::log() } else { Read::stream(&stream) };
            assert_eq!(values(&clients[offset / 2 % 2], read.from(offset as u64)), [value]);
        }
    }
}

/// Passes connections on to `target`. What node 1's sequencer sends waits while `gate` is locked.
fn proxy(listener: TcpListener, target: String, gate: Arc<Mutex<()>>) {
    let serve = move |mut caller: TcpStream| -> io::Result<()> {
        let mut hello = [0; size_of::<Hello>()];
        caller.read_exact(&mut hello)?;
        let mut node = TcpStream::connect(&target)?;
        node.write_all(&hello)?;
        let hello = Hello::read_from_bytes(&hello).unwrap();
        let is_ordering =
            hello.from() == Some(NodeId(1)) && hello.service() == Some(Service::Sequencer);
        let gate = if is_ordering { gate.clone() } else { Arc::default() };
        for (mut from, mut to, gate) in
            [(caller.try_clone()?, node.try_clone()?, gate), (node, caller, Arc::default())]
        {
            to.set_nodelay(true)?;
            thread::spawn(move || {
                let mut bytes = [0; 4096];
                while let Ok(count @ 1..) = from.read(&mut bytes) {
                    drop(gate.lock());
                    let _ = to.write_all(&bytes[..count]);
                }
                let _ = to.shutdown(std::net::Shutdown::Both);
            });
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|caller| _ = serve(caller)));
}

#[test]
fn lazy_appends_complete_while_the_leaders_orders_are_held_back() {
    let cluster = unfounded();
    let (ports, gate) = (Ports::claim().unwrap(), Arc::new(Mutex::new(())));
    proxy(TcpListener::bind(ports.address(0)).unwrap(), cluster.ports.address(1), gate.clone());
    let (config, proxied) = (config_of(&cluster), cluster.dir.path().join("proxied.toml"));
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&proxied, text.replace(&cluster.ports.address(1), &ports.address(0))).unwrap();
    let _nodes = [(&proxied, 1), (&config, 2), (&config, 3)]
        .map(|(config, id)| Process::spawn(&mut node(config, id)).unwrap());

    let client = await_value("node 1", || cluster.client(Transport::Tcp).ok()).unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    let mut reader = client.read(Read::stream(&stream).follow()).unwrap();
    let held = gate.lock().unwrap();
    for _ in 0..1000 {
        writer.append(&stream, b"lazy").unwrap();
    }
    let eager = writer.submit_eager(&[Draft::new(&stream, b"eager")]).unwrap();
    assert!(!eager.is_done() && !reader.is_ready(), "nothing can be final yet");

    drop(held);
    assert_eq!(eager.wait().unwrap().position(), 1000);
    assert_eq!(reader.receive().unwrap().unwrap().value(), b"lazy");
}

#[test]
fn a_producer_that_outruns_a_shard_is_slowed_and_loses_nothing() {
    const RECORDS: u64 = 4096;
    for transport in TRANSPORTS {
        // A cluster that has just taken one such load may still have its window full.
        let cluster = patient();
        let pids = cluster.pids().unwrap();
        let (client, observer) =
            (cluster.client(transport).unwrap(), cluster.client(transport).unwrap());
        let (stream, submitted) =
            (client.create_stream(&transport.to_string()).unwrap(), AtomicU64::new(0));
        signal(pids[2], Signal::SIGSTOP).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut writer = client.writer().unwrap();
                for _ in 0..RECORDS {
                    writer.submit(&[Draft::new(&stream, &[7; 64 << 10])]).unwrap();
                    submitted.fetch_add(1, Ordering::Relaxed);
                }
                writer.flush().unwrap();
            });
            // The calls show that the leader is alive, and give the producer time to go on.
            let stalled_at = await_value("the producer to stall", || {
                let before = submitted.load(Ordering::Relaxed);
                (0..500).for_each(|_| _ = observer.check_tail(None).unwrap());
                Some(before)
                    .filter(|&before| before > 100 && before == submitted.load(Ordering::Relaxed))
            });
            signal(pids[2], Signal::SIGCONT).unwrap();
            assert!(stalled_at.unwrap() * (64 << 10) < 40 << 20);
        });
        assert_eq!(client.check_tail(Some(&stream)).unwrap(), RECORDS);
        assert!(cluster.memory_mib("VmHWM").unwrap() < 200.0);
    }
}

#[test]
fn client_a_subscriber_that_stops_reading_costs_bounded_memory_and_resumes_in_order() {
    let cluster = in_memory();
    let (slow, client) =
        (cluster.client(Transport::Tcp).unwrap(), cluster.client(Transport::Ring).unwrap());
    let stream = client.create_stream("s").unwrap();
    let mut reader = slow.read(Read::stream(&stream).follow()).unwrap();
    let mut writer = client.writer().unwrap();
    for index in 0..5000 {
        writer.submit(&[Draft::new(&stream, &[index as u8; 64 << 10])]).unwrap();
    }
    writer.flush().unwrap();
    for index in 0..5000 {
        assert_eq!(reader.receive().unwrap().unwrap().value(), [index as u8; 64 << 10]);
    }
    assert!(cluster.memory_mib("VmHWM").unwrap() < 200.0);
}
