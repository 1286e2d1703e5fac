mod common;

use std::io::ErrorKind;

use common::{PAGE_BYTES, file};
use tailrace_ssd::*;
use tailrace_wire::{ClusterId, Malformed};

const OPTIONS: JournalOptions = JournalOptions { cluster: ClusterId(1), bytes: 1 << 20 };

fn fresh() -> (MemoryDisk, Journal) {
    let mut disk = MemoryDisk::default();
    let (journal, found) = open_intact(&mut disk);
    assert_eq!(found, b"");
    (disk, journal)
}

/// The journal, its checkpoint's state followed by its records, and its condition.
fn open(disk: &mut MemoryDisk) -> (Journal, Vec<u8>, Condition) {
    let mut found = Vec::new();
    let opened = Journal::open(disk, OPTIONS, |replayed| {
        let (Replayed::Checkpoint(bytes) | Replayed::Records(_, bytes)) = replayed;
        found.extend_from_slice(bytes);
        Ok(())
    });
    let (journal, condition) = opened.unwrap();
    (journal, found, condition)
}

#[track_caller]
fn open_intact(disk: &mut MemoryDisk) -> (Journal, Vec<u8>) {
    let (journal, found, condition) = open(disk);
    assert!(matches!(condition, Condition::Intact), "{condition:?}");
    (journal, found)
}

fn settle(disk: &mut MemoryDisk, journal: &mut Journal, checkpoints: u8, state: &[u8]) {
    journal.settle(checkpoints);
    while !journal.is_settled() {
        if let Some(cut) = journal.checkpoint_due() {
            journal.checkpoint(cut, state);
        }
        assert!(disk.serve(journal).unwrap(), "it is stuck");
    }
}

fn commit(disk: &mut MemoryDisk, journal: &mut Journal, record: &[u8]) -> Location {
    let location = journal.append(record, b"");
    disk.serve(journal).unwrap();
    location
}

#[test]
fn a_record_is_durable_only_once_every_write_up_to_it_is_done() {
    let (mut disk, mut journal) = fresh();
    let first = journal.append(b"a", b"");
    let first_write = journal.poll_request().unwrap();
    let second = journal.append(b"b", b"");
    let second_write = journal.poll_request().unwrap();
    journal.handle_done(disk.execute(second_write)).unwrap();
    assert!(!journal.is_durable(first) && !journal.is_durable(second));
    journal.handle_done(disk.execute(first_write)).unwrap();
    assert!(journal.is_durable(first) && journal.is_durable(second));
}

#[test]
fn records_that_arrive_during_a_commit_share_the_next() {
    let (mut disk, mut journal) = fresh();
    let mut writes = Vec::new();
    for _ in 0..100 {
        journal.append(b"x", b"");
        writes.extend(journal.poll_request());
    }
    assert_eq!(writes.len(), 2);
    writes.into_iter().for_each(|write| journal.handle_done(disk.execute(write)).unwrap());
    disk.execute(journal.poll_request().unwrap());
    assert_eq!(open_intact(&mut disk).1, [b'x'; 100]);
}

#[test]
fn a_torn_tail_is_cut_and_what_lay_behind_it_never_returns() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"kept ");
    journal.append(b"lost", b"");
    drop(journal.poll_request());
    journal.append(b"stale", b"");
    disk.execute(journal.poll_request().unwrap());

    let (mut journal, found, condition) = open(&mut disk);
    assert!(found == b"kept " && matches!(condition, Condition::Torn));
    commit(&mut disk, &mut journal, b"new");
    assert_eq!(open(&mut disk).1, b"kept new");
}

#[test]
fn damage_before_the_tail_is_reported_and_not_cut() {
    let (mut disk, mut journal) = fresh();
    for record in [b"one", b"two", b"six"] {
        commit(&mut disk, &mut journal, record);
    }
    file(&mut disk, FileId::Journal)[4096 + 33] ^= 1;
    let before = disk.files.clone();
    let (mut journal, _, condition) = open(&mut disk);
    assert!(matches!(condition, Condition::Damaged(StorageError::Damaged { offset: 4096, .. })));
    assert!(journal.poll_request().is_none() && disk.files == before);
}

#[test]
fn a_burst_of_more_than_a_lap_becomes_durable_wherever_it_starts() {
    for commits in (0..256).step_by(5).chain(250..256) {
        let (mut disk, mut journal) = fresh();
        (0..commits).for_each(|_| _ = commit(&mut disk, &mut journal, b"x"));
        let last = (0..2500).map(|_| journal.append(&[0; 1000], b"")).max().unwrap();
        while !journal.is_durable(last) {
            if let Some(cut) = journal.checkpoint_due() {
                journal.checkpoint(cut, b"");
            }
            assert!(disk.serve(&mut journal).unwrap(), "it is stuck after {commits} commits");
        }
    }
}

#[test]
fn space_is_reused_only_behind_a_durable_checkpoint() {
    let (mut disk, mut journal) = fresh();
    let mut records = Vec::new();
    let mut checkpoints = 0;
    for number in 0..400usize {
        let record = vec![number as u8; number * 97 % 30_000 + 1];
        records.push((commit(&mut disk, &mut journal, &record), record));
        if let Some(cut) = journal.checkpoint_due() {
            let covered = records.iter().filter(|(at, _)| cut.covers(*at));
            journal.checkpoint(cut, &covered.flat_map(|(_, r)| r.clone()).collect::<Vec<_>>());
            checkpoints += 1;
        }
        if number % 13 == 0 {
            let all: Vec<u8> = records.iter().flat_map(|(_, record)| record.clone()).collect();
            assert!(open_intact(&mut disk).1 == all, "after record {number}");
        }
    }
    assert!(checkpoints > 10);

    let written = (0..40).map(|_| {
        let location = commit(&mut disk, &mut journal, &[0; 30_000]);
        journal.is_durable(location)
    });
    assert_eq!(written.last(), Some(false), "without checkpoints the journal must fill");
}

#[test]
fn after_a_clean_stop_either_checkpoint_is_enough_and_none_is_damage() {
    let (mut disk, mut journal) = fresh();
    journal.append(b"record", b"");
    settle(&mut disk, &mut journal, 2, b"state");
    for slot in [0, 1] {
        let mut disk = disk.clone();
        file(&mut disk, FileId::Checkpoint(slot))[40] ^= 1;
        assert_eq!(open_intact(&mut disk).1, b"state");
        file(&mut disk, FileId::Checkpoint(1 - slot))[40] ^= 1;
        assert!(matches!(open(&mut disk).2, Condition::Damaged(_)));
    }
}

#[test]
fn a_failed_write_retires_the_disk() {
    let (mut disk, mut journal) = fresh();
    let location = journal.append(b"a", b"");
    disk.files.remove(&FileId::Journal);
    assert!(matches!(disk.serve(&mut journal), Err(StorageError::Write(FileId::Journal, _))));
    assert!(!journal.is_durable(location));
}

#[test]
fn a_journal_that_is_full_still_stops() {
    let (mut disk, mut journal) = fresh();
    for _ in 0..60 {
        commit(&mut disk, &mut journal, &[0; 30_000]);
    }
    settle(&mut disk, &mut journal, 2, b"state");
    assert_eq!(open_intact(&mut disk).1, b"state");
}

#[test]
fn a_last_write_that_is_cut_short_or_zeroed_goes_whole_and_commits_continue() {
    for kept_bytes in [0, 512, PAGE_BYTES, 2 * PAGE_BYTES + 512] {
        let (mut disk, mut journal) = fresh();
        commit(&mut disk, &mut journal, b"kept ");
        let last = commit(&mut disk, &mut journal, &[7; 3 * PAGE_BYTES]);
        file(&mut disk, FileId::Journal)[last.0 as usize + kept_bytes..].fill(0);

        let (mut journal, found, condition) = open(&mut disk);
        assert_eq!(found, b"kept ");
        match kept_bytes {
            0 => assert!(matches!(condition, Condition::Intact), "it was never written"),
            _ => assert!(matches!(condition, Condition::Torn)),
        }
        commit(&mut disk, &mut journal, b"new");
        assert_eq!(open_intact(&mut disk).1, b"kept new");
    }
}

#[test]
fn a_flipped_bit_in_the_last_write_never_passes_for_an_intact_journal() {
    let (mut clean, mut journal) = fresh();
    commit(&mut clean, &mut journal, b"kept");
    let last = commit(&mut clean, &mut journal, b"last").0 as usize;
    for bit in 0..8 * (32 + 4) {
        let mut disk = clean.clone();
        file(&mut disk, FileId::Journal)[last + bit / 8] ^= 1 << (bit % 8);
        let (_, found, condition) = open(&mut disk);
        assert!(found == b"kept" && matches!(condition, Condition::Torn), "bit {bit}");
    }
}

#[test]
fn a_damaged_journal_starts_afresh_at_a_checkpoint_and_no_old_record_returns() {
    let harms: [fn(&mut MemoryDisk); 5] = [
        |disk| file(disk, FileId::Journal)[PAGE_BYTES + 33] ^= 1,
        |disk| file(disk, FileId::Journal)[..2 * PAGE_BYTES].fill(0),
        |disk| file(disk, FileId::Journal).truncate(64 * PAGE_BYTES),
        |disk| drop(disk.files.remove(&FileId::Journal)),
        |disk| disk.files.retain(|&file, _| file == FileId::Journal),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let (mut disk, mut journal) = fresh();
        (0..5).for_each(|_| _ = commit(&mut disk, &mut journal, b"old"));
        harm(&mut disk);
        let (mut journal, _, condition) = open(&mut disk);
        assert!(matches!(condition, Condition::Damaged(_)), "harm {number}");
        settle(&mut disk, &mut journal, 1, b"state ");
        assert_eq!(open_intact(&mut disk).1, b"state ", "harm {number}");
        commit(&mut disk, &mut journal, b"new");
        assert_eq!(open_intact(&mut disk).1, b"state new", "harm {number}");
    }
}

#[test]
fn damage_is_reported_at_every_start_until_a_checkpoint_replaces_it() {
    let harms: [fn(&mut MemoryDisk); 4] = [
        |disk| file(disk, FileId::Journal)[PAGE_BYTES + 33] ^= 1,
        |disk| file(disk, FileId::Journal).truncate(2 * PAGE_BYTES),
        |disk| drop(disk.files.remove(&FileId::Journal)),
        |disk| disk.files.retain(|&file, _| file == FileId::Journal),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let (mut disk, mut journal) = fresh();
        (0..5).for_each(|_| _ = commit(&mut disk, &mut journal, b"old"));
        harm(&mut disk);
        for start in 0..3 {
            let condition = open(&mut disk).2;
            assert!(matches!(condition, Condition::Damaged(_)), "harm {number}, start {start}");
        }
    }
}

#[test]
fn what_the_owner_cannot_parse_is_damage() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"record");
    let refuse = |replayed: Replayed| match replayed {
        Replayed::Checkpoint(_) => Ok(()),
        Replayed::Records(..) => Err(Malformed("no")),
    };
    let (_, condition) = Journal::open(&mut disk, OPTIONS, refuse).unwrap();
    assert!(matches!(condition, Condition::Damaged(StorageError::Damaged { cause: "no", .. })));
}

#[test]
fn zeros_never_parse_as_a_journal() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"record");
    disk.files.values_mut().for_each(|contents| contents.fill(0));
    let (_, condition) = Journal::open(&mut disk, OPTIONS, |found| panic!("{found:?}")).unwrap();
    assert!(matches!(condition, Condition::Damaged(_)));
}

#[test]
fn the_journal_of_another_cluster_is_not_believed() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"record");
    let other = JournalOptions { cluster: ClusterId(2), ..OPTIONS };
    let (_, condition) = Journal::open(&mut disk, other, |found| panic!("{found:?}")).unwrap();
    assert!(matches!(condition, Condition::Damaged(_)));
}

#[test]
fn commits_and_small_checkpoints_need_no_space_on_a_full_disk() {
    let mut disk = fresh().0;
    let sizes = |disk: &MemoryDisk| disk.files.values().map(Vec::len).collect::<Vec<_>>();
    let before = sizes(&disk);
    for state in [[1; 60_000], [2; 60_000]] {
        let mut journal = open_intact(&mut disk).0;
        commit(&mut disk, &mut journal, b"record");
        settle(&mut disk, &mut journal, 1, &state);
        assert!(open_intact(&mut disk).1 == state);
    }
    assert_eq!(sizes(&disk), before);
}

#[test]
fn checkpoint_files_grow_ahead_of_need_unless_the_disk_is_full() {
    let (mut disk, mut journal) = fresh();
    let sizes = |disk: &MemoryDisk| [0, 1].map(|slot| disk.files[&FileId::Checkpoint(slot)].len());
    journal.settle(1);
    journal.checkpoint(journal.checkpoint_due().unwrap(), &[1; 100_000]);
    while let Some(request) = journal.poll_request() {
        let Request { file, id, .. } = request;
        let done = match request.operation {
            Operation::Allocate { .. } => {
                Done { file, id, outcome: Outcome::Allocated(Err(ErrorKind::StorageFull.into())) }
            }
            _ => disk.execute(request),
        };
        journal.handle_done(done).unwrap();
    }
    assert_eq!((open_intact(&mut disk).1.len(), sizes(&disk)), (100_000, [128 << 10; 2]));
    settle(&mut disk, &mut journal, 2, &[2; 100_000]);
    assert_eq!(sizes(&disk), [256 << 10; 2]);
}

#[test]
fn a_failed_checkpoint_retires_the_disk_and_leaves_the_last_one() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"record");
    journal.settle(1);
    journal.checkpoint(journal.checkpoint_due().unwrap(), b"state");
    let Request { file, id, .. } = journal.poll_request().unwrap();
    let outcome = Outcome::Written(Err(ErrorKind::Other.into()));
    let result = journal.handle_done(Done { file, id, outcome });
    assert!(matches!(result, Err(StorageError::Write(FileId::Checkpoint(_), _))));
    assert!(!journal.is_settled());
    assert_eq!(open_intact(&mut disk).1, b"record");
}
