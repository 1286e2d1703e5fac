use std::collections::BTreeSet;

use super::{ENTRY_BYTES_MAX, Tree};

/// A linear congruential generator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// From so few values that equal strings and prefixes of others are common.
    fn bytes(&mut self, length_max: usize) -> Vec<u8> {
        let length = 1 + self.below(length_max);
        (0..length).map(|_| [0, 0, 1, 0x7f, 0x80, 0xff][self.below(6)]).collect()
    }

    /// Shares much of its length with others, which makes separators long.
    fn long_entry(&mut self) -> Vec<u8> {
        let mut entry = vec![0x80; [700, 1500, 3000, ENTRY_BYTES_MAX - 4][self.below(4)]];
        entry.extend(self.bytes(4));
        entry
    }
}

fn numbered(key: usize) -> Vec<u8> {
    [1 << 63 | key as u64, 1 << 63, key as u64].map(u64::to_be_bytes).concat()
}

/// Each key below `count` once, in a scattered order.
fn scattered(count: usize) -> impl Iterator<Item = usize> {
    let mut dice = Dice(7);
    let mut keys: Vec<_> = (0..count).collect();
    (1..count).for_each(|index| keys.swap(index, dice.below(index + 1)));
    keys.into_iter()
}

fn tree_of(count: usize) -> Tree {
    let mut tree = Tree::default();
    scattered(count).for_each(|key| assert!(tree.insert(&numbered(key))));
    tree
}

fn assert_visits(tree: &Tree, model: &BTreeSet<Vec<u8>>, from: &[u8], count: usize) {
    let mut expected = model.range(from.to_vec()..).take(count);
    let mut visited = 0;
    tree.visit(from, |entry| {
        assert_eq!(Some(entry), expected.next().map(Vec::as_slice));
        visited += 1;
        visited < count
    });
    assert_eq!(expected.next(), None);
}

/// Grows and shrinks twice, and then removes what is left.
fn agrees_with_a_set(steps: usize, mut draw: impl FnMut(&mut Dice) -> Vec<u8>) {
    let (mut tree, mut model, mut dice) = (Tree::default(), BTreeSet::new(), Dice(1));
    for inserts_in_ten in [8, 2, 7, 4] {
        for step in 0..steps {
            let entry = draw(&mut dice);
            assert_visits(&tree, &model, &entry, 1 + dice.below(5));
            if dice.below(10) < inserts_in_ten {
                assert_eq!(tree.insert(&entry), model.insert(entry));
            } else {
                let next = model.range(entry.clone()..).next().filter(|_| dice.below(5) > 0);
                let entry = next.cloned().unwrap_or(entry);
                assert_eq!(tree.remove(&entry), model.remove(&entry));
            }
            assert_eq!(tree.len(), model.len());
            if step % (steps / 10) == 0 {
                assert_eq!(tree.root.audit().1, tree.bytes());
                assert_visits(&tree, &model, &[], usize::MAX);
            }
        }
    }
    model.iter().rev().for_each(|entry| assert!(tree.remove(entry)));
    assert_eq!((tree.len(), tree.bytes()), (0, 0));
}

#[test]
fn short_entries_agree_with_a_set() {
    agrees_with_a_set(15_000, |dice| dice.bytes(12));
}

#[test]
fn runs_of_one_key_agree_with_a_set() {
    agrees_with_a_set(10_000, |dice| [numbered(dice.below(20)), dice.bytes(8)].concat());
}

#[test]
fn long_entries_agree_with_a_set() {
    agrees_with_a_set(3_000, Dice::long_entry);
}

#[test]
fn entries_of_mixed_sizes_agree_with_a_set() {
    agrees_with_a_set(8_000, |dice| {
        let mut entry = dice.bytes(8);
        match dice.below(12) {
            0 => entry.resize(ENTRY_BYTES_MAX, 0),
            1 => entry = dice.long_entry(),
            2 => entry = [vec![0x80; 1 + dice.below(4000)], entry].concat(),
            _ => {}
        }
        entry
    });
}

#[test]
fn memory_follows_the_entries_up_and_down() {
    let entry_bytes = numbered(0).len();
    let mut tree = tree_of(60_000);
    assert_eq!(tree.root.audit(), (3, tree.bytes()));
    assert!(tree.bytes() * 10 <= tree.len() * entry_bytes * 16);
    for key in scattered(60_000) {
        assert!(tree.remove(&numbered(key)));
        assert!(tree.bytes() <= tree.len() * entry_bytes * 5 / 2 + 4096);
    }
    assert_eq!(tree.bytes(), 0);
}

#[test]
fn churn_with_ascending_keys_leaves_no_sparse_pages() {
    let mut tree = tree_of(2_000);
    for key in 0..100_000 {
        assert!(tree.insert(&numbered(key + 2_000)));
        // The survivors would each keep a page, if only empty ones were freed.
        assert!(key % 100 == 0 || tree.remove(&numbered(key)));
        assert!(tree.bytes() <= tree.len() * numbered(0).len() * 2);
    }
}

#[test]
fn entry_near_is_exact_at_any_height() {
    assert_eq!(Tree::default().entry_near(1, 2), None);
    for count in [1, 2, 10, 1_000, 60_000] {
        let tree = tree_of(count);
        for (numerator, denominator) in [(0, 1), (1, 3), (1, 2), (1, 1)] {
            let rank = (count * numerator / denominator).min(count - 1);
            assert_eq!(tree.entry_near(numerator, denominator), Some(numbered(rank)));
        }
    }
}
