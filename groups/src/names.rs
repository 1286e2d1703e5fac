//! What a group has in the log's catalog: a cursor that holds its source, a stream for its commands, and a *guard*.
//!
//! The guard is a stream that gets an empty record with each entry of dead letters, as that entry's condition.

use tailrace_wire::limits::stream_name;
use tailrace_wire::scope::Belonging;
use tailrace_wire::{ClusterState, LogService, NodeId, Objection, Refusal, StreamId};

use crate::limits::NAME_BYTES_MAX;

const PREFIX: &str = "_group-";

/// A name is a group's own among the groups of its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub source: StreamId,
    pub source_name: String,
    pub name: String,
}

impl Group {
    pub fn new(source: StreamId, source_name: &str, name: &str) -> Result<Self, Objection> {
        if name.len() > NAME_BYTES_MAX || stream_name(name.as_bytes()).is_err() {
            let text = format!(
                "a group's name must be 1 to {NAME_BYTES_MAX} bytes of UTF-8 without control characters"
            );
            return Err(Objection(Refusal::BadDefinition, text));
        }
        Ok(Self { source, source_name: source_name.into(), name: name.into() })
    }

    pub(crate) fn cursor(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    pub fn command_stream(&self) -> String {
        format!("{PREFIX}{}-{}", self.source, self.name)
    }

    pub(crate) fn guard_stream(&self) -> String {
        format!("{PREFIX}guard-{}-{}", self.source, self.name)
    }

    pub(crate) fn deleted(&self) -> Objection {
        Objection(Refusal::NoSuchStream, format!("the group {:?} has been deleted", self.name))
    }
}

/// The name of the group that a cursor belongs to, if any.
pub fn group_of_cursor(cursor: &str) -> Option<&str> {
    cursor.strip_prefix(PREFIX)
}

/// What the log knows of groups. They have no section in the cluster's state, and no work on any node.
#[derive(Debug)]
pub struct GroupService;

impl LogService for GroupService {
    fn is_sound(&self, _: &ClusterState) -> bool {
        true
    }

    fn is_unused(&self, _: &ClusterState) -> bool {
        true
    }

    fn role_of(&self, _: &ClusterState, _: NodeId) -> Option<&'static str> {
        None
    }

    fn has_outlived(&self, _: &ClusterState, _: &str) -> bool {
        false
    }

    fn belonging<'a>(&self, _: &'a ClusterState, name: &'a str) -> Option<Belonging<'a>> {
        let rest = name.strip_prefix(PREFIX)?;
        let source = rest.strip_prefix("guard-").unwrap_or(rest).split('-').next()?.parse().ok()?;
        Some(Belonging::Stream(StreamId(source)))
    }

    fn shares_stream(&self, stream: &str) -> bool {
        stream.starts_with(PREFIX)
    }
}
