//! The groups of one slot. Those that have members are in memory beside what the slot has stored.

use std::collections::BTreeMap;

use tailrace_kafka_store::{Contents, Note};
use tailrace_wire::Monotonic;

use super::rules::{Group, Replies};
use crate::call::Call;

pub(crate) struct Coordinator {
    live: BTreeMap<String, Group>,
    /// No group has anything to do before this.
    due: Monotonic,
    /// To be stored before any of the `replies` leaves.
    pub notes: Vec<Note>,
    pub replies: Replies,
}

impl Coordinator {
    /// Every member gets a whole session from now.
    pub fn new(contents: &Contents, now: Monotonic) -> Self {
        let peopled =
            contents.groups.iter().filter(|(_, group)| !group.generation.members.is_empty());
        let live = peopled
            .map(|(name, group)| (name.clone(), Group::restore(group.generation.clone(), now)));
        Self { live: live.collect(), due: now, notes: Vec::new(), replies: Vec::new() }
    }

    pub fn live(&self) -> &BTreeMap<String, Group> {
        &self.live
    }

    pub fn due(&self) -> Monotonic {
        self.due
    }

    pub fn waiting_calls(&self) -> impl Iterator<Item = Call> {
        self.live
            .values()
            .flat_map(Group::waiting_calls)
            .chain(self.replies.iter().map(|&(call, _)| call))
    }

    /// A group that nobody has heard of is an empty one.
    pub fn edit<T>(
        &mut self,
        name: &str,
        contents: &Contents,
        now: Monotonic,
        change: impl FnOnce(&mut Group, &mut Replies) -> T,
    ) -> T {
        let (name, mut group) = self.live.remove_entry(name).unwrap_or_else(|| {
            let stored = contents.groups.get(name).map(|group| group.generation.clone());
            (name.into(), Group::restore(stored.unwrap_or_default(), now))
        });
        let result = change(&mut group, &mut self.replies);
        self.notes.extend(
            group.poll_unsaved().map(|generation| Note::Generation(name.clone(), generation)),
        );
        self.due = self.due.min(group.due());
        if !group.is_vacant() {
            self.live.insert(name, group);
        }
        result
    }

    pub fn handle_time(&mut self, contents: &Contents, now: Monotonic) {
        let due =
            self.live.iter().filter(|(_, group)| group.due() <= now).map(|(name, _)| name.clone());
        for name in Vec::from_iter(due) {
            self.edit(&name, contents, now, |group, replies| group.handle_time(now, replies));
        }
        self.due = self.live.values().map(Group::due).fold(Monotonic::MAX, Ord::min);
    }
}
