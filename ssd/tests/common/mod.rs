//! A store of known records, on a disk in memory.

#![allow(dead_code, reason = "each test file uses a part")]

use std::ops::Range;

use tailrace_ssd::*;
use tailrace_wire::record::{Draft, Header, Records, encode_entry};
use tailrace_wire::*;

pub const OPTIONS: StoreOptions =
    StoreOptions { cluster: ClusterId(1), shard: ShardId(0), segment_bytes: 128 << 10 };
pub const PAGE_BYTES: usize = 4096;
pub const RARE: StreamId = StreamId(3);

/// Streams 1 and 2 alternate, but every 1,000th record belongs to `RARE`.
pub fn stream_of(position: u64) -> StreamId {
    if position % 1000 == 999 { RARE } else { StreamId(1 + position % 2) }
}

pub fn positions_of(stream: StreamId, end: u64) -> Vec<u64> {
    (0..end).filter(|&at| stream == StreamId::LOG || stream_of(at) == stream).collect()
}

pub fn value(position: u64) -> Vec<u8> {
    vec![position as u8; (position * 37 % 600) as usize]
}

pub fn records(positions: Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for at in positions {
        let (start, stream) = (bytes.len(), stream_of(at));
        let value = value(at);
        encode_entry(&mut bytes, [Draft::new(stream, None, &value)].into_iter(), false);
        let mut header = Header::parse(&bytes[start..]).unwrap();
        let offset = [at / 2, at / 2 - at / 1000, at / 1000][stream.0 as usize - 1];
        (header.position, header.offset) = (Position(at), Offset(offset));
        header.store(&mut bytes[start..]);
    }
    bytes
}

pub fn fill(disk: &mut MemoryDisk, store: &mut Store, positions: Range<u64>) {
    for first in positions.clone().step_by(100) {
        store.append(&records(first..positions.end.min(first + 100))).unwrap();
        if first % 300 == 0 {
            store.flush();
        }
        disk.serve(store).unwrap();
    }
}

pub fn stop(disk: &mut MemoryDisk, mut store: Store) {
    store.stop();
    disk.serve(&mut store).unwrap();
    assert!(store.is_stopped());
}

pub fn filled(end: u64) -> MemoryDisk {
    let mut disk = MemoryDisk::default();
    let mut store = open(&disk);
    fill(&mut disk, &mut store, 0..end);
    stop(&mut disk, store);
    disk
}

/// The positions that a scan gives. `wait` is called when the store waits for its disk. Each record
/// is checked, even if an error follows it.
pub fn scan(
    store: &mut Store,
    stream: StreamId,
    offsets: Range<u64>,
    mut wait: impl FnMut(&mut Store),
) -> Result<Vec<u64>, StorageError> {
    let mut scan = Scan::new(stream, Offset(offsets.start), Offset(offsets.end));
    let mut bytes = Vec::new();
    let result = loop {
        match store.read(&mut scan, &mut bytes) {
            Ok(Progress::Moved) => {}
            Ok(Progress::Waiting) => wait(store),
            last => break last,
        }
    };
    store.release(&mut scan);
    let checked = Records(&bytes).map(|record| {
        let record = record.unwrap();
        let at = record.header.position.0;
        assert_eq!(record.bytes(), records(at..at + 1));
        at
    });
    let positions = checked.collect();
    result.map(|_| positions)
}

pub fn read(
    disk: &mut MemoryDisk,
    store: &mut Store,
    stream: StreamId,
    offsets: Range<u64>,
) -> Result<Vec<u64>, StorageError> {
    scan(store, stream, offsets, |store| assert!(disk.serve(store).unwrap()))
}

pub fn segment(number: u32) -> FileId {
    FileId::Segment(RunId::first(Position(0)), number)
}

pub fn index(number: u32) -> FileId {
    FileId::Index(RunId::first(Position(0)), number)
}

pub fn file(disk: &mut MemoryDisk, file: FileId) -> &mut Vec<u8> {
    disk.files.get_mut(&file).unwrap()
}

/// The disk's only run, which starts at 0.
pub fn open(disk: &MemoryDisk) -> Store {
    let mut runs = Store::open_all(disk, OPTIONS).unwrap();
    assert!(runs.len() <= 1);
    runs.pop().unwrap_or_else(|| Store::new(OPTIONS, RunId::first(Position(0))))
}

/// Where the blocks of an undamaged file lie.
pub fn blocks(file: &[u8]) -> Vec<Range<usize>> {
    let (mut blocks, mut start) = (Vec::new(), 0);
    while let Ok([_, length @ 1..=u32::MAX, _, flags]) = take::<[u32; 4]>(&mut &file[start..]) {
        let (end, ends_write) = (start + length as usize, flags >> 16 & 1 != 0);
        blocks.push(start..end);
        start = if ends_write { end.next_multiple_of(PAGE_BYTES) } else { end };
    }
    blocks
}

/// Checks and writes until the store has nothing left to do by itself.
pub fn upkeep(disk: &mut MemoryDisk, store: &mut Store) {
    let mut steps = 0..100_000;
    while store.poll_upkeep(&mut 0) | disk.serve(store).unwrap() {
        steps.next().expect("upkeep ends");
    }
}

pub fn check(disk: &mut MemoryDisk, store: &mut Store) {
    store.check_all(true);
    upkeep(disk, store);
    assert!(!store.is_checking());
}

/// Gives the store the records of each damage, as another replica would.
pub fn repair(disk: &mut MemoryDisk, store: &mut Store) {
    while let Some(damage) = store.damage() {
        store.repair(damage.clone(), &records(damage.start.0..damage.end.0)).unwrap();
        upkeep(disk, store);
    }
}

/// Every stream reads back in full, and a check finds nothing.
#[track_caller]
pub fn assert_whole(disk: &mut MemoryDisk, store: &mut Store, end: u64) {
    assert_eq!(store.end(), Position(end));
    let repaired = store.repaired();
    check(disk, store);
    assert_eq!((store.damaged(), store.repaired()), (0, repaired));
    for stream in [StreamId::LOG, StreamId(1), StreamId(2), RARE] {
        assert_eq!(read(disk, store, stream, 0..u64::MAX).unwrap(), positions_of(stream, end));
    }
}

/// The same, after a restart.
#[track_caller]
pub fn assert_reopens_whole(disk: &mut MemoryDisk, end: u64) {
    let mut store = open(disk);
    assert_whole(disk, &mut store, end);
}
