//! The records of a stream that fall to one of several readers, which take them in turn.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::record::{HEADER_BYTES, Header};
use crate::{Offset, StreamId};

/// The default has every record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Share {
    pub turn: u32,
    pub turns: u32,
}

impl Share {
    #[inline]
    pub fn has(self, offset: Offset) -> bool {
        self.turns <= 1 || offset.0 % u64::from(self.turns) == u64::from(self.turn)
    }

    /// Of the records from `start` on, leaves only a header of each that is not in the share. So its
    /// reader still sees every offset, and can tell a record that is trimmed or lost from another's.
    #[inline]
    pub fn hollow_out(self, records: &mut Vec<u8>, start: usize) {
        if self.turns > 1 {
            replace(records, start, |header| (!self.has(header.offset)).then(|| header.hollow()));
        }
    }
}

/// Of the records from `start` on, leaves only the position of each whose stream is not shown.
pub fn hide(records: &mut Vec<u8>, start: usize, is_shown: impl Fn(StreamId) -> bool) {
    replace(records, start, |header| (!is_shown(header.stream)).then(|| header.hidden()));
}

/// Puts a header in the place of each record for which `substitute` gives one.
#[inline]
fn replace(records: &mut Vec<u8>, start: usize, substitute: impl Fn(Header) -> Option<Header>) {
    let (mut from, mut to) = (start, start);
    while let Ok(header) = Header::parse(&records[from..]) {
        let end = from + header.record_bytes();
        if let Some(substitute) = substitute(header) {
            substitute.store(&mut records[to..]);
            to += HEADER_BYTES;
        } else {
            records.copy_within(from..end, to);
            to += header.record_bytes();
        }
        from = end;
    }
    records.truncate(to);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Draft, Records, encode_entry};

    #[test]
    fn a_share_keeps_its_own_records_whole_and_the_offsets_of_the_rest() {
        let mut bytes = b"head".to_vec();
        for offset in 4..10 {
            let (start, value) = (bytes.len(), vec![offset; 10 * usize::from(offset)]);
            let draft = Draft::new(StreamId(3), Some(b"key"), &value);
            encode_entry(&mut bytes, [draft].into_iter(), false);
            let mut header = Header::parse(&bytes[start..]).unwrap();
            header.offset = Offset(offset.into());
            header.store(&mut bytes[start..]);
        }
        let whole = bytes.clone();
        Share::default().hollow_out(&mut bytes, 4);
        assert_eq!(bytes, whole);

        Share { turn: 2, turns: 3 }.hollow_out(&mut bytes, 4);
        let records = Vec::from_iter(Records(&bytes[4..]).map(Result::unwrap));
        assert_eq!(&bytes[..4], b"head");
        assert!(records.iter().map(|record| record.header.offset.0).eq(4..10));
        let kept = records.iter().filter(|record| record.bytes().len() > HEADER_BYTES);
        let key = Some(&b"key"[..]);
        assert!(
            kept.map(|record| (record.key(), record.value()))
                .eq([(key, &[5; 50][..]), (key, &[8; 80])])
        );
    }
}
