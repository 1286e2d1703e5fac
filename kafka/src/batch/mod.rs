//! Kafka's batches of records, in version 2 of their format. The `kafka-protocol` crate keeps a record's headers in a map,
//! which would drop those that repeat, and it unpacks without a bound.
//!
//! ```text
//! batch    │ Head: 61 │ record …, perhaps compressed │
//! record   │ bytes │ attributes: 1 │ timestamp_delta │ offset_delta │ key │ value │ count │ header … │
//! header   │ name │ value │
//! ```
//!
//! In the head numbers are big-endian, and in a record they are zigzag varints. A key, a value or a name is a length and that
//! many bytes, and −1 is null.

mod head;
mod read;
mod unpack;
mod write;

pub use head::Head;
pub use read::{Parsed, Reader};
pub use write::Writer;
