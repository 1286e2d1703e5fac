//! What listings give.

use pyo3::prelude::*;
use tailrace_client as client;

/// Declares a class of read-only fields.
macro_rules! info {
    ($(#[$doc:meta])* $name:ident($from:ident) { $($(#[$field_doc:meta])* $field:ident: $type:ty = $value:expr,)* }) => {
        $(#[$doc])*
        #[pyclass(frozen, get_all, module = "tailrace")]
        pub struct $name { $($(#[$field_doc])* $field: $type,)* }

        impl From<client::$name> for $name {
            fn from($from: client::$name) -> Self {
                Self { $($field: $value,)* }
            }
        }

        #[pymethods]
        impl $name {
            fn __repr__(this: &Bound<Self>) -> PyResult<String> {
                let fields = [$(format!("{}={}", stringify!($field), this.getattr(stringify!($field))?.repr()?),)*];
                Ok(format!("{}({})", stringify!($name), fields.join(", ")))
            }
        }
    };
}

info! {
    /// A stream, as a call found it.
    StreamInfo(info) {
        name: String = info.stream().name().into(),
        /// No record below this offset is left.
        first_offset: u64 = info.first_offset(),
        /// The offset that its next record will get.
        next_offset: u64 = info.next_offset(),
        /// The size of the records that are left.
        size_bytes: u64 = info.bytes(),
        /// Its retention by age, in seconds.
        max_age: Option<f64> = info.retention().max_age().map(|age| age.as_secs_f64()),
        /// Its retention by size.
        max_bytes: Option<u64> = info.retention().max_bytes(),
        /// The cursor that is furthest behind, which no trim goes past.
        held_by: Option<String> = info.held_by().map(String::from),
    }
}

info! {
    /// A cursor, as a call found it.
    CursorInfo(info) {
        name: String = info.name().into(),
        /// None for the whole log.
        stream: Option<String> = info.stream().map(|stream| stream.name().into()),
        /// The offset to read next, or the position.
        offset: u64 = info.offset(),
        /// How far the tail lies past it.
        lag: u64 = info.lag(),
    }
}

info! {
    /// A group of workers, as a call found it.
    GroupInfo(info) {
        name: String = info.name.clone(),
        stream: String = info.stream.name().into(),
        /// Every record below this offset is done or dead.
        offset: u64 = info.offset,
        /// The records that are neither done nor dead.
        lag: u64 = info.lag,
        /// Those of them that workers have now.
        in_flight: u64 = info.in_flight,
        /// Those that have been heard from in the last 10 s.
        workers: u64 = info.workers,
        /// The dead letters that it has written.
        dead_letters: u64 = info.dead_letters,
    }
}
