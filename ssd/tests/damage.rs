//! Damage to a store is found, never served, never cut, and repaired. A torn tail is cut.

mod common;

use common::*;
use tailrace_ssd::*;
use tailrace_wire::*;

/// Three sealed segments, and a part of a fourth.
const END: u64 = 1400;

fn read_all(disk: &mut MemoryDisk, store: &mut Store) -> Result<Vec<u64>, StorageError> {
    read(disk, store, StreamId::LOG, 0..u64::MAX)
}

fn is_segment(file: FileId) -> bool {
    matches!(file, FileId::Segment(..))
}

/// Bytes in each field of a block's header, and in its payload, for each block that has one.
fn places_in_blocks(disk: &MemoryDisk, wanted: fn(FileId) -> bool) -> Vec<(FileId, usize)> {
    let mut places = Vec::new();
    for (&file, contents) in disk.files.iter().filter(|&(&file, _)| wanted(file)) {
        for block in blocks(contents).into_iter().filter(|block| block.len() > 32) {
            let offsets = [0, 4, 8, 12, 14, 16, 24, 32, block.len() / 2, block.len() - 1];
            places.extend(offsets.map(|offset| (file, block.start + offset)));
        }
    }
    assert!(places.len() >= 100);
    places
}

fn places_in_last_block(disk: &MemoryDisk) -> Vec<(FileId, usize)> {
    places_in_blocks(disk, is_segment).rchunks(10).next().unwrap().to_vec()
}

fn flipped(clean: &MemoryDisk, (name, at): (FileId, usize)) -> MemoryDisk {
    println!("{name} at {at}");
    let mut disk = clean.clone();
    file(&mut disk, name)[at] ^= 1;
    disk
}

#[test]
fn a_flipped_bit_in_a_block_is_found_by_a_check_never_served_and_repaired() {
    let clean = filled(END);
    for place in places_in_blocks(&clean, is_segment) {
        let mut store = open(&clean);
        let mut disk = flipped(&clean, place);
        check(&mut disk, &mut store);
        assert_eq!((store.damaged(), store.end()), (1, Position(END)));
        assert!(matches!(read_all(&mut disk, &mut store), Err(StorageError::Damaged { .. })));
        upkeep(&mut disk, &mut store);
        repair(&mut disk, &mut store);
        assert_eq!(store.repaired(), 1);
        assert_whole(&mut disk, &mut store, END);
        assert_reopens_whole(&mut disk, END);
    }
}

#[test]
fn a_flipped_bit_in_a_block_outlasts_restarts_without_shortening_the_store_and_is_repaired() {
    let clean = filled(END);
    let last = places_in_last_block(&clean);
    for place in places_in_blocks(&clean, is_segment).into_iter().filter(|at| !last.contains(at)) {
        let mut disk = flipped(&clean, place);
        let mut store = open(&disk);
        assert_eq!(store.end(), Position(END));
        assert!(read_all(&mut disk, &mut store).is_err());
        fill(&mut disk, &mut store, END..END + 500);
        stop(&mut disk, store);

        let mut store = open(&disk);
        check(&mut disk, &mut store);
        assert_eq!((store.damaged(), store.end()), (1, Position(END + 500)));
        repair(&mut disk, &mut store);
        assert_whole(&mut disk, &mut store, END + 500);
        assert_reopens_whole(&mut disk, END + 500);
    }
}

/// No later record says where the lost ones ended, so the run ends before them until they return.
#[test]
fn a_flipped_bit_in_the_last_block_is_reported_at_every_start_and_is_not_cut() {
    let clean = filled(END);
    for place in places_in_last_block(&clean) {
        let damaged = flipped(&clean, place);
        let mut disk = damaged.clone();
        for _ in 0..2 {
            let store = open(&disk);
            assert_eq!(store.damaged(), 1);
            stop(&mut disk, store);
        }
        let mut store = open(&disk);
        let end = store.end().0;
        assert_eq!(read_all(&mut disk, &mut store).unwrap(), Vec::from_iter(0..end));
        fill(&mut disk, &mut store, end..END);
        store.flush();
        disk.serve(&mut store).unwrap();
        assert!(disk.files[&place.0][..=place.1] == damaged.files[&place.0][..=place.1]);
        repair(&mut disk, &mut store);
        assert_whole(&mut disk, &mut store, END);
        assert_reopens_whole(&mut disk, END);
    }
}

#[test]
fn a_flipped_bit_in_an_index_is_found_by_a_check_and_the_same_index_is_made_again() {
    let clean = filled(END);
    for place in places_in_blocks(&clean, |file| !is_segment(file)) {
        for restarts in [false, true] {
            let mut disk = flipped(&clean, place);
            let mut store = open(if restarts { &disk } else { &clean });
            assert_eq!(store.end(), Position(END));
            for stream in [StreamId::LOG, StreamId(1), StreamId(2), RARE] {
                let found = read(&mut disk, &mut store, stream, 0..u64::MAX);
                assert!(found.ok().is_none_or(|found| found == positions_of(stream, END)));
            }
            check(&mut disk, &mut store);
            assert!(restarts || store.repaired() == 1);
            assert!(disk.files[&place.0] == clean.files[&place.0]);
            assert_whole(&mut disk, &mut store, END);
        }
    }
}

/// No checksum covers padding, and nothing reads it.
#[test]
fn a_flipped_bit_in_padding_is_never_served_and_never_shortens_the_store() {
    let (clean, mut tried) = (filled(END), 0);
    for (&name, contents) in &clean.files {
        let blocks = blocks(contents);
        let nexts = blocks.iter().skip(1).map(|block| block.start).chain([contents.len()]);
        let paddings = blocks.iter().zip(nexts).map(|(block, next)| block.end..next);
        for padding in paddings.filter(|padding| padding.len() > 4) {
            for at in [padding.start, padding.start + 4, padding.end - 1] {
                let mut disk = flipped(&clean, (name, at));
                let mut store = open(&disk);
                assert_whole(&mut disk, &mut store, END);
                fill(&mut disk, &mut store, END..END + 50);
                stop(&mut disk, store);
                assert_reopens_whole(&mut disk, END + 50);
                tried += 1;
            }
        }
    }
    assert!(tried > 20);
}

#[test]
fn a_read_that_meets_damage_starts_a_check() {
    let mut disk = flipped(&filled(END), (segment(1), 100));
    let mut store = open(&disk);
    assert_eq!(store.damage(), None, "start-up does not read sealed segments");
    assert!(read_all(&mut disk, &mut store).is_err());
    upkeep(&mut disk, &mut store);
    let damage = store.damage().unwrap();
    for intact in [0..damage.start.0, damage.end.0..END] {
        let found = read(&mut disk, &mut store, StreamId::LOG, intact.clone());
        assert_eq!(found.unwrap(), Vec::from_iter(intact));
    }
}

/// A replica with the same damage asks for it at every tick, and `verify` waits for checks to end.
#[test]
fn a_read_that_meets_a_known_damage_starts_no_check_but_new_damage_beside_it_does() {
    let mut disk = filled(END);
    let mut store = open(&disk);
    let places = blocks(file(&mut disk, segment(1)));
    for (damaged_places, block) in [(1, &places[1]), (2, &places[0])] {
        file(&mut disk, segment(1))[block.end - 1] ^= 1;
        for is_new in [true, false] {
            assert!(read_all(&mut disk, &mut store).is_err());
            assert_eq!(store.is_checking(), is_new);
            upkeep(&mut disk, &mut store);
            assert_eq!(store.damaged(), damaged_places);
        }
    }
    disk.files.remove(&segment(0));
    for is_new in [true, false] {
        assert!(read_all(&mut disk, &mut store).is_err());
        assert_eq!(store.is_checking(), is_new);
        upkeep(&mut disk, &mut store);
    }
}

#[test]
fn a_check_that_is_not_hurried_reads_only_within_its_allowance() {
    let mut disk = flipped(&filled(END), (segment(2), 100));
    let mut store = open(&disk);
    store.check_all(false);
    upkeep(&mut disk, &mut store);
    assert_eq!((disk.bytes_read, store.damaged()), (0, 0));
    let mut allowance_bytes = 1 << 30;
    while store.poll_upkeep(&mut allowance_bytes) | disk.serve(&mut store).unwrap() {}
    assert_eq!((disk.bytes_read as i64, store.damaged()), ((1 << 30) - allowance_bytes, 1));
}

#[test]
fn a_restart_at_any_step_of_a_repair_loses_nothing() {
    let mut damaged = filled(END);
    for number in [0, 3] {
        let second = blocks(&damaged.files[&segment(number)])[1].start;
        file(&mut damaged, segment(number))[second - 100..second + 100].fill(0xff);
    }
    for requests in 0.. {
        let (mut disk, mut store) = (damaged.clone(), open(&damaged));
        check(&mut disk, &mut store);
        let mut left = requests;
        while left > 0 && store.damaged() > 0 {
            if let Some(damage) = store.damage() {
                store.repair(damage.clone(), &records(damage.start.0..damage.end.0)).unwrap();
            }
            while store.poll_upkeep(&mut 0) {}
            let request = store.poll_request().unwrap();
            store.handle_done(disk.execute(request)).unwrap();
            left -= 1;
        }
        let mut store = open(&disk);
        for _ in 0..2 {
            check(&mut disk, &mut store);
            repair(&mut disk, &mut store);
        }
        assert_whole(&mut disk, &mut store, END);
        if left > 0 {
            return assert!(requests > 6);
        }
    }
}

#[test]
fn a_repaired_block_that_is_damaged_again_is_repaired_again() {
    for number in [1, 3] {
        let mut disk = filled(END);
        for _ in 0..2 {
            file(&mut disk, segment(number))[100] ^= 1;
            let mut store = open(&disk);
            check(&mut disk, &mut store);
            repair(&mut disk, &mut store);
            assert_eq!(store.repaired(), 1);
            assert_reopens_whole(&mut disk, END);
        }
    }
}

#[test]
fn a_segment_that_is_zeroed_cut_short_or_missing_is_repaired() {
    let harms: [fn(&mut MemoryDisk, FileId); 3] = [
        |disk, name| file(disk, name).fill(0),
        |disk, name| file(disk, name).truncate(10 * PAGE_BYTES),
        |disk, name| drop(disk.files.remove(&name)),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        for has_indexes in [true, false] {
            println!("harm {number}, with indexes: {has_indexes}");
            let mut disk = filled(END);
            disk.files.retain(|&file, _| has_indexes || is_segment(file));
            harm(&mut disk, segment(1));
            let mut store = open(&disk);
            assert!(store.end() == Position(END) && read_all(&mut disk, &mut store).is_err());
            check(&mut disk, &mut store);
            repair(&mut disk, &mut store);
            assert_whole(&mut disk, &mut store, END);
            assert_reopens_whole(&mut disk, END);
        }
    }
}

#[test]
fn lost_indexes_are_made_again_from_the_oldest_on() {
    let clean = filled(END);
    let mut disk = clean.clone();
    disk.files.retain(|file, _| ![index(0), index(1)].contains(file));
    let mut store = open(&disk);
    assert!(read(&mut disk, &mut store, StreamId::LOG, 500..501).is_err());
    upkeep(&mut disk, &mut store);
    assert!([index(0), index(1)].iter().all(|file| disk.files[file] == clean.files[file]));
    assert_whole(&mut disk, &mut store, END);
}

#[test]
fn a_segment_that_is_damaged_along_with_its_index_is_reported_and_never_served() {
    let clean = filled(END);
    for block in blocks(&clean.files[&segment(1)]) {
        let mut disk = flipped(&flipped(&clean, (index(1), 40)), (segment(1), block.start + 40));
        let mut store = open(&disk);
        check(&mut disk, &mut store);
        assert_eq!((store.damaged(), store.end()), (1, Position(END)));
        assert!(read_all(&mut disk, &mut store).is_err());
    }
}

#[test]
fn records_that_do_not_fit_a_damage_are_refused() {
    let mut disk = flipped(&filled(END), (segment(0), 100));
    let mut store = open(&disk);
    check(&mut disk, &mut store);
    let damage = store.damage().unwrap();
    assert!(store.repair(damage.clone(), &records(0..damage.end.0 + 1)).is_err());
    assert!(store.repair(damage.clone(), &records(0..1)[..39]).is_err());
    assert_eq!((store.is_repairing(), store.damage()), (false, Some(damage)));
}

#[test]
fn a_last_write_that_is_cut_short_or_zeroed_goes_whole_and_appends_outlast_the_next_restart() {
    // The last write lies within a segment, or starts one.
    for (before, after) in [(0, 200), (100, 300), (END, END + 30)] {
        let (mut clean, mut store) =
            (MemoryDisk::default(), Store::new(OPTIONS, RunId::first(Position(0))));
        fill(&mut clean, &mut store, 0..before);
        store.flush();
        clean.serve(&mut store).unwrap();
        store.append(&records(before..after)).unwrap();
        store.flush();
        let mut writes = Vec::new();
        while let Some(request) = store.poll_request() {
            if let Operation::Write { offset, buffer } = &request.operation {
                writes.push((request.file, *offset as usize, blocks(buffer).last().unwrap().end));
            }
            store.handle_done(clean.execute(request)).unwrap();
        }
        let [(name, start, bytes)] = writes[..] else { panic!("{writes:?}") };

        let pages = (0..bytes).step_by(PAGE_BYTES);
        let tails = pages.clone().chain([16, 512]).map(|kept| kept..bytes);
        for lost in tails.chain(pages.map(|page| page..page + PAGE_BYTES)) {
            println!("{name} loses {lost:?} of the write at {start}");
            let mut disk = clean.clone();
            file(&mut disk, name)[start..][lost].fill(0);
            let mut store = open(&disk);
            assert_whole(&mut disk, &mut store, before);
            store.append(&records(before..before + 5)).unwrap();
            store.flush();
            disk.serve(&mut store).unwrap();
            assert_reopens_whole(&mut disk, before + 5);
        }
    }
}

#[test]
fn a_last_write_that_is_zeroed_after_a_clean_stop_is_damage_and_is_appended_again() {
    let mut disk = filled(50);
    let witness = blocks(&disk.files[&segment(0)]).pop().unwrap();
    file(&mut disk, segment(0))[..witness.start].fill(0);
    let mut store = open(&disk);
    assert_eq!(store.damaged(), 1);
    fill(&mut disk, &mut store, 0..80);
    repair(&mut disk, &mut store);
    stop(&mut disk, store);
    assert_reopens_whole(&mut disk, 80);
}

#[test]
fn zeros_never_parse_as_a_segment_an_index_or_a_record() {
    let mut disk = filled(END);
    disk.files.values_mut().for_each(|contents| contents.fill(0));
    let mut store = open(&disk);
    assert!(store.append(&[0; 40]).is_err());
    assert_whole(&mut disk, &mut store, 0);
}

#[test]
fn the_files_of_another_cluster_or_shard_are_not_believed() {
    let disk = filled(END);
    let others = [
        StoreOptions { cluster: ClusterId(2), ..OPTIONS },
        StoreOptions { shard: ShardId(1), ..OPTIONS },
    ];
    for other in others {
        assert_eq!(Store::open_all(&disk, other).unwrap()[0].end(), Position(0));
    }
}
