//! A stream, by name and id.

use std::sync::Arc;

use tailrace_wire::StreamId;
use tailrace_wire::limits::is_system_stream;

/// A stream of the log. Cheap to clone, and good for any client of the same cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub(crate) id: StreamId,
    pub(crate) name: Arc<str>,
}

impl Stream {
    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_system(&self) -> bool {
        is_system_stream(&self.name)
    }
}
