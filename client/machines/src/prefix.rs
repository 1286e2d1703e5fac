//! Which streams a prefix stands for.

use tailrace_wire::StreamId;
use tailrace_wire::limits::is_system_stream;

use crate::ListedStream;

/// While an empty stream of this name exists, the stream `NAME` with this id also counts as `NAME/0`. A stream cannot be
/// renamed, so that is how one becomes the first of several.
pub fn marker(stream: StreamId) -> String {
    format!("_first-of-several-{stream}")
}

/// Whether the prefix takes `stream`, which is one of the `listed`.
pub fn takes(prefix: &str, stream: &ListedStream, listed: &[ListedStream]) -> bool {
    let is_marked = || {
        let marker = marker(stream.facts.stream);
        listed.iter().any(|other| other.name == marker)
    };
    !is_system_stream(&stream.name)
        && (stream.name.starts_with(prefix)
            || prefix.strip_suffix('/') == Some(&stream.name) && is_marked())
}
