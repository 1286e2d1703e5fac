//! The sets of `count_distinct`, `percentile` and `collect`, for the records that count for good. Those of other records are in their
//! [totals](super::totals). Each element is a part of its group's key.
//!
//! ```text
//! │ start of a session's piece, or 0: 8 │ hash of the value's name: 8 │ element │  →  │ count: 8 │
//! ```
//!
//! For `count_distinct` all counts are 1, and the part without an element has their sum. For `collect` that has the length of the list.

use std::collections::BTreeMap;

use tailrace_flow_logic::{Bucket, Fault, Value};
use tailrace_flow_plan::{Aggregate, Fold};
use tailrace_tables_session::hash;
use zerocopy::{FromBytes, IntoBytes};

use super::Chain;
use super::cells::{LEAST_ORDER, value_in};
use super::folds::Merge;
use super::totals::Cell;
use crate::batch::RECORD_BYTES_MAX;
use crate::parts::{Part, sortable};
use crate::store::{Key, Store};

/// Where a group's sets are.
#[derive(Clone, Copy)]
pub(super) struct Sets<'a> {
    pub pane: i64,
    pub key: &'a [u8],
    pub piece: i64,
}

fn count_in(value: Option<&[u8]>) -> u64 {
    value.and_then(|value| u64::read_from_bytes(value).ok()).unwrap_or(0)
}

fn increase(store: &mut Store, pane: i64, entry_key: &[u8], by: usize) {
    let (slot, old) = store.find(pane, Key::new(entry_key));
    store.fill(slot, (count_in(old) + by as u64).as_bytes());
}

/// With its comma.
fn listed_bytes(element: &[u8]) -> usize {
    element.len() + 1 - LEAST_ORDER.len().min(element.len())
}

impl Sets<'_> {
    pub fn prefix(self) -> Vec<u8> {
        Part::Element.of(self.key, &sortable(self.piece))
    }

    pub fn prefix_of(self, name: &str) -> Vec<u8> {
        let mut prefix = self.prefix();
        prefix.extend(hash(name.as_bytes()).to_le_bytes());
        prefix
    }

    /// Calls `visit` for each element among a record's cells, with the key of its entry and the length of its set's prefix.
    #[inline]
    fn each(
        self,
        aggregate: &Aggregate,
        cells: &[Cell],
        mut visit: impl FnMut(Fold, &[u8], usize),
    ) {
        let folds = aggregate.values.iter().map(|(_, fold, _)| *fold).filter(|fold| fold.has_set());
        let mut entry_key = self.prefix();
        let start = entry_key.len();
        for (fold, &(name, _, cell)) in
            folds.zip(cells.iter().filter(|(_, merge, _)| *merge == Merge::Set))
        {
            let Value::Text(element) = cell else { continue };
            entry_key.truncate(start);
            entry_key.extend(hash(name.as_bytes()).to_le_bytes());
            entry_key.extend_from_slice(element.as_bytes());
            visit(fold, &entry_key, entry_key.len() - element.len());
        }
    }

    pub fn would_grow(self, store: &Store, aggregate: &Aggregate, cells: &[Cell]) -> bool {
        let mut grows = false;
        self.each(aggregate, cells, |_, entry_key, _| {
            grows |= store.get(self.pane, entry_key).is_none()
        });
        grows
    }

    pub fn check_lists(
        self,
        store: &Store,
        aggregate: &Aggregate,
        cells: &[Cell],
    ) -> Result<(), Fault> {
        let mut fits = true;
        if aggregate.values.iter().any(|(_, fold, _)| *fold == Fold::Collect) {
            self.each(aggregate, cells, |fold, entry_key, prefix_bytes| {
                let (prefix, element) = entry_key.split_at(prefix_bytes);
                fits &= fold != Fold::Collect
                    || count_in(store.get(self.pane, prefix)) as usize + listed_bytes(element)
                        < RECORD_BYTES_MAX;
            });
        }
        fits.then_some(())
            .ok_or_else(|| "its key's list would be larger than the limit of 1020 KiB".into())
    }

    pub fn add(self, store: &mut Store, aggregate: &Aggregate, cells: &[Cell]) {
        self.each(aggregate, cells, |fold, entry_key, prefix_bytes| {
            let (prefix, element) = entry_key.split_at(prefix_bytes);
            if fold != Fold::CountDistinct {
                increase(store, self.pane, entry_key, 1);
            } else if let (slot, None) = store.find(self.pane, Key::new(entry_key)) {
                store.fill(slot, 1_u64.as_bytes());
                increase(store, self.pane, prefix, 1);
            }
            if fold == Fold::Collect {
                increase(store, self.pane, prefix, listed_bytes(element));
            }
        });
    }
}

impl<'a> Chain<'a> {
    /// One value's result, over these groups' sets and the elements of records that can be withdrawn.
    pub(super) fn finish_set(
        &self,
        (name, fold): (&str, Fold),
        groups: &[Sets],
        current: Option<&BTreeMap<Box<str>, u32>>,
    ) -> Result<Value<'a>, Fault> {
        let (store, mut elements) = (&self.state.store, Vec::<(&[u8], u64)>::new());
        match (fold, groups) {
            (Fold::CountDistinct, []) => {
                return Ok(Value::Integer(current.map_or(0, BTreeMap::len) as i128));
            }
            (Fold::CountDistinct, [only]) => {
                let prefix = only.prefix_of(name);
                let is_new = |element: &&str| {
                    store.get(only.pane, &[&prefix, element.as_bytes()].concat()).is_none()
                };
                let more = current
                    .map_or(0, |current| current.keys().map(AsRef::as_ref).filter(is_new).count());
                return Ok(Value::Integer(
                    i128::from(count_in(store.get(only.pane, &prefix))) + more as i128,
                ));
            }
            _ => {}
        }
        for group in groups {
            let prefix = group.prefix_of(name);
            let own = store
                .starting_with(group.pane, &prefix)
                .map(|entry| (&entry.key()[prefix.len()..], count_in(Some(entry.value()))));
            for element in own.filter(|(element, _)| !element.is_empty()) {
                self.scope.spend(1)?;
                elements.push(element);
            }
        }
        elements.extend(
            current
                .into_iter()
                .flatten()
                .map(|(element, &count)| (element.as_bytes(), count.into())),
        );
        elements.sort();
        let texts = elements
            .iter()
            .map(|&(element, count)| (str::from_utf8(element).unwrap_or_default(), count));
        match fold {
            Fold::Percentile { billionths } => percentile(texts, billionths),
            Fold::Collect => self.scope.text(&list_of(texts)?).map(Value::Text),
            _ => {
                Ok(Value::Integer(elements.chunk_by(|one, other| one.0 == other.0).count() as i128))
            }
        }
    }
}

/// The bucket of the ⌈qn⌉-th smallest number.
fn percentile<'a>(
    mut buckets: impl Iterator<Item = (&'a str, u64)> + Clone,
    billionths: u32,
) -> Result<Value<'static>, Fault> {
    let total: u128 = buckets.clone().map(|(_, count)| u128::from(count)).sum();
    let mut left = (total * u128::from(billionths)).div_ceil(1_000_000_000);
    let found = buckets.find(|&(_, count)| {
        left = left.saturating_sub(count.into());
        left == 0
    });
    found
        .and_then(|(bucket, _)| bucket.parse().ok())
        .map_or(Ok(Value::Null), |bucket| Bucket(bucket).value())
}

fn list_of<'a>(elements: impl Iterator<Item = (&'a str, u64)>) -> Result<String, Fault> {
    let mut list = String::from("[");
    for item in
        elements.flat_map(|(element, count)| std::iter::repeat_n(value_in(element), count as usize))
    {
        list.extend([if list.len() > 1 { "," } else { "" }, item]);
        if list.len() > RECORD_BYTES_MAX {
            return Err("its list is larger than the limit of 1020 KiB".into());
        }
    }
    Ok(list + "]")
}
