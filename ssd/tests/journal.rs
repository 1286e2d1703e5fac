use tailrace_ssd::*;
use tailrace_wire::{ClusterId, Durability};

const OPTIONS: JournalOptions =
    JournalOptions { cluster: ClusterId(1), durability: Durability::Disk, bytes: 1 << 20 };

fn fresh() -> (MemoryDisk, Journal) {
    let mut disk = MemoryDisk::default();
    Journal::format(&mut disk, OPTIONS).unwrap();
    let journal = open(&disk).unwrap().0;
    (disk, journal)
}

/// The journal, and its checkpoint's state followed by its records.
fn open(disk: &MemoryDisk) -> Result<(Journal, Vec<u8>), StorageError> {
    let mut found = Vec::new();
    let journal = Journal::open(disk, OPTIONS, |replayed| {
        let (Replayed::Checkpoint(bytes) | Replayed::Records(_, bytes)) = replayed;
        found.extend_from_slice(bytes);
        Ok(())
    })?;
    Ok((journal, found))
}

fn commit(disk: &mut MemoryDisk, journal: &mut Journal, record: &[u8]) -> Location {
    let location = journal.append(record, b"");
    disk.serve(journal).unwrap();
    location
}

fn file(disk: &mut MemoryDisk, file: FileId) -> &mut Vec<u8> {
    disk.files.get_mut(&file).unwrap()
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
    assert_eq!(open(&disk).unwrap().1, [b'x'; 100]);
}

#[test]
fn a_torn_tail_is_cut_and_what_lay_behind_it_never_returns() {
    let (mut disk, mut journal) = fresh();
    commit(&mut disk, &mut journal, b"kept ");
    journal.append(b"lost", b"");
    drop(journal.poll_request());
    journal.append(b"stale", b"");
    disk.execute(journal.poll_request().unwrap());

    let (mut journal, found) = open(&disk).unwrap();
    assert_eq!(found, b"kept ");
    commit(&mut disk, &mut journal, b"new");
    assert_eq!(open(&disk).unwrap().1, b"kept new");
}

#[test]
fn damage_before_the_tail_is_reported_and_not_cut() {
    let (mut disk, mut journal) = fresh();
    for record in [b"one", b"two", b"six"] {
        commit(&mut disk, &mut journal, record);
    }
    file(&mut disk, FileId::Journal)[4096 + 33] ^= 1;
    assert!(matches!(open(&disk), Err(StorageError::Damaged { offset: 4096, .. })));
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
            assert!(open(&disk).unwrap().1 == all, "after record {number}");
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
fn after_a_clean_stop_either_checkpoint_is_enough_and_none_is_an_error() {
    let (mut disk, mut journal) = fresh();
    journal.append(b"record", b"");
    journal.stop();
    while !journal.is_stopped() {
        if let Some(cut) = journal.checkpoint_due() {
            journal.checkpoint(cut, b"state");
        }
        disk.serve(&mut journal).unwrap();
    }
    for slot in [0, 1] {
        let mut disk = disk.clone();
        file(&mut disk, FileId::Checkpoint(slot))[40] ^= 1;
        assert_eq!(open(&disk).unwrap().1, b"state");
        file(&mut disk, FileId::Checkpoint(1 - slot))[40] ^= 1;
        assert!(open(&disk).is_err());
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
    journal.stop();
    while !journal.is_stopped() {
        if let Some(cut) = journal.checkpoint_due() {
            journal.checkpoint(cut, b"state");
        }
        assert!(disk.serve(&mut journal).unwrap(), "it is stuck");
    }
    assert_eq!(open(&disk).unwrap().1, b"state");
}
