//! A record, as a writer gives it.

use std::time::SystemTime;

use tailrace_wire::record::{self, ExtrasBuilder};

use crate::{Error, Stream};

/// A record that is about to be appended.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a>(pub(crate) record::Draft<'a>);

impl<'a> Draft<'a> {
    /// A record without a key. A value may be 1 MiB.
    pub fn new(stream: &Stream, value: &'a [u8]) -> Self {
        Self(record::Draft::new(stream.id, None, value))
    }

    /// A record whose value is null, which readers can tell from an empty one.
    pub fn null(stream: &Stream) -> Self {
        let extras = record::Extras { is_null: true, ..record::Extras::NONE };
        Self(record::Draft { extras, ..record::Draft::new(stream.id, None, &[]) })
    }

    /// Gives the record headers, or the writer's own timestamp. They count toward the value's limit.
    #[must_use]
    pub fn extras(self, extras: &'a Extras) -> Self {
        Self(record::Draft {
            extras: record::Extras { encoded: extras.0.encoded(), ..self.0.extras },
            ..self.0
        })
    }

    /// Gives the record a key, of 1 KiB at most.
    #[must_use]
    pub fn key(self, key: &'a [u8]) -> Self {
        Self(record::Draft { key: Some(key), ..self.0 })
    }
}

/// Headers and a timestamp, for any number of [`Draft`]s.
///
/// ```
/// # fn main() -> Result<(), tailrace_client::Error> {
/// let mut extras = tailrace_client::Extras::new();
/// extras.add_header("trace", Some(b"4bf9"))?.set_timestamp(std::time::SystemTime::now())?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras(ExtrasBuilder);

impl Extras {
    /// With no header and no timestamp. A record that is given those costs nothing more.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a header after all others. A name may repeat, and `None` is a null value.
    pub fn add_header(&mut self, name: &str, value: Option<&[u8]>) -> Result<&mut Self, Error> {
        self.0.add_header(name, value).map_err(Error::refused).map(|()| self)
    }

    /// The time that the writer gives the record, in the years 0 to 9999. The log keeps it beside its own, and goes by its own.
    pub fn set_timestamp(&mut self, time: SystemTime) -> Result<&mut Self, Error> {
        self.0.set_timestamp(time).map_err(Error::refused).map(|()| self)
    }

    /// What they add to a record.
    pub fn bytes(&self) -> usize {
        self.0.encoded().len()
    }

    /// Empties it and keeps its memory, for the next record.
    pub fn clear(&mut self) -> &mut Self {
        self.0.clear();
        self
    }
}
