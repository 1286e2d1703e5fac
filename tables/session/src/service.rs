//! What the log knows of tables.

use tailrace_wire::scope::{Access, Belonging, Scope};
use tailrace_wire::{
    AdminRequest, ClusterState, LogService, NodeId, Opaque, Refusal, Section, Sections,
    ServiceRequest, StreamId,
};

use crate::{DECISIONS_STREAM, TableId, TableRequest, Tables, refusal};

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

    fn belonging<'a>(&self, state: &'a ClusterState, name: &'a str) -> Option<Belonging<'a>> {
        if name == DECISIONS_STREAM {
            return Some(Belonging::Shared);
        }
        let id = name.strip_prefix("_tablet-")?.split('-').next()?.parse().ok()?;
        Some(Belonging::Named(&Tables::of(state).get(TableId(id)).ok()?.spec.name, Access::Read))
    }

    fn show(&self, state: &ClusterState, scope: &Scope, sections: &mut Sections) {
        let mut tables = Tables::of(state).clone();
        tables.all.retain(|table| scope.covers(&table.spec.name));
        sections.set(&tables);
    }

    fn confine(
        &self,
        state: &ClusterState,
        (name, request): (&str, &Opaque),
        scope: &Scope,
    ) -> Option<Result<AdminRequest, Refusal>> {
        use TableRequest::*;
        let request: &TableRequest = (name == Tables::NAME).then(|| request.parse())??;
        let is_own =
            |id| Tables::of(state).get(id).is_ok_and(|table| scope.covers(&table.spec.name));
        Some(match *request {
            CreateTable(ref spec) if !scope.covers(&spec.name) => Err(Refusal::OutOfScope),
            DropTable(id)
            | CreateIndex(id, _)
            | DropIndex(id, _)
            | Split(id, ..)
            | Move(id, ..)
                if !is_own(id) =>
            {
                Err(refusal::NO_SUCH_TABLE)
            }
            // Its client has seen too little to judge the cluster's limits.
            _ => request.judge(state).map(|_| request.wrap()).map_err(|objection| objection.0),
        })
    }

    /// A tablet takes only deletes while the log is full.
    fn makes_room(&self, stream: &str) -> bool {
        stream.starts_with("_tablet-")
    }
}
