//! Which streams a prefix stands for.

use tailrace_wire::limits::is_system_stream;

const MARKER: &str = "_zero/";

/// While an empty stream of this name exists, the stream `name` also counts as `name/0`. A stream cannot be renamed, so that is how
/// one is the first of several.
pub fn marker(name: &str) -> String {
    format!("{MARKER}{name}")
}

/// The stream that a marker is for.
pub fn marked(marker: &str) -> Option<&str> {
    marker.strip_prefix(MARKER)
}

/// Whether the prefix takes the stream `name`. `counts` says whether a marker does.
pub fn takes(prefix: &str, name: &str, counts: impl FnOnce(&str) -> bool) -> bool {
    !is_system_stream(name)
        && (name.starts_with(prefix)
            || prefix.strip_suffix('/') == Some(name) && counts(&marker(name)))
}
