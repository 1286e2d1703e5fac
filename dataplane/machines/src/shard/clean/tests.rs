use tailrace_ssd::*;
use tailrace_wire::record::Records;
use tailrace_wire::*;

use super::rig::*;
use crate::shard::runs::{Cursor, Read};

/// Enough for the cleaner to lose its patience, finish the last run and clean it.
const ROUNDS: usize = 12;

fn trimmed(records: usize, slow_every: usize) -> Rig {
    let mut rig = Rig::new();
    rig.append(records, slow_every);
    rig.rounds(1);
    rig.trim(FAST, 0);
    rig
}

#[test]
fn a_log_that_is_never_trimmed_is_never_rewritten_and_has_a_logarithm_of_runs() {
    let (mut rig, mut counts) = (Rig::new(), Vec::new());
    for records in [2000, 2000, 4000, 8000, 16_000] {
        rig.append(records, 50);
        rig.rounds(ROUNDS);
        counts.push(rig.runs.all().len());
    }
    assert!(counts.is_sorted_by(|earlier, later| later - earlier <= 6), "{counts:?}");
    assert_eq!((rig.rewritten_bytes, rig.disk.bytes_read), (0, 0));
    assert!(rig.used_bytes() < 32_000 * 1000 * 5 / 4);
    rig.assert_whole();
}

#[test]
fn a_slow_stream_beside_retention_is_copied_a_logarithm_of_times_into_few_runs() {
    let mut rig = Rig::new();
    for _ in 0..400 {
        rig.append(100, 40);
        rig.trim(FAST, 2000);
        rig.rounds(1);
        assert!(rig.runs.all().len() < 32);
        let live_bytes = rig.model.live().len().max(2000) * 1000;
        assert!(rig.used_bytes() < 2 * live_bytes);
    }
    let slow_bytes = rig.model.next[&SLOW].0 as usize * 1000;
    assert!(rig.rewritten_bytes < 10 * slow_bytes, "{}", rig.rewritten_bytes);
    rig.assert_whole();
    Rig::open(rig.disk, rig.model).assert_whole();
}

#[test]
fn a_dead_log_costs_no_reads_and_leaves_two_pages_that_know_its_end() {
    let mut rig = trimmed(1000, 50);
    rig.trim(SLOW, 0);
    rig.rounds(ROUNDS);
    assert_eq!((rig.disk.used_bytes(), rig.disk.bytes_read), (8192, 0));
    rig = Rig::open(rig.disk, rig.model);
    rig.assert_whole();
    rig.append(100, 50);
    rig.assert_whole();
}

#[test]
fn only_blocks_with_live_records_are_read() {
    let mut rig = trimmed(4000, 500);
    let files = rig.disk.files.keys().filter(|file| matches!(file, FileId::Index(..))).count();
    rig.rounds(ROUNDS);
    // An index is asked for by 256 KiB, whatever its size.
    let blocks_bytes = rig.disk.bytes_read.saturating_sub((files + 40) * (256 << 10));
    assert!(blocks_bytes <= 8 * (40 << 10) && rig.used_bytes() <= 32 << 10);
    rig.assert_whole();
}

#[test]
fn the_padding_of_a_slow_log_is_given_back_once() {
    let mut rig = Rig::new();
    for _ in 0..100 {
        rig.feed(1, 1);
        rig.serve();
    }
    rig.rounds(ROUNDS);
    let rewritten_bytes = rig.rewritten_bytes;
    assert!(rig.used_bytes() < 150_000);
    rig.rounds(ROUNDS);
    assert_eq!(rig.rewritten_bytes, rewritten_bytes);
    rig.assert_whole();
}

#[test]
fn a_crash_at_any_request_of_a_rotation_leaves_no_hole_and_all_that_was_called_stored() {
    let mut rig = Rig::new();
    for _ in 0..30 {
        (0..3).for_each(|_| rig.feed(5, 7));
        while let requests = rig.requests()
            && !requests.is_empty()
        {
            for request in requests.into_iter().rev() {
                assert!(!rig.runs.has_holes_on_disk());
                rig.execute(request);
                let mut after = Rig::open(rig.disk.clone(), rig.model.clone());
                let (found, stored) = (after.read(StreamId::LOG).unwrap(), after.runs.stored());
                assert!(found.iter().copied().eq(0..found.len()));
                assert!(rig.runs.stored() <= stored && stored.0 as usize <= found.len());
            }
        }
    }
    assert!(rig.runs.all().len() > 3);
}

#[test]
fn a_crash_at_any_request_of_a_cleaning_loses_nothing_and_leaves_nothing_behind() {
    let mut rig = trimmed(600, 10);
    rig.history = Some(Vec::new());
    rig.rounds(ROUNDS);
    let history = rig.history.take().unwrap();
    assert!(history.len() > 50 && rig.used_bytes() < 100_000);
    for disk in history {
        let mut after = Rig::open(disk, rig.model.clone());
        after.assert_whole();
        after.rounds(ROUNDS);
        after.assert_whole();
        assert!(after.disk.used_bytes() <= rig.disk.used_bytes() + 32_768);
    }
}

#[test]
fn a_flipped_bit_at_any_step_of_a_cleaning_never_makes_a_record_vanish() {
    let mut rig = trimmed(200, 5);
    rig.runs.stop();
    rig.serve();
    rig = Rig::open(rig.disk, rig.model);
    rig.history = Some(Vec::new());
    rig.rounds(ROUNDS);
    let (mut refused, mut harmless) = (0, 0);
    for clean in rig.history.take().unwrap() {
        for &file in clean.files.keys().filter(|file| file.run().is_some()) {
            let mut disk = clean.clone();
            let Some(byte) = disk.files.get_mut(&file).unwrap().get_mut(50) else { continue };
            *byte ^= 1;
            let mut after = Rig::open(disk, rig.model.clone());
            if after.runs.stored() != Position(200) {
                assert_eq!(after.runs.last().damaged(), 1, "{file}");
                continue;
            }
            match after.read(StreamId::LOG) {
                Ok(found) => {
                    assert!(rig.model.live().iter().all(|position| found.contains(position)));
                    harmless += 1;
                }
                Err(()) => refused += 1,
            }
        }
    }
    assert!(refused > 50 && harmless > 50, "{refused} {harmless}");
}

#[test]
fn damage_to_live_records_stops_their_cleaning_until_it_is_repaired() {
    let mut rig = trimmed(400, 10);
    rig.disk.files.get_mut(&FileId::Segment(RunId::default(), 0)).unwrap()[100] ^= 1;
    rig.rounds(ROUNDS);
    assert_eq!(rig.runs.all()[0].id(), RunId::default());
    assert!(rig.read(SLOW).is_err());

    let upkeep = |rig: &mut Rig| while rig.runs.all_mut()[0].poll_upkeep(&mut 0) | rig.serve() {};
    upkeep(&mut rig);
    let damage = rig.runs.all()[0].damage().unwrap();
    let live = (damage.start.0 as usize..damage.end.0 as usize).filter(|&at| rig.model.is_live(at));
    let records: Vec<_> = live.flat_map(|position| rig.model.encode(position)).collect();
    rig.runs.all_mut()[0].repair(damage, &records).unwrap();
    upkeep(&mut rig);
    rig.assert_whole();
    rig.rounds(50);
    assert!(rig.used_bytes() < 70_000);
    rig.assert_whole();
}

#[test]
fn cursors_carry_on_across_switches_and_rotations() {
    for pause in [1, 3, 10, 40] {
        let mut rig = trimmed(2000, 4);
        let cursor = |stream| (Cursor::new(stream, Offset(0)..Offset::MAX, 0), Vec::new());
        let mut cursors = [StreamId::LOG, SLOW].map(cursor);
        for turn in 0..3000 {
            if turn % 20 == 0 {
                rig.begin_round();
                rig.feed(5, 4);
            }
            // Their reads are still out, or not yet copied, when a switch comes.
            for (cursor, found) in cursors.iter_mut().filter(|_| turn % pause == 0) {
                rig.step(cursor, found).unwrap();
            }
            let requests = rig.requests();
            rig.poll();
            requests.into_iter().for_each(|request| rig.execute(request));
        }
        assert!(rig.runs.upkeep().replaced > 5);
        for (mut cursor, mut found) in cursors {
            while !rig.step(&mut cursor, &mut found).unwrap() {
                rig.serve();
            }
            assert!(found.is_sorted_by(|earlier, later| earlier < later));
            found.retain(|&position| position % 4 == 0);
            assert!(found.into_iter().eq((0..rig.model.records.len()).step_by(4)));
        }
    }
}

#[test]
fn a_trim_gives_space_back_on_a_disk_without_a_free_byte() {
    // In the last run or in many; with a few live records or none; with the ballast or without.
    for (records, slow_every, has_ballast) in
        [(20, 40, true), (2000, 40, true), (20, usize::MAX, true), (2000, usize::MAX, false)]
    {
        let mut rig = Rig::new();
        rig.append(records, slow_every);
        rig.rounds(has_ballast.into());
        rig.capacity_bytes = rig.disk.used_bytes();
        while rig.runs.last().has_room() {
            rig.append(20, slow_every);
        }
        rig.rounds(ROUNDS);
        assert!(rig.runs.is_full());
        rig.trim(FAST, 0);
        rig.trim(SLOW, if has_ballast { u64::MAX } else { 0 });
        rig.rounds(ROUNDS);
        assert!(rig.used_bytes() < 20_000 + records * 50, "{records}: {}", rig.used_bytes());
        rig.assert_whole();
        Rig::open(rig.disk.clone(), rig.model.clone()).assert_whole();
        if records > 20 {
            assert!(!rig.runs.is_full());
            assert_eq!(rig.disk.files.contains_key(&FileId::Ballast(3)), slow_every == 40);
            rig.append(1000, slow_every);
            rig.assert_whole();
        }
    }
}

#[test]
fn with_less_than_a_segment_free_waiting_records_are_stored_and_the_disk_stays_full() {
    let mut rig = Rig::new();
    rig.append(20, 2);
    rig.rounds(1);
    rig.capacity_bytes = rig.disk.used_bytes() + SEGMENT_BYTES * 7 / 8;
    while rig.runs.stored() == rig.runs.last().end() {
        rig.append(20, 2);
    }
    rig.begin_round();
    while let requests = rig.requests()
        && !requests.is_empty()
    {
        for request in requests {
            rig.execute(request);
            assert!(rig.runs.is_full());
        }
    }
    rig.assert_whole();
    Rig::open(rig.disk.clone(), rig.model.clone()).assert_whole();

    rig.capacity_bytes = usize::MAX;
    rig.rounds(1);
    assert!(!rig.runs.is_full());
}

#[test]
fn a_dead_run_reads_as_empty_when_others_take_the_space_that_it_gave() {
    let mut rig = Rig::new();
    rig.append(2000, usize::MAX);
    rig.capacity_bytes = 0;
    rig.trim(FAST, 0);
    let before = rig.disk.used_bytes();
    rig.rounds(ROUNDS);
    assert!(rig.disk.used_bytes() < before / 2);
    rig.assert_whole();

    let mut restarted = Rig { capacity_bytes: 0, ..Rig::open(rig.disk.clone(), rig.model.clone()) };
    restarted.rounds(1);
    restarted.assert_whole();
}

#[test]
fn a_full_disk_is_noticed_before_any_record_is_held_up_wherever_a_rotation_falls() {
    for records in (20..400).step_by(20) {
        let mut rig = Rig::new();
        rig.append(records, 10);
        rig.capacity_bytes = rig.disk.used_bytes();
        while !rig.runs.is_full() {
            rig.feed(4, 10);
            rig.serve();
        }
        rig.feed(12, 10);
        rig.rounds(1);
        rig.assert_whole();
    }
}

#[test]
fn what_a_gap_overrides_is_dropped_and_no_run_is_merged_across_it() {
    let mut rig = trimmed(1000, 10);
    let mut state = ClusterState::founding(
        &[tailrace_wire::NodeInfo { id: NodeId(1), ..Default::default() }],
        0,
        1,
    );
    let (from, until) = (Position(250), Position(5000));
    let (view, writers, timestamp) = Default::default();
    state.gaps.push(Gap { view, from, until, streams: FAST, writers, timestamp });
    rig.runs.handle_state(&state);
    rig.rounds(ROUNDS);
    assert!(rig.used_bytes() < 50_000);
    rig = Rig::open(rig.disk, rig.model);
    rig.runs.handle_state(&state);
    assert!(rig.read(StreamId::LOG).unwrap().into_iter().eq((0..250).step_by(10)));
    assert_eq!((rig.runs.stored(), rig.runs.has_holes_on_disk()), (until, false));
}

#[test]
fn nothing_is_cleaned_during_an_audit_or_beyond_the_allowance() {
    let mut rig = trimmed(1000, 4);
    rig.is_audited = true;
    rig.rounds(ROUNDS);
    assert_eq!(rig.rewritten_bytes, 0);

    rig.is_audited = false;
    rig.cleaner.tuning.clean_bytes_per_tick = 10_000;
    rig.rounds(20);
    assert!((1..=200_000).contains(&rig.rewritten_bytes), "{}", rig.rewritten_bytes);
}

#[test]
fn the_map_names_the_positions_that_are_left_in_every_run() {
    let mut rig = trimmed(600, 10);
    rig.rounds(ROUNDS);
    rig.append(200, 10);
    let (mut cursor, mut bytes) =
        (Cursor::new(StreamId::MAP, Offset(5)..Offset(790), 0), Vec::new());
    while !matches!(rig.runs.read(&mut cursor, &mut bytes).unwrap(), Read::Done) {
        rig.serve();
    }
    let spans = Records(&bytes).map(|span| span.unwrap().header);
    let positions = spans.flat_map(|span| span.position.0..=span.offset.0);
    assert!(positions.eq((10..600).step_by(10).chain(600..790)));
}
