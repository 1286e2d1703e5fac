//! Consecutive whole entries, as a writer sends them.

use crate::limits::{ENTRY_BYTES_MAX, ENTRY_RECORDS_MAX};
use crate::record::{HEADER_BYTES, Header, Records};
use crate::{Malformed, StreamId};

/// Whole entries that have been checked, and what a sequencer needs to know of them.
#[derive(Clone, Copy, Debug)]
pub struct EntryRange<'a> {
    pub bytes: &'a [u8],
    pub entries: u64,
    pub records: u64,
    pub eager: bool,
    pub has_stubs: bool,
    pub has_restored: bool,
    pub has_extras: bool,
    pub lowest_stream: StreamId,
    pub highest_stream: StreamId,
}

impl<'a> EntryRange<'a> {
    /// What a shard will have of them. A stub counts for its record.
    #[inline]
    pub fn stored_bytes(&self) -> usize {
        let own = |record: super::Record| {
            record.ticket().map_or(record.bytes().len(), |ticket| ticket.bytes as usize)
        };
        if self.has_stubs {
            super::Records(self.bytes).flatten().map(own).sum()
        } else {
            self.bytes.len()
        }
    }

    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut range = Self {
            bytes,
            entries: 0,
            records: 0,
            eager: false,
            has_stubs: false,
            has_restored: false,
            has_extras: false,
            lowest_stream: StreamId::MAX,
            highest_stream: StreamId::LOG,
        };
        let (mut entry_records, mut entry_bytes, mut entry_shard) = (0, 0, None);
        for record in Records(bytes) {
            let record = record?;
            let (header, shard) = (record.header, record.ticket().map(|ticket| ticket.shard));
            if entry_records == 0 {
                (entry_shard, range.has_stubs) = (shard, range.has_stubs || shard.is_some());
            }
            if shard != entry_shard || shard.is_some() && header.condition().is_some() {
                return Err(Malformed("an entry that is split only in part, or under a condition"));
            }
            entry_records += 1;
            entry_bytes += header.record_bytes() - HEADER_BYTES;
            if entry_records > ENTRY_RECORDS_MAX || entry_bytes > ENTRY_BYTES_MAX {
                return Err(Malformed("an entry past the size limit"));
            }
            if header.stream == StreamId::LOG {
                return Err(Malformed("a record without a stream"));
            }
            if header.has_extras() {
                range.has_extras = true;
                if shard.is_none() {
                    record.check_extras()?;
                }
            }
            range.records += 1;
            range.eager |= header.is_eager();
            range.has_restored |= header.is_restored();
            range.lowest_stream = range.lowest_stream.min(header.stream);
            range.highest_stream = range.highest_stream.max(header.stream);
            if header.ends_entry() {
                range.entries += 1;
                (entry_records, entry_bytes) = (0, 0);
            }
        }
        if entry_records != 0 || range.entries == 0 {
            return Err(Malformed("an entry without an end"));
        }
        Ok(range)
    }

    /// The bytes of each entry, and how many records it has.
    pub fn each_entry(&self) -> impl Iterator<Item = (&'a [u8], u64)> + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let (mut bytes, mut records) = (0, 0);
            Records(rest).flatten().find(|record| {
                (bytes, records) = (bytes + record.bytes().len(), records + 1);
                record.header.ends_entry()
            })?;
            Some((rest.split_off(..bytes)?, records))
        })
    }

    /// The range without its first `entries`, or `None` if that leaves nothing.
    #[inline]
    pub fn skip(mut self, entries: u64) -> Option<Self> {
        let left = self.entries.checked_sub(entries).filter(|&left| left > 0)?;
        while self.entries > left {
            let header = Header::parse(self.bytes).expect("a range was checked when it was made");
            self.bytes = &self.bytes[header.record_bytes()..];
            self.records -= 1;
            self.entries -= u64::from(header.ends_entry());
        }
        Some(self)
    }
}
