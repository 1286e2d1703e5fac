//! A full disk makes a store wait. Any other failure to write retires it.

mod common;

use std::io::ErrorKind;

use common::*;
use tailrace_ssd::*;
use tailrace_wire::*;

/// Serves the store from a disk on which no file can grow.
fn serve_full(disk: &mut MemoryDisk, store: &mut Store, kind: ErrorKind) {
    while let Some(request) = store.poll_request() {
        let Request { file, id, .. } = request;
        let done = match request.operation {
            // As on a real disk, an empty file is left behind.
            Operation::Allocate { bytes }
                if bytes as usize > disk.files.entry(file).or_default().len() =>
            {
                Done { file, id, outcome: Outcome::Allocated(Err(kind.into())) }
            }
            _ => disk.execute(request),
        };
        store.handle_done(done).unwrap();
    }
}

/// Appends to a full disk until the store pushes back.
fn overfill(disk: &mut MemoryDisk, store: &mut Store, kind: ErrorKind) {
    while store.has_room() {
        store.append(&records(store.end().0..store.end().0 + 20)).unwrap();
        store.flush();
        serve_full(disk, store, kind);
    }
    assert!(store.is_full() && store.durable_end() < store.end());
}

#[test]
fn a_full_disk_holds_writes_back_serves_reads_and_goes_on_once_there_is_space() {
    for kind in [ErrorKind::StorageFull, ErrorKind::QuotaExceeded] {
        for before in [0, 100, 300, 1200] {
            let mut disk = filled(before);
            let mut store = open(&disk);
            overfill(&mut disk, &mut store, kind);
            let end = store.end();
            store.retry();
            serve_full(&mut disk, &mut store, kind);
            assert!(store.is_full());
            let wait = |store: &mut Store| serve_full(&mut disk, store, kind);
            let found = scan(&mut store, StreamId::LOG, 0..u64::MAX, wait);
            assert_eq!(found.unwrap(), positions_of(StreamId::LOG, end.0));

            store.retry();
            disk.serve(&mut store).unwrap();
            assert!(!store.is_full() && store.has_room() && store.durable_end() == end);
            assert_reopens_whole(&mut disk, end.0);
        }
    }
}

#[test]
fn a_full_disk_is_reported_while_there_is_still_room_to_write() {
    let mut disk = filled(100);
    let mut store = open(&disk);
    while !store.is_full() {
        store.append(&records(store.end().0..store.end().0 + 20)).unwrap();
        store.flush();
        serve_full(&mut disk, &mut store, ErrorKind::StorageFull);
    }
    assert_eq!(store.durable_end(), store.end());
}

#[test]
fn a_store_stops_and_restarts_on_a_full_disk_with_all_that_was_durable() {
    for before in [0, 100, 300, 1200] {
        let (mut disk, mut durable) = (filled(before), Position(before));
        for stops in [true, false, true] {
            let mut store = open(&disk);
            assert_eq!(store.end(), durable);
            let wait = |store: &mut Store| serve_full(&mut disk, store, ErrorKind::StorageFull);
            let found = scan(&mut store, StreamId(1), 0..u64::MAX, wait);
            assert_eq!(found.unwrap(), positions_of(StreamId(1), durable.0));
            overfill(&mut disk, &mut store, ErrorKind::StorageFull);
            if stops {
                store.stop();
                serve_full(&mut disk, &mut store, ErrorKind::StorageFull);
                assert!(store.is_stopped());
            }
            durable = store.durable_end();
        }
        let mut store = open(&disk);
        fill(&mut disk, &mut store, durable.0..3000);
        stop(&mut disk, store);
        assert_reopens_whole(&mut disk, 3000);
    }
}

#[test]
fn a_block_is_repaired_on_a_full_disk() {
    let mut disk = filled(1200);
    file(&mut disk, segment(0))[100] ^= 1;
    let mut store = open(&disk);
    check(&mut disk, &mut store);
    overfill(&mut disk, &mut store, ErrorKind::StorageFull);
    let damage = store.damage().unwrap();
    store.repair(damage.clone(), &records(damage.start.0..damage.end.0)).unwrap();
    while store.poll_upkeep(&mut 0) {
        serve_full(&mut disk, &mut store, ErrorKind::StorageFull);
    }
    assert_eq!((store.damaged(), store.repaired()), (0, 1));
    assert_reopens_whole(&mut disk, store.durable_end().0);
}

#[test]
fn any_failed_write_retires_the_store_and_is_never_called_durable() {
    let mut failed_files = Vec::new();
    'runs: for successes in 0.. {
        let (mut disk, mut store) =
            (MemoryDisk::default(), Store::new(OPTIONS, RunId::first(Position(0))));
        let mut requests = 0..successes;
        for first in (0..1000).step_by(100) {
            store.append(&records(first..first + 100)).unwrap();
            store.flush();
            while let Some(request) = store.poll_request() {
                if requests.next().is_some() {
                    store.handle_done(disk.execute(request)).unwrap();
                    continue;
                }
                // Only a shortage that is met before the write can be waited out.
                let (Request { file, id, operation }, durable) = (request, store.durable_end());
                let outcome = match operation {
                    Operation::Write { .. } => Outcome::Written(Err(ErrorKind::StorageFull.into())),
                    _ => Outcome::Allocated(Err(ErrorKind::Other.into())),
                };
                let result = store.handle_done(Done { file, id, outcome });
                assert!(matches!(result, Err(StorageError::Write(named, _)) if named == file));
                assert_eq!(store.durable_end(), durable);
                assert_reopens_whole(&mut disk, durable.0);
                failed_files.push(file);
                continue 'runs;
            }
        }
        break;
    }
    assert!(failed_files.contains(&segment(1)) && failed_files.contains(&index(1)));
}
