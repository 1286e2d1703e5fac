//! A subtree. A change is made in a leaf, and on the way back each parent splits or merges the
//! child that needs it. Whatever allocates or frees also corrects `bytes`, the tree's total.

use super::page::{Page, common_bytes, reserve};

const CHILDREN_STEP: usize = 8;

#[derive(Default)]
pub(super) struct Node {
    /// In a branch, separator `i` is above all of child `i` and not above any of child `i + 1`.
    page: Page,
    /// None in a leaf. A branch has at least two.
    children: Vec<Node>,
    /// Of the entries in all leaves of the subtree.
    count: usize,
}

impl Node {
    fn new(page: Page, children: Vec<Self>) -> Self {
        let below = children.iter().map(|child| child.count).sum();
        let count = if children.is_empty() { page.len() } else { below };
        Self { page, children, count }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn insert(&mut self, entry: &[u8], bytes: &mut usize) -> bool {
        if self.is_leaf() {
            let Err(index) = self.page.search(entry) else { return false };
            self.change(bytes, |leaf| leaf.page.insert(index, entry));
        } else {
            let index = self.child_for(entry);
            if !self.children[index].insert(entry, bytes) {
                return false;
            }
            self.split_if_overfull(index, bytes);
        }
        self.count += 1;
        true
    }

    pub fn remove(&mut self, entry: &[u8], bytes: &mut usize) -> bool {
        if self.is_leaf() {
            let Ok(index) = self.page.search(entry) else { return false };
            self.change(bytes, |leaf| leaf.page.remove(index));
        } else {
            let mut index = self.child_for(entry);
            if !self.children[index].remove(entry, bytes) {
                return false;
            }
            if self.children[index].page.is_sparse() {
                index = index.saturating_sub(1);
                self.merge_with_next(index, bytes);
            }
            // Even without a merge here, the child may have been given a longer separator.
            self.split_if_overfull(index, bytes);
        }
        self.count -= 1;
        true
    }

    /// Does for the root what a parent does for any other node.
    pub fn adjust_height(&mut self, bytes: &mut usize) {
        if self.page.is_overfull() {
            *self = Self::new(Page::default(), vec![std::mem::take(self)]);
            *bytes += self.own_bytes();
            self.split_if_overfull(0, bytes);
        } else if self.children.len() == 1 {
            *bytes -= self.own_bytes();
            *self = self.children.remove(0);
        }
    }

    /// Returns whether the visitor wants more.
    pub fn visit(&self, from: &[u8], visit: &mut impl FnMut(&[u8]) -> bool) -> bool {
        if self.is_leaf() {
            let (Ok(index) | Err(index)) = self.page.search(from);
            return self.page.entries(index).all(visit);
        }
        let index = self.child_for(from);
        self.children[index].visit(from, visit)
            && self.children[index + 1..].iter().all(|child| child.visit(&[], visit))
    }

    pub fn visit_back(&self, until: &[u8], visit: &mut impl FnMut(&[u8]) -> bool) -> bool {
        let (Ok(index) | Err(index)) =
            if until.is_empty() { Err(self.page.len()) } else { self.page.search(until) };
        if self.is_leaf() {
            return (0..index).rev().all(|at| visit(self.page.get(at)));
        }
        self.children[index].visit_back(until, visit)
            && self.children[..index].iter().rev().all(|child| child.visit_back(&[], visit))
    }

    /// The entry that has `rank` others below it.
    pub fn entry_at(&self, mut rank: usize) -> &[u8] {
        for child in &self.children {
            if rank < child.count {
                return child.entry_at(rank);
            }
            rank -= child.count;
        }
        self.page.get(rank)
    }

    fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    fn child_for(&self, entry: &[u8]) -> usize {
        self.page.search(entry).map_or_else(|index| index, |index| index + 1)
    }

    /// Without what the children hold in their turn.
    fn own_bytes(&self) -> usize {
        self.page.bytes() + self.children.capacity() * size_of::<Self>()
    }

    fn change<T>(&mut self, bytes: &mut usize, change: impl FnOnce(&mut Self) -> T) -> T {
        *bytes -= self.own_bytes();
        let result = change(self);
        *bytes += self.own_bytes();
        result
    }

    fn split_if_overfull(&mut self, index: usize, bytes: &mut usize) {
        if !self.children[index].page.is_overfull() {
            return;
        }
        let (separator, upper) = self.children[index].change(bytes, Self::split);
        *bytes += upper.own_bytes();
        self.change(bytes, |parent| {
            parent.page.insert(index, &separator);
            reserve(&mut parent.children, 1, CHILDREN_STEP);
            parent.children.insert(index + 1, upper);
        });
    }

    /// Keeps the lower half, and returns a separator and the upper half.
    fn split(&mut self) -> (Vec<u8>, Self) {
        let middle = self.page.middle();
        let mut separator = self.page.get(middle).to_vec();
        let upper = if self.is_leaf() {
            separator.truncate(common_bytes(self.page.get(middle - 1), &separator) + 1);
            Self::new(Page::new(self.page.entries(middle)), Vec::new())
        } else {
            Self::new(Page::new(self.page.entries(middle + 1)), self.children.split_off(middle + 1))
        };
        self.page = Page::new((0..middle).map(|index| self.page.get(index)));
        self.children.shrink_to_fit();
        self.count -= upper.count;
        (separator, upper)
    }

    /// The result may be overfull. Splitting it then evens out the two.
    fn merge_with_next(&mut self, index: usize, bytes: &mut usize) {
        let separator = self.page.get(index).to_vec();
        let upper = self.change(bytes, |parent| {
            parent.page.remove(index);
            let upper = parent.children.remove(index + 1);
            parent.children.shrink_to(parent.children.len().next_multiple_of(CHILDREN_STEP));
            upper
        });
        *bytes -= upper.own_bytes();
        self.children[index].change(bytes, |lower| {
            let between = (!lower.is_leaf()).then_some(separator.as_slice());
            let entries = lower.page.entries(0).chain(between).chain(upper.page.entries(0));
            lower.page = Page::new(entries);
            reserve(&mut lower.children, upper.children.len(), CHILDREN_STEP);
            lower.children.extend(upper.children);
            lower.count += upper.count;
        });
    }

    /// Asserts what holds for every subtree, and returns its height and its bytes.
    #[cfg(test)]
    pub fn audit(&self) -> (usize, usize) {
        assert!(self.page.entries(0).is_sorted_by(|lower, upper| lower < upper));
        if self.is_leaf() {
            assert_eq!(self.count, self.page.len());
            return (1, self.own_bytes());
        }
        assert!(self.page.len() > 0);
        assert_eq!(self.children.len(), self.page.len() + 1);
        assert_eq!(self.count, self.children.iter().map(Self::count).sum::<usize>());
        for (pair, separator) in self.children.windows(2).zip(self.page.entries(0)) {
            assert!(pair[0].entry_at(pair[0].count - 1) < separator);
            assert!(separator <= pair[1].entry_at(0));
        }
        let (heights, bytes): (Vec<_>, Vec<_>) = self.children.iter().map(Self::audit).unzip();
        assert!(heights.iter().all(|&height| height == heights[0]));
        (heights[0] + 1, self.own_bytes() + bytes.iter().sum::<usize>())
    }
}
