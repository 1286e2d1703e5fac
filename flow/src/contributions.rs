//! What each record that can be withdrawn has contributed to a task's state.
//!
//! ```text
//! │ 3 │ side: 1 │ id: 16 │ number: 4 │ key │  →  what the operator keeps of the record
//! ```
//!
//! Those entries are in the store, and so in its checkpoints. The indexes over them are made again when
//! a store is loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tailrace_wire::take;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::chain::{Merge, Totals};
use crate::envelope::Id;
use crate::store::{CONTRIBUTION, Store};

/// One record in a group. The number tells those with one id apart, as a flat-map makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Member {
    /// The operator's input.
    pub side: u8,
    pub id: Id,
    pub number: [u8; 4],
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Contribution {
    pub member: Member,
    pub pane: i64,
    pub key: Rc<[u8]>,
}

struct Group {
    members: BTreeSet<Member>,
    totals: Totals,
}

#[derive(Default)]
pub(crate) struct Contributions {
    by_id: BTreeSet<Contribution>,
    by_pane: BTreeMap<i64, BTreeMap<Rc<[u8]>, Group>>,
    /// How an aggregate's cells add up. Other operators have no totals.
    merges: Option<Vec<Merge>>,
}

impl Member {
    fn first(side: usize, id: Id) -> Self {
        Self { side: side as u8, id, number: [0; 4] }
    }

    pub fn entry_key(self, key: &[u8]) -> Vec<u8> {
        [&[CONTRIBUTION], self.as_bytes(), key].concat()
    }

    /// `None` for the key of any other entry.
    pub fn split(entry_key: &[u8]) -> Option<(Self, &[u8])> {
        let mut rest = entry_key.strip_prefix(&[CONTRIBUTION])?;
        Some((take(&mut rest).ok()?, rest))
    }
}

impl Contributions {
    pub fn index(store: &Store, merges: Option<Vec<Merge>>) -> Self {
        let mut all = Self { merges, ..Self::default() };
        for (pane, entry) in store.all() {
            if let Some((member, key)) = Member::split(entry.key()) {
                all.add_to_indexes(member, pane, key, entry.value());
            }
        }
        all
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    #[inline]
    fn group(&self, pane: i64, key: &[u8]) -> Option<&Group> {
        self.by_pane.get(&pane)?.get(key)
    }

    /// `None` if nothing has contributed to the group.
    #[inline]
    pub fn totals(&self, pane: i64, key: &[u8]) -> Option<&Totals> {
        self.group(pane, key).map(|group| &group.totals)
    }

    #[inline]
    pub fn members(&self, pane: i64, key: &[u8], side: usize) -> impl Iterator<Item = Member> {
        let range = Member::first(side, Id::LEAST)..Member::first(side + 1, Id::LEAST);
        self.group(pane, key)
            .into_iter()
            .flat_map(move |group| group.members.range(range.clone()))
            .copied()
    }

    pub fn of(&self, side: usize, id: Id) -> Vec<Contribution> {
        let first =
            Contribution { member: Member::first(side, id), pane: i64::MIN, key: Rc::default() };
        let is_own = |own: &&Contribution| (own.member.side, own.member.id) == (side as u8, id);
        self.by_id.range(first..).take_while(is_own).cloned().collect()
    }

    pub fn insert(
        &mut self,
        store: &mut Store,
        (side, id): (usize, Id),
        (pane, key): (i64, &[u8]),
        value: &[u8],
    ) -> Member {
        let first = Member::first(side, id);
        let range = first..=Member { number: [u8::MAX; 4], ..first };
        let last = self.group(pane, key).and_then(|group| group.members.range(range).next_back());
        let number = last.map_or(0, |last| u32::from_be_bytes(last.number).saturating_add(1));
        let member = Member { number: number.to_be_bytes(), ..first };
        store.put(pane, &member.entry_key(key), value);
        self.add_to_indexes(member, pane, key, value);
        member
    }

    fn add_to_indexes(&mut self, member: Member, pane: i64, key: &[u8], value: &[u8]) {
        let groups = self.by_pane.entry(pane).or_default();
        let key = groups.get_key_value(key).map_or_else(|| key.into(), |(key, _)| key.clone());
        let group = groups.entry(key.clone()).or_insert_with(|| Group {
            members: BTreeSet::new(),
            totals: Totals::new(self.merges.as_deref().unwrap_or_default()),
        });
        group.members.insert(member);
        if self.merges.is_some() {
            group.totals.add(value);
        }
        self.by_id.insert(Contribution { member, pane, key });
    }

    pub fn remove(&mut self, store: &mut Store, contribution: &Contribution) {
        let Contribution { member, pane, key } = contribution;
        let value =
            store.remove(*pane, &member.entry_key(key)).expect("the index follows the store");
        self.by_id.remove(contribution);
        let groups = self.by_pane.get_mut(pane).expect("the indexes agree");
        let group = groups.get_mut(key).expect("the indexes agree");
        group.members.remove(member);
        if group.members.is_empty() {
            groups.remove(key);
        } else if self.merges.is_some() {
            group.totals.subtract(&value);
        }
        if groups.is_empty() {
            self.by_pane.remove(pane);
        }
    }

    /// The store has dropped it already.
    pub fn drop_pane(&mut self, pane: i64) {
        for (key, group) in self.by_pane.remove(&pane).unwrap_or_default() {
            for member in group.members {
                self.by_id.remove(&Contribution { member, pane, key: key.clone() });
            }
        }
    }
}
