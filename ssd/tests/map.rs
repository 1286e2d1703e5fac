//! The spans of positions that a run holds.

mod common;

use std::ops::Range;

use common::*;
use tailrace_ssd::*;
use tailrace_wire::record::Records;
use tailrace_wire::*;

fn map(disk: &mut MemoryDisk, store: &mut Store, range: Range<u64>, cap: u64) -> Vec<Range<u64>> {
    let mut scan = Scan::new(StreamId::MAP, Offset(range.start), Offset(range.end));
    let mut bytes = Vec::new();
    loop {
        scan.cap(Position(cap));
        match store.read(&mut scan, &mut bytes).unwrap() {
            Progress::Moved => {}
            Progress::Waiting => {
                let request = store.poll_request().unwrap();
                assert!(matches!(request.file, FileId::Index(..)));
                store.handle_done(disk.execute(request)).unwrap();
            }
            Progress::CaughtUp => break,
        }
    }
    let headers = Records(&bytes).map(|record| record.unwrap().header);
    let headers = headers.inspect(|header| assert_eq!(header.stream, StreamId::MAP));
    headers.map(|header| header.position.0..header.offset.0 + 1).collect()
}

#[test]
fn the_map_gives_each_span_clipped_and_reads_no_segment() {
    let mut disk = MemoryDisk::default();
    let mut store = open(&disk);
    for first in (0..30_000).step_by(30) {
        fill(&mut disk, &mut store, first..first + 10);
        store.cover(Position(first + 30), true);
    }
    stop(&mut disk, store);
    let mut store = open(&disk);
    disk.serve(&mut store).unwrap();
    for (range, cap) in [
        (0..u64::MAX, u64::MAX),
        (5..29_975, u64::MAX),
        (10..30, u64::MAX),
        (12_003..12_004, u64::MAX),
        (100..20_000, 9005),
        (9010..20_000, 9005),
    ] {
        let spans = map(&mut disk, &mut store, range.clone(), cap);
        let held = (range.start..range.end.min(cap).min(30_000)).filter(|at| at % 30 < 10);
        // The end of a segment may divide a span.
        assert!(spans.len() <= held.clone().count() / 10 + 2 + disk.files.len() / 2);
        assert!(spans.into_iter().flatten().eq(held));
    }
    assert_eq!(store.highest_stream(), RARE);
}
