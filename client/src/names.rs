//! The names of streams, for errors. The cluster knows a deleted stream only by its id, and does not say
//! which of an entry's streams it means.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tailrace_wire::{StreamId, WriterId};

/// To name more of a writer's streams would tell its user nothing.
const NAMED_MAX: usize = 8;

#[derive(Default)]
pub(crate) struct Names {
    /// Each lasts for as long as its user holds the stream.
    by_id: BTreeMap<StreamId, Weak<str>>,
    count_after_sweep: usize,
    used: BTreeMap<WriterId, Vec<StreamId>>,
    last_use: (WriterId, StreamId),
}

impl Names {
    /// Returns the copy of the name that a handle to the stream is to hold.
    pub fn learn(&mut self, id: StreamId, name: &str) -> Arc<str> {
        if self.by_id.len() > 2 * self.count_after_sweep {
            self.by_id.retain(|_, name| name.strong_count() > 0);
            self.count_after_sweep = self.by_id.len();
        }
        let name = self.by_id.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| name.into());
        self.by_id.insert(id, Arc::downgrade(&name));
        name
    }

    #[inline]
    pub fn note_use(&mut self, writer: WriterId, stream: StreamId) {
        if std::mem::replace(&mut self.last_use, (writer, stream)) != (writer, stream) {
            let used = self.used.entry(writer).or_default();
            if used.len() <= NAMED_MAX && !used.contains(&stream) {
                used.push(stream);
            }
        }
    }

    pub fn forget(&mut self, writer: WriterId) {
        self.used.remove(&writer);
    }

    /// Empty unless it can name them all.
    pub fn used_by(&self, writer: WriterId) -> Vec<Arc<str>> {
        let used = self.used.get(&writer).filter(|used| used.len() <= NAMED_MAX);
        let names = used.into_iter().flatten().map(|id| self.by_id.get(id)?.upgrade());
        names.collect::<Option<_>>().unwrap_or_default()
    }
}
