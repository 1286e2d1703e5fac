mod common;

use common::*;
use tailrace_ssd::*;
use tailrace_uring::Uring;
use tailrace_wire::*;

#[test]
fn every_range_reads_back_from_memory_and_disk_across_restarts() {
    let mut disk = MemoryDisk::default();
    let mut end = 0;
    for more in [1, 50, 7000, 1, 9000] {
        let mut store = open(&disk);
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
fn records_that_come_together_make_the_same_files_as_one_at_a_time() {
    let (mut bytes, mut offsets) = (Vec::new(), [0; 3]);
    // Streams, positions, offsets and timestamps each run on for a while, and then do not.
    for number in 0..6000_u64 {
        let (start, stream, value) = (bytes.len(), 1 + number / 700 % 2, value(number));
        let draft = record::Draft::new(StreamId(stream), None, &value);
        record::encode_entry(&mut bytes, [draft].into_iter(), false);
        let mut header = record::Header::parse(&bytes[start..]).unwrap();
        offsets[stream as usize] += 1 + u64::from(number % 311 == 0);
        header.position = Position(number + number / 499);
        header.offset = Offset(offsets[stream as usize]);
        header.timestamp = Timestamp(number / 401 + u64::from(number == 5999));
        header.store(&mut bytes[start..]);
    }
    let each = Vec::from_iter(record::Records(&bytes).map(|record| record.unwrap().bytes()));
    let [together, apart] = [&[&bytes[..]][..], &each].map(|appends| {
        let mut disk = MemoryDisk::default();
        let mut store = open(&disk);
        appends.iter().for_each(|records| store.append(records).unwrap());
        store.finish();
        disk.serve(&mut store).unwrap();
        assert!(store.is_sealed());
        disk.files
    });
    assert!(together.len() > 10 && together == apart);
}

#[test]
fn a_record_is_readable_at_once_and_durable_only_after_its_write() {
    let mut disk = MemoryDisk::default();
    let mut store = open(&disk);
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
    let mut store = open(&disk);
    assert_eq!(read(&mut disk, &mut store, RARE, 0..u64::MAX).unwrap().len(), 100);
    assert!(disk.bytes_read <= 100 * (40 + 8) * 1024, "{}", disk.bytes_read);
    disk.bytes_read = 0;
    assert_eq!(read(&mut disk, &mut store, StreamId::LOG, 5..6).unwrap(), [5]);
    assert!(disk.bytes_read <= (40 + 9 * 8) * 1024, "{}", disk.bytes_read);
}

#[test]
fn a_flipped_bit_is_never_served_and_never_silently_shortens_the_store() {
    let clean = filled(1200);
    let (mut refused, mut harmless) = (0, 0);
    for (&file, contents) in &clean.files {
        for at in (0..contents.len()).step_by(if contents.len() > 8192 { 1531 } else { 29 }) {
            let mut disk = clean.clone();
            disk.files.get_mut(&file).unwrap()[at] ^= 0x10;
            let mut store = open(&disk);
            if store.end() != Position(1200) {
                assert_eq!(store.damaged(), 1, "{file} at {at}");
                refused += 1;
                continue;
            }
            match read(&mut disk, &mut store, StreamId::LOG, 0..u64::MAX) {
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
    let mut store = open(&disk);
    let before = disk.files[&segment(0)].clone();
    store.append(&records(100..250)).unwrap();
    store.flush();
    disk.serve(&mut store).unwrap();
    let segment = disk.files.get_mut(&segment(0)).unwrap();
    let last = (0..before.len()).rfind(|&at| before[at] != segment[at]).unwrap();
    segment[last / 4096 * 4096..].fill(0);

    let mut store = open(&disk);
    assert_eq!(store.end(), Position(100));
    fill(&mut disk, &mut store, 100..120);
    stop(&mut disk, store);
    let mut store = open(&disk);
    let found = read(&mut disk, &mut store, StreamId::LOG, 0..u64::MAX).unwrap();
    assert_eq!(found, positions_of(StreamId::LOG, 120));
}

#[test]
fn a_released_scan_goes_on_where_it_was() {
    let mut disk = filled(5000);
    let mut store = open(&disk);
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
    let mut store = Store::new(OPTIONS, RunId::first(Position(0)));
    store.append(&records(0..20_000)).unwrap();
    store.stop();
    serve(&mut store);
    assert!(store.is_stopped());

    let mut store = Store::open_all(&directory(), OPTIONS).unwrap().remove(0);
    let found = scan(&mut store, StreamId(2), 0..u64::MAX, &mut serve).unwrap();
    assert_eq!(found, positions_of(StreamId(2), 20_000));
}

#[test]
fn many_scans_share_the_read_room_fairly() {
    let mut disk = filled(60_000);
    let mut store = open(&disk);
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

#[test]
fn a_finished_run_reopens_as_finished() {
    for end in [1, 300, 1200] {
        let (mut disk, mut store) =
            (MemoryDisk::default(), Store::new(OPTIONS, RunId::first(Position(0))));
        fill(&mut disk, &mut store, 0..end);
        store.finish();
        disk.serve(&mut store).unwrap();

        let mut store = open(&disk);
        assert!(store.is_finished() && store.poll_request().is_none());
        assert_eq!(store.durable_end(), Position(end));
        assert_eq!(store.append(&records(0..end)), Ok(()), "it has these");
        assert!(store.append(&records(end..end + 1)).is_err());
        assert_whole(&mut disk, &mut store, end);
    }
}

#[test]
fn runs_reopen_apart_and_in_order() {
    let (mut disk, runs) = (MemoryDisk::default(), [0..500, 900..950, 10_000..10_700]);
    for run in runs.iter().rev() {
        let mut store = Store::new(OPTIONS, RunId::first(Position(run.start)));
        fill(&mut disk, &mut store, run.clone());
        stop(&mut disk, store);
    }
    let mut stores = Store::open_all(&disk, OPTIONS).unwrap();
    assert!(stores.iter().map(|store| store.start().0..store.end().0).eq(runs.clone()));
    for (store, run) in stores.iter_mut().zip(runs) {
        assert_eq!(
            read(&mut disk, store, StreamId::LOG, 0..u64::MAX).unwrap(),
            Vec::from_iter(run)
        );
    }
}
