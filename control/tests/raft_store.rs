//! The Raft store keeps a node's identity through the loss of either copy, and never guesses.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tailrace_control::{RaftStore, RaftStoreError};
use tailrace_wire::*;
use tempfile::TempDir;

const NODE: NodeId = NodeId(1);
const FIRST: Incarnation = Incarnation(7);
const FORMAT: std::ops::Range<usize> = 8..12;

fn open_as(dir: &Path, node: NodeId, fresh: Incarnation) -> Result<Incarnation, RaftStoreError> {
    let info = |id| NodeInfo { id: NodeId(id), address: String::new(), dir: "".into() };
    let map = ClusterMap::founding(ClusterId(1), Durability::Disk, vec![info(1), info(2)], 1, 1);
    RaftStore::open(dir, node, &map, fresh, Level::HIGHEST)
        .map(|raft_store| raft_store.incarnation())
}

fn reopen(dir: &TempDir) -> Result<Incarnation, RaftStoreError> {
    open_as(dir.path(), NODE, FIRST.next())
}

/// A directory, its two copies, and the bytes of each that are in use.
fn founded() -> (TempDir, [PathBuf; 2], Vec<u8>) {
    let dir = tempfile::tempdir().unwrap();
    assert!(!RaftStore::is_in(dir.path()));
    assert_eq!(open_as(dir.path(), NODE, FIRST).unwrap(), FIRST);
    let copies = ["control-a", "control-b"].map(|name| dir.path().join(name));
    let mut used = fs::read(&copies[0]).unwrap();
    used.truncate(24 + take::<u64>(&mut &used[16..]).unwrap() as usize);
    (dir, copies, used)
}

fn contents(copies: &[PathBuf; 2]) -> [Option<Vec<u8>>; 2] {
    copies.each_ref().map(|path| fs::read(path).ok())
}

#[derive(Clone, Debug)]
enum Harm {
    Change(Index, u8),
    Truncate(Index),
    Replace(Vec<u8>),
    Zero,
}

impl Harm {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            4 => (any::<Index>(), 1..=u8::MAX).prop_map(|(at, bits)| Self::Change(at, bits)),
            2 => any::<Index>().prop_map(Self::Truncate),
            1 => vec(any::<u8>(), 0..100).prop_map(Self::Replace),
            1 => Just(Self::Zero),
        ]
    }

    fn apply(self, path: &Path, used_bytes: usize) {
        let mut bytes = fs::read(path).unwrap();
        match self {
            Self::Change(at, bits) => bytes[at.index(used_bytes)] ^= bits,
            Self::Truncate(at) => bytes.truncate(at.index(used_bytes)),
            Self::Replace(other) => bytes = other,
            Self::Zero => bytes.fill(0),
        }
        fs::write(path, bytes).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn harm_to_one_copy_keeps_the_incarnation_and_is_mended(
        first in 0..2usize,
        harms in [Harm::any(), Harm::any()],
    ) {
        let (dir, copies, used) = founded();
        for (copy, harm) in [first, 1 - first].into_iter().zip(harms) {
            harm.apply(&copies[copy], used.len());
            prop_assert_eq!(reopen(&dir).unwrap(), FIRST);
            prop_assert!(fs::read(&copies[copy]).unwrap().starts_with(&used));
        }
    }

    #[test]
    fn harm_to_both_copies_is_an_error_and_changes_nothing(harms in [Harm::any(), Harm::any()]) {
        let (dir, copies, used) = founded();
        // No checksum covers the format, so a change there reads as another format.
        let in_format = |harm: &Harm| {
            matches!(harm, Harm::Change(at, _) if FORMAT.contains(&at.index(used.len())))
        };
        prop_assume!(!harms.iter().any(in_format));
        copies.iter().zip(harms).for_each(|(path, harm)| harm.apply(path, used.len()));
        let before = contents(&copies);
        let error = reopen(&dir).unwrap_err();
        prop_assert!(matches!(&error, RaftStoreError::Damaged(named) if named == dir.path()));
        prop_assert!(error.to_string().contains("Move the directory away"));
        prop_assert!(contents(&copies) == before);
    }
}

#[test]
fn a_change_to_any_byte_of_a_head_is_mended() {
    let (dir, copies, used) = founded();
    for path in &copies {
        for at in 0..24 {
            let mut bytes = fs::read(path).unwrap();
            bytes[at] ^= 0xff;
            fs::write(path, bytes).unwrap();
            assert_eq!(reopen(&dir).unwrap(), FIRST);
            assert!(fs::read(path).unwrap().starts_with(&used), "byte {at}");
        }
    }
}

#[test]
fn a_missing_copy_is_made_again() {
    let (dir, copies, _) = founded();
    let before = contents(&copies);
    for path in &copies {
        fs::remove_file(path).unwrap();
        assert!(RaftStore::is_in(dir.path()));
        assert_eq!(reopen(&dir).unwrap(), FIRST);
        assert!(contents(&copies) == before);
    }
}

#[test]
fn a_damaged_copy_beside_a_missing_one_is_not_a_new_directory() {
    for missing in [0, 1] {
        let (dir, copies, _) = founded();
        fs::remove_file(&copies[missing]).unwrap();
        fs::write(&copies[1 - missing], b"").unwrap();
        assert!(matches!(reopen(&dir), Err(RaftStoreError::Damaged(_))));
    }
}

#[test]
fn the_directory_of_another_node_is_refused_and_left_alone() {
    let (dir, copies, _) = founded();
    let before = contents(&copies);
    let error = open_as(dir.path(), NodeId(2), FIRST.next()).unwrap_err();
    assert!(matches!(error, RaftStoreError::OtherNode(_, NODE, NodeId(2))));
    assert!(error.to_string().contains("node 1, not 2"));
    assert!(contents(&copies) == before);
}

#[test]
fn a_higher_level_is_named_and_left_alone() {
    let (dir, copies, mut used) = founded();
    used[FORMAT].copy_from_slice(&9u32.to_le_bytes());
    copies.iter().for_each(|path| fs::write(path, &used).unwrap());
    let error = reopen(&dir).unwrap_err();
    assert!(matches!(error, RaftStoreError::Level(_, Outdated { cluster: Level(9), .. })));
    assert!(error.to_string().contains("the cluster is at level 9"));
    assert!(contents(&copies) == [Some(used.clone()), Some(used)]);
}

#[test]
fn a_higher_level_in_one_copy_is_not_passed_over() {
    let (dir, copies, mut used) = founded();
    used[FORMAT].copy_from_slice(&9u32.to_le_bytes());
    *used.last_mut().unwrap() ^= 1;
    let checksum = crc_fast::crc32_iscsi(&used[16..]);
    used[12..16].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&copies[0], &used).unwrap();
    let before = contents(&copies);
    assert!(matches!(
        reopen(&dir),
        Err(RaftStoreError::Level(_, Outdated { cluster: Level(9), .. }))
    ));
    assert!(contents(&copies) == before);
}
