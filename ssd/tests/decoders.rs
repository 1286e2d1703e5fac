//! Start-up, reads and checks, on files that may hold anything.

mod common;

use std::sync::LazyLock;

use common::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tailrace_ssd::*;
use tailrace_wire::record::Records;
use tailrace_wire::*;

const END: u64 = 1400;
const JOURNAL: JournalOptions = JournalOptions { cluster: ClusterId(1), bytes: 128 << 10 };
const COMMITS: u8 = 60;

static STORE_DISK: LazyLock<MemoryDisk> = LazyLock::new(|| filled(END));

/// The n-th record is all n, and a checkpoint is the number of records that it stands for.
static JOURNAL_DISK: LazyLock<MemoryDisk> = LazyLock::new(|| {
    let (mut disk, mut locations) = (MemoryDisk::default(), Vec::new());
    let (mut journal, _) = Journal::open(&mut disk, JOURNAL, |_| Ok(())).unwrap();
    for number in 0..COMMITS {
        locations.push(journal.append(&[number; 3000], b""));
        if let Some(cut) = journal.checkpoint_due() {
            journal.checkpoint(cut, &[locations.partition_point(|&at| cut.covers(at)) as u8]);
        }
        disk.serve(&mut journal).unwrap();
    }
    disk
});

#[derive(Clone, Debug)]
enum Harm {
    Flip(Index, u8),
    Overwrite(Index, Vec<u8>),
    ZeroPage(Index),
    /// A write that went to the wrong page.
    CopyPage(Index, Index),
    Truncate(Index),
    Replace(Vec<u8>),
    Remove,
}

fn harms() -> impl Strategy<Value = Vec<(Index, Harm)>> {
    let (at, bytes) = (any::<Index>, || vec(any::<u8>(), 0..5000));
    let harm = prop_oneof![
        (at(), 0..8u8).prop_map(|(at, bit)| Harm::Flip(at, bit)),
        (at(), bytes()).prop_map(|(at, bytes)| Harm::Overwrite(at, bytes)),
        at().prop_map(Harm::ZeroPage),
        (at(), at()).prop_map(|(from, to)| Harm::CopyPage(from, to)),
        at().prop_map(Harm::Truncate),
        bytes().prop_map(Harm::Replace),
        Just(Harm::Remove),
    ];
    vec((at(), harm), 1..3)
}

fn harmed(clean: &MemoryDisk, harms: Vec<(Index, Harm)>) -> MemoryDisk {
    let mut disk = clean.clone();
    for (name, harm) in harms {
        let name = *name.get(&Vec::from_iter(clean.files.keys().copied()));
        let Some(file) = disk.files.get_mut(&name).filter(|file| !file.is_empty()) else {
            continue;
        };
        let pages = file.len() / PAGE_BYTES;
        let page = |at: Index| at.index(pages) * PAGE_BYTES;
        match harm {
            Harm::Flip(at, bit) => *at.get_mut(file) ^= 1 << bit,
            Harm::Overwrite(at, bytes) => {
                let at = at.index(file.len());
                file[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
            }
            Harm::ZeroPage(at) => file[page(at)..][..PAGE_BYTES].fill(0),
            Harm::CopyPage(from, to) => {
                file.copy_within(page(from)..page(from) + PAGE_BYTES, page(to))
            }
            Harm::Truncate(at) => file.truncate(page(at)),
            Harm::Replace(mut bytes) => {
                bytes.resize(bytes.len().next_multiple_of(PAGE_BYTES), 0);
                *file = bytes;
            }
            Harm::Remove => drop(disk.files.remove(&name)),
        }
    }
    disk
}

/// A change to four bytes of a block, under a checksum that holds. It reaches the decoders that
/// lie behind the checksum.
#[derive(Clone, Debug)]
struct Forgery {
    file: Index,
    block: Index,
    field: Index,
    value: u32,
    adds: bool,
}

fn forgery() -> impl Strategy<Value = Forgery> {
    let value = prop_oneof![any::<u32>(), 0..4u32, 0..200_000u32, u32::MAX - 3.., Just(0x3_0001)];
    (any::<(Index, Index, Index, bool)>(), value)
        .prop_map(|((file, block, field, adds), value)| Forgery { file, block, field, value, adds })
}

fn forged(clean: &MemoryDisk, forgery: Forgery) -> MemoryDisk {
    let mut disk = clean.clone();
    let files = disk.files.iter_mut().filter(|(_, file)| !blocks(file).is_empty());
    let mut files: Vec<_> = files.collect();
    let (name, file) = forgery.file.get_mut(&mut files);
    let (blocks, reach_bytes) = match name {
        FileId::Index(..) => (blocks(file), usize::MAX),
        FileId::Checkpoint(_) => (blocks(file)[..1].to_vec(), usize::MAX),
        // The block's header, and its first record's.
        _ => (blocks(file), 72),
    };
    let block = &mut file[forgery.block.get(&blocks).clone()];
    let word = |bytes: &[u8]| take::<u32>(&mut { bytes }).unwrap();
    let salt = word(block) ^ crc_fast::crc32_iscsi(&block[4..]);
    let at = 8 + 4 * forgery.field.index(block.len().min(reach_bytes) / 4 - 2);
    let value = forgery.value.wrapping_add(if forgery.adds { word(&block[at..]) } else { 0 });
    println!("{name}: {value:#x} at byte {at} of {:?}", forgery.block.get(&blocks));
    block[at..at + 4].copy_from_slice(&value.to_le_bytes());
    let checksum = salt ^ crc_fast::crc32_iscsi(&block[4..]);
    block[..4].copy_from_slice(&checksum.to_le_bytes());
    disk
}

/// Opens the journal, then shows that it can be written and opened again.
fn use_journal(disk: &mut MemoryDisk, mut visit: impl FnMut(Replayed)) -> Condition {
    let visit = |replayed: Replayed| {
        visit(replayed);
        Ok(())
    };
    let (mut journal, condition) = match Journal::open(disk, JOURNAL, visit) {
        Err(unknown @ StorageError::Format(..)) => return Condition::Damaged(unknown),
        opened => opened.unwrap(),
    };
    journal.settle(2);
    while !journal.is_settled() {
        journal.checkpoint(journal.checkpoint_due().unwrap(), b"state ");
        disk.serve(&mut journal).unwrap();
    }
    let location = journal.append(b"new", b"");
    disk.serve(&mut journal).unwrap();
    assert!(journal.is_durable(location));

    let mut found = Vec::new();
    let reopened = Journal::open(disk, JOURNAL, |replayed| {
        let (Replayed::Checkpoint(bytes) | Replayed::Records(_, bytes)) = replayed;
        found.extend_from_slice(bytes);
        Ok(())
    });
    assert!(found.starts_with(b"state new"), "{:?}", reopened.unwrap().1);
    condition
}

fn listed(names: &[&str]) -> Vec<FileId> {
    let temporary = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| std::fs::write(temporary.path().join(name), b"").unwrap());
    Directory::open(temporary.path()).unwrap().list().unwrap()
}

fn file_id() -> impl Strategy<Value = FileId> {
    let number = || prop_oneof![any::<u32>(), 0..10u32];
    prop_oneof![
        Just(FileId::Journal),
        (0..2u8).prop_map(FileId::Checkpoint),
        (any::<u64>(), number())
            .prop_map(|(run, at)| FileId::Segment(RunId::first(Position(run)), at)),
        (any::<u64>(), number())
            .prop_map(|(run, at)| FileId::Index(RunId::first(Position(run)), at)),
    ]
}

#[test]
fn a_stray_file_with_a_high_number_does_not_hold_up_start_up() {
    for stray in [segment(u32::MAX), segment(u32::MAX - 1), index(u32::MAX)] {
        let mut disk = STORE_DISK.clone();
        disk.files.insert(stray, vec![1; PAGE_BYTES]);
        assert_reopens_whole(&mut disk, END);
    }
}

proptest! {
    #[test]
    fn a_harmed_store_serves_only_its_own_records_in_order(harms in harms()) {
        let mut disk = harmed(&STORE_DISK, harms);
        let mut store = open(&disk);
        let end = store.end().0;
        prop_assert!(end <= END);
        for _ in 0..2 {
            for stream in [StreamId::LOG, StreamId(1), RARE] {
                if let Ok(found) = read(&mut disk, &mut store, stream, 0..u64::MAX) {
                    prop_assert_eq!(found, positions_of(stream, end));
                }
            }
            check(&mut disk, &mut store);
            repair(&mut disk, &mut store);
        }
        if store.damaged() == 0 {
            assert_reopens_whole(&mut disk, end);
        }
    }

    #[test]
    fn a_forged_store_serves_only_whole_records_of_the_stream_asked_for(forgery in forgery()) {
        let mut disk = forged(&STORE_DISK, forgery);
        let Ok(mut runs) = Store::open_all(&disk, OPTIONS) else { return Ok(()) };
        let store = &mut runs[0];
        for stream in [StreamId::LOG, StreamId(1), StreamId(2), RARE] {
            let (mut scan, mut bytes) = (Scan::new(stream, Offset(0), Offset::MAX), Vec::new());
            let ends = (0..10_000).any(|_| {
                disk.serve(store).unwrap();
                matches!(store.read(&mut scan, &mut bytes), Ok(Progress::CaughtUp) | Err(_))
            });
            store.release(&mut scan);
            prop_assert!(ends);
            prop_assert!(Records(&bytes).all(|record| record.unwrap().header.offset_in(stream).is_some()));
        }
        check(&mut disk, store);
        if store.append(&records(END..END + 500)).is_ok() {
            store.stop();
            disk.serve(store).unwrap();
            prop_assert!(store.is_stopped());
        }
    }

    #[test]
    fn a_harmed_journal_replays_only_its_own_records_in_order(harms in harms()) {
        let (mut disk, mut next) = (harmed(&JOURNAL_DISK, harms), 0);
        let condition = use_journal(&mut disk, |replayed| match replayed {
            Replayed::Checkpoint(state) => next = state.first().copied().unwrap_or(0),
            Replayed::Records(_, record) => {
                assert_eq!(record, [next; 3000]);
                next += 1;
            }
        });
        // Each of two harms can take one write off the end without a trace.
        prop_assert!(next >= COMMITS - 2 || !matches!(condition, Condition::Intact));
    }

    #[test]
    fn a_forged_journal_replays_forwards_and_can_be_written_again(forgery in forgery()) {
        let (mut disk, mut locations) = (forged(&JOURNAL_DISK, forgery), Vec::new());
        use_journal(&mut disk, |replayed| {
            if let Replayed::Records(location, _) = replayed {
                locations.push(location);
            }
        });
        prop_assert!(locations.is_sorted_by(|earlier, later| earlier < later));
    }

    #[test]
    fn a_file_is_listed_by_its_name(file in file_id()) {
        prop_assert_eq!(listed(&[&file.to_string()]), [file]);
    }

    #[test]
    fn no_other_name_is_taken_for_a_file(
        file in file_id(),
        edits in vec((any::<Index>(), 0..3usize, "[-+.0-9a-zé ]{0,2}"), 1..4),
    ) {
        let mut name: Vec<char> = file.to_string().chars().collect();
        for (at, removed, added) in edits {
            let at = at.index(name.len() + 1);
            name.splice(at..name.len().min(at + removed), added.chars());
        }
        let name = String::from_iter(name);
        prop_assume!(!["", ".", ".."].contains(&&name[..]));
        prop_assert!(listed(&[&name]).iter().all(|file| file.to_string() == name));
    }
}
