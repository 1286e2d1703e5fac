use std::ops::Range;

use tailrace_ssd::*;
use tailrace_uring::Uring;
use tailrace_wire::record::{Draft, Header, Records, encode_entry};
use tailrace_wire::*;

const OPTIONS: StoreOptions =
    StoreOptions { cluster: ClusterId(1), shard: ShardId(0), segment_bytes: 128 << 10 };
const RARE: StreamId = StreamId(3);

/// Streams 1 and 2 alternate, but every 1,000th record belongs to `RARE`.
fn stream_of(position: u64) -> StreamId {
    if position % 1000 == 999 { RARE } else { StreamId(1 + position % 2) }
}

fn positions_of(stream: StreamId, end: u64) -> Vec<u64> {
    (0..end).filter(|&at| stream == StreamId::LOG || stream_of(at) == stream).collect()
}

fn value(position: u64) -> Vec<u8> {
    vec![position as u8; (position * 37 % 600) as usize]
}

fn records(positions: Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for at in positions {
        let (start, stream) = (bytes.len(), stream_of(at));
        let value = value(at);
        encode_entry(&mut bytes, [Draft { stream, key: None, value: &value }].into_iter(), false);
        let mut header = Header::parse(&bytes[start..]).unwrap();
        let offset = [at / 2, at / 2 - at / 1000, at / 1000][stream.0 as usize - 1];
        (header.position, header.offset) = (Position(at), Offset(offset));
        header.store(&mut bytes[start..]);
    }
    bytes
}

fn fill(disk: &mut MemoryDisk, store: &mut Store, positions: Range<u64>) {
    for first in positions.clone().step_by(100) {
        store.append(&records(first..positions.end.min(first + 100))).unwrap();
        if first % 300 == 0 {
            store.flush();
        }
        disk.serve(store).unwrap();
    }
}

fn stop(disk: &mut MemoryDisk, mut store: Store) {
    store.stop();
    disk.serve(&mut store).unwrap();
    assert!(store.is_stopped());
}

fn filled(end: u64) -> MemoryDisk {
    let mut disk = MemoryDisk::default();
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    fill(&mut disk, &mut store, 0..end);
    stop(&mut disk, store);
    disk
}

/// The positions that a scan gives. `wait` is called when the store waits for its disk.
fn scan(
    store: &mut Store,
    stream: StreamId,
    offsets: Range<u64>,
    mut wait: impl FnMut(&mut Store),
) -> Result<Vec<u64>, StorageError> {
    let mut scan = Scan::new(stream, Offset(offsets.start), Offset(offsets.end));
    let mut bytes = Vec::new();
    loop {
        match store.read(&mut scan, &mut bytes)? {
            Progress::Moved => {}
            Progress::Waiting => wait(store),
            Progress::CaughtUp => break,
        }
    }
    let checked = Records(&bytes).map(|record| {
        let record = record.unwrap();
        assert_eq!(record.value(), value(record.header.position.0));
        record.header.position.0
    });
    Ok(checked.collect())
}

fn read(
    disk: &mut MemoryDisk,
    store: &mut Store,
    stream: StreamId,
    offsets: Range<u64>,
) -> Result<Vec<u64>, StorageError> {
    scan(store, stream, offsets, |store| assert!(disk.serve(store).unwrap()))
}

#[test]
fn every_range_reads_back_from_memory_and_disk_across_restarts() {
    let mut disk = MemoryDisk::default();
    let mut end = 0;
    for more in [1, 50, 7000, 1, 9000] {
        let mut store = Store::open(&disk, OPTIONS).unwrap();
        assert_eq!(store.end(), Position(end));
        fill(&mut disk, &mut store, end.saturating_sub(20)..end + more);
        end += more;
        for stream in [StreamId::LOG, StreamId(1), StreamId(2), RARE, StreamId(9)] {
            let all = positions_of(stream, end);
            let count = all.len();
            for range in
                [0..count + 5, count / 3..count / 3 + 1, count / 2..count, count..count + 1]
            {
                let found =
                    read(&mut disk, &mut store, stream, range.start as u64..range.end as u64);
                assert_eq!(found.unwrap(), all[range.start..range.end.min(count)]);
            }
        }
        stop(&mut disk, store);
    }
}

#[test]
fn a_record_is_readable_at_once_and_durable_only_after_its_write() {
    let mut disk = MemoryDisk::default();
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    store.append(&records(0..3)).unwrap();
    assert_eq!(scan(&mut store, StreamId::LOG, 0..9, |_| panic!("waited")).unwrap(), [0, 1, 2]);
    store.flush();
    assert_eq!(store.durable_end(), Position(0));
    disk.serve(&mut store).unwrap();
    assert_eq!(store.durable_end(), Position(3));
}

#[test]
fn a_read_costs_in_proportion_to_its_stream_and_a_seek_a_logarithm() {
    let mut disk = filled(100_000);
    let segments = disk.files.len() / 2;
    assert!(segments > 250);
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    assert_eq!(read(&mut disk, &mut store, RARE, 0..u64::MAX).unwrap().len(), 100);
    assert!(disk.bytes_read <= 100 * (40 + 8) * 1024, "{}", disk.bytes_read);
    disk.bytes_read = 0;
    assert_eq!(read(&mut disk, &mut store, StreamId::LOG, 5..6).unwrap(), [5]);
    assert!(disk.bytes_read <= (40 + 9 * 8) * 1024, "{}", disk.bytes_read);
}

#[test]
fn a_flipped_bit_is_never_served_and_never_shortens_the_store() {
    let clean = filled(1200);
    let (mut refused, mut harmless) = (0, 0);
    for (&file, contents) in &clean.files {
        for at in (0..contents.len()).step_by(if contents.len() > 8192 { 1531 } else { 29 }) {
            let mut disk = clean.clone();
            disk.files.get_mut(&file).unwrap()[at] ^= 0x10;
            let found = Store::open(&disk, OPTIONS)
                .and_then(|mut store| read(&mut disk, &mut store, StreamId::LOG, 0..u64::MAX));
            match found {
                Ok(found) => {
                    assert_eq!(found, positions_of(StreamId::LOG, 1200), "{file} at {at}");
                    harmless += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 200 && harmless > 200, "{refused} {harmless}");
}

#[test]
fn a_write_that_is_cut_short_goes_whole_and_appends_continue() {
    let mut disk = filled(100);
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    let before = disk.files[&FileId::Segment(0)].clone();
    store.append(&records(100..250)).unwrap();
    store.flush();
    disk.serve(&mut store).unwrap();
    let segment = disk.files.get_mut(&FileId::Segment(0)).unwrap();
    let last = (0..before.len()).rfind(|&at| before[at] != segment[at]).unwrap();
    segment[last / 4096 * 4096..].fill(0);

    let mut store = Store::open(&disk, OPTIONS).unwrap();
    assert_eq!(store.end(), Position(100));
    fill(&mut disk, &mut store, 100..120);
    stop(&mut disk, store);
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    let found = read(&mut disk, &mut store, StreamId::LOG, 0..u64::MAX).unwrap();
    assert_eq!(found, positions_of(StreamId::LOG, 120));
}

#[test]
fn a_released_scan_goes_on_where_it_was() {
    let mut disk = filled(5000);
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    let (mut scan, mut bytes) = (Scan::new(StreamId::LOG, Offset(0), Offset::MAX), Vec::new());
    loop {
        match store.read(&mut scan, &mut bytes).unwrap() {
            Progress::Moved => _ = store.release(&mut scan),
            Progress::Waiting => assert!(disk.serve(&mut store).unwrap()),
            Progress::CaughtUp => break,
        }
    }
    assert!(bytes == records(0..5000));
}

#[test]
fn a_real_disk_gives_back_what_it_was_given() {
    let temporary = tempfile::tempdir().unwrap();
    let directory = || Directory::open(temporary.path()).unwrap();
    let mut uring = Uring::new().unwrap();
    let mut device = Device::new(directory(), 0);
    let mut serve = |store: &mut Store| {
        let mut in_flight = 0;
        loop {
            while let Some(request) = store.poll_request() {
                device.submit(request);
                in_flight += 1;
            }
            if in_flight == 0 {
                return;
            }
            device.flush(&mut uring);
            uring.sleep(None).unwrap();
            while let Some(completion) = uring.completion() {
                if let Some(done) = device.complete(completion) {
                    store.handle_done(done).unwrap();
                    in_flight -= 1;
                }
            }
        }
    };
    let mut store = Store::open(&directory(), OPTIONS).unwrap();
    store.append(&records(0..20_000)).unwrap();
    store.stop();
    serve(&mut store);
    assert!(store.is_stopped());

    let mut store = Store::open(&directory(), OPTIONS).unwrap();
    let found = scan(&mut store, StreamId(2), 0..u64::MAX, &mut serve).unwrap();
    assert_eq!(found, positions_of(StreamId(2), 20_000));
}

#[test]
fn many_scans_share_the_read_room_fairly() {
    let mut disk = filled(60_000);
    let mut store = Store::open(&disk, OPTIONS).unwrap();
    let mut scans: Vec<_> =
        (0..200).map(|_| (Scan::new(StreamId::LOG, Offset(0), Offset::MAX), 0)).collect();
    while scans.iter().all(|&(_, bytes)| bytes < 4 << 20) {
        for (scan, bytes) in &mut scans {
            let mut sink = Vec::new();
            store.read(scan, &mut sink).unwrap();
            *bytes += sink.len();
        }
        disk.serve(&mut store).unwrap();
    }
    assert!(scans.iter().all(|&(_, bytes)| bytes > 1 << 20));
}
