use std::io::ErrorKind;

use tailrace_ssd::*;
use tailrace_wire::*;

const LAP_BYTES: usize = 64 << 10;
const OPTIONS: SpoolOptions =
    SpoolOptions { cluster: ClusterId(1), shard: ShardId(0), lap_bytes: LAP_BYTES as u64 };

fn payload(number: u32) -> Vec<u8> {
    vec![number as u8; number as usize * 7919 % 30_000]
}

/// The spool, the numbers of its records, and whether it is damaged.
fn open(disk: &MemoryDisk) -> (Spool, Vec<u32>, bool) {
    let mut numbers = Vec::new();
    let (spool, damaged) = Spool::open(disk, OPTIONS, |_, mut records| {
        while !records.is_empty() {
            let number = take(&mut records)?;
            assert!(take_bytes(&mut records, payload(number).len())? == payload(number));
            numbers.push(number);
        }
        Ok(())
    })
    .unwrap();
    (spool, numbers, damaged)
}

fn try_append(spool: &mut Spool, number: u32) -> Option<Location> {
    let payload = payload(number);
    spool.reserve(4 + payload.len()).then(|| spool.append(&number.to_le_bytes(), &payload))
}

fn append(disk: &mut MemoryDisk, spool: &mut Spool, number: u32) -> Location {
    try_append(spool, number).unwrap_or_else(|| {
        disk.serve(spool).unwrap();
        try_append(spool, number).unwrap()
    })
}

fn stop(disk: &mut MemoryDisk, mut spool: Spool) {
    spool.stop();
    disk.serve(&mut spool).unwrap();
    assert!(spool.is_stopped());
}

fn serve_full(disk: &mut MemoryDisk, spool: &mut Spool) {
    while let Some(request) = spool.poll_request() {
        let Request { file, id, .. } = request;
        let done = match request.operation {
            Operation::Allocate { bytes }
                if bytes as usize > disk.files.entry(file).or_default().len() =>
            {
                Done { file, id, outcome: Outcome::Allocated(Err(ErrorKind::StorageFull.into())) }
            }
            _ => disk.execute(request),
        };
        spool.handle_done(done).unwrap();
    }
}

#[test]
fn an_unused_spool_has_no_files_and_a_stop_takes_only_what_it_needs() {
    let mut disk = MemoryDisk::default();
    let (spool, ..) = open(&disk);
    stop(&mut disk, spool);
    assert!(disk.files.is_empty());
    for stops in 1..=40 {
        let (mut spool, ..) = open(&disk);
        spool.stop();
        spool.append(&0u32.to_le_bytes(), &[]);
        stop(&mut disk, spool);
        assert_eq!(disk.files.values().map(Vec::len).sum::<usize>(), stops * 8192);
        assert_eq!(open(&disk).1.len(), stops);
    }
    let options = StoreOptions { cluster: ClusterId(1), shard: ShardId(0), segment_bytes: 4096 };
    assert!(Store::open_all(&disk, options).unwrap().is_empty());
}

#[test]
fn a_crash_at_any_request_keeps_every_durable_record_that_was_not_released() {
    let mut disk = MemoryDisk::default();
    let (mut spool, mut locations) = (open(&disk).0, Vec::new());
    while locations.len() < 60 {
        for _ in 0..3 {
            locations.extend(try_append(&mut spool, locations.len() as u32));
        }
        let kept = locations.len() / 20 * 20;
        spool.release_below(locations.get(kept).copied().unwrap_or(spool.head()));
        let requests = Vec::from_iter(std::iter::from_fn(|| spool.poll_request()));
        for request in requests.into_iter().rev() {
            spool.handle_done(disk.execute(request)).unwrap();
            let durable = locations.iter().filter(|&&at| spool.is_durable(at)).count();
            let (_, numbers, damaged) = open(&disk);
            assert!(!damaged && numbers.is_sorted_by(|earlier, later| earlier + 1 == *later));
            let needed = kept.min(durable.saturating_sub(1))..durable;
            assert!(needed.into_iter().all(|number| numbers.contains(&(number as u32))));
        }
    }
    spool.release_below(spool.head());
    disk.serve(&mut spool).unwrap();
    assert!(disk.files.len() <= 2);
}

#[test]
fn a_torn_tail_is_cut_and_damage_is_skipped_and_reported() {
    let mut disk = MemoryDisk::default();
    let (mut spool, mut locations) = (open(&disk).0, Vec::new());
    for number in 0..20 {
        locations.push(append(&mut disk, &mut spool, number));
        disk.serve(&mut spool).unwrap();
    }
    let flipped = |disk: &MemoryDisk, number: u32| {
        let (mut disk, at) = (disk.clone(), locations[number as usize].0 as usize);
        disk.files.get_mut(&FileId::Spool((at / LAP_BYTES) as u32)).unwrap()[at % LAP_BYTES] ^= 1;
        let (_, numbers, damaged) = open(&disk);
        assert_eq!(numbers, Vec::from_iter((0..20).filter(|&other| other != number)));
        damaged
    };
    assert!(!flipped(&disk, 19));
    stop(&mut disk, spool);
    assert!((0..20).all(|number| flipped(&disk, number)));
}

#[test]
fn a_full_disk_refuses_room_and_never_what_was_appended() {
    let mut disk = MemoryDisk::default();
    let mut spool = open(&disk).0;
    let (mut last, mut count) = (append(&mut disk, &mut spool, 0), 1);
    while let Some(location) = try_append(&mut spool, count) {
        (last, count) = (location, count + 1);
        serve_full(&mut disk, &mut spool);
    }
    serve_full(&mut disk, &mut spool);
    assert!(spool.is_full() && spool.is_durable(last));

    let (mut full, mut stopping) = (disk.clone(), open(&disk).0);
    stopping.stop();
    stopping.append(&count.to_le_bytes(), &payload(count));
    serve_full(&mut full, &mut stopping);
    assert!(stopping.is_stopped());
    assert_eq!(open(&full).1, Vec::from_iter(0..count));

    spool.retry();
    append(&mut disk, &mut spool, count);
    assert!(!spool.is_full());
    stop(&mut disk, spool);
    assert_eq!(open(&disk).1, Vec::from_iter(0..=count));
}
