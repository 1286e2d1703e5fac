//! What the log knows of tables.

use tailrace_wire::{ClusterState, LogService, NodeId, StreamId};

use crate::{DECISIONS_STREAM, Tables};

#[derive(Debug)]
pub struct TableService;

impl LogService for TableService {
    fn is_sound(&self, state: &ClusterState) -> bool {
        state.sections.check().is_some_and(|tables: &Tables| {
            tables.partitions().all(|(assignment, _)| state.members.contains_key(&assignment.node))
        })
    }

    fn is_unused(&self, state: &ClusterState) -> bool {
        Tables::of(state).last_number == 0
    }

    fn role_of(&self, state: &ClusterState, node: NodeId) -> Option<&'static str> {
        Tables::of(state)
            .partitions()
            .any(|(assignment, _)| assignment.node == node)
            .then_some("a part of a table")
    }

    fn has_outlived(&self, state: &ClusterState, name: &str) -> bool {
        Tables::of(state).has_outlived(name)
    }

    fn unrest(&self, state: &ClusterState) -> Option<&'static str> {
        let tables = || Tables::of(state).all.iter();
        if tables().flat_map(|table| &table.tablets).any(|tablet| tablet.doubt.is_some()) {
            return Some("a tablet waits for a lease to end");
        }
        let mut indexes = tables().flat_map(|table| &table.indexes);
        indexes.any(|index| !index.is_quiet()).then_some("an index is built")
    }

    /// A gap may take a stream's name, so a tablet goes by the id.
    fn last_stream(&self, state: &ClusterState) -> StreamId {
        let tablets = Tables::of(state).all.iter().flat_map(|table| &table.tablets);
        tablets.filter_map(|tablet| tablet.stream).max().unwrap_or(StreamId::LOG)
    }

    fn shares_stream(&self, stream: &str) -> bool {
        stream == DECISIONS_STREAM
    }

    fn owns_cursor(&self, name: &str) -> bool {
        name.starts_with("_tablet-")
    }

    fn needs_cursor(&self, state: &ClusterState, name: &str) -> bool {
        self.owns_cursor(name) && !Tables::of(state).has_outlived(name)
    }

    /// A tablet takes only deletes while the log is full.
    fn makes_room(&self, stream: &str) -> bool {
        stream.starts_with("_tablet-")
    }
}
