//! The head of a batch.

use kafka_protocol::ResponseError;
use zerocopy::big_endian::{I16, I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Rejection;

pub(super) const MAGIC: u8 = 2;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    pub base_offset: I64,
    /// Of all that follows this field.
    pub bytes: I32,
    pub leader_epoch: I32,
    pub magic: u8,
    /// Of all that follows this field.
    pub crc32c: U32,
    /// The lowest three bits are the compression.
    pub attributes: I16,
    pub last_offset_delta: I32,
    pub base_timestamp: I64,
    pub max_timestamp: I64,
    /// Negative unless the producer is idempotent.
    pub producer_id: I64,
    pub producer_epoch: I16,
    pub base_sequence: I32,
    pub records: I32,
}

const _: () = assert!(size_of::<Head>() == 61);

impl Head {
    const COUNTED_FROM: usize = std::mem::offset_of!(Self, leader_epoch);
    const SUMMED_FROM: usize = std::mem::offset_of!(Self, attributes);

    /// Checks what a producer has sent for one partition. Also returns the records, as yet packed.
    pub fn parse(batch: &[u8]) -> Result<(Self, &[u8]), Rejection> {
        let invalid = |text| Err(Rejection::new(ResponseError::InvalidRecord, text));
        let corrupt = |text| Err(Rejection::new(ResponseError::CorruptMessage, text));
        if batch.get(std::mem::offset_of!(Self, magic)).is_none_or(|&magic| magic != MAGIC) {
            return invalid("there must be a batch, in version 2 of the format");
        }
        let Ok((head, records)) = Self::read_from_prefix(batch) else {
            return corrupt("the batch is cut");
        };
        let (stated_bytes, bytes) =
            (i64::from(head.bytes.get()), (batch.len() - Self::COUNTED_FROM) as i64);
        if stated_bytes > bytes {
            corrupt("the batch is cut")
        } else if stated_bytes < bytes {
            invalid("there must be exactly one batch for a partition")
        } else if head.crc32c != crc_fast::crc32_iscsi(&batch[Self::SUMMED_FROM..]) {
            corrupt("the batch's checksum is wrong")
        } else if head.attributes.get() & (TRANSACTIONAL | CONTROL) != 0 {
            Err(Rejection::TRANSACTION)
        } else if head.records <= 0 || head.last_offset_delta != head.records.get() - 1 {
            invalid("the batch's count of records is wrong")
        } else if head.producer_id >= 0 && (head.producer_epoch < 0 || head.base_sequence < 0) {
            invalid("an idempotent producer's batch needs an epoch and a sequence number")
        } else {
            Ok((head, records))
        }
    }

    /// Puts the head at the start of a batch, with the right length and checksum.
    pub fn seal(mut self, batch: &mut [u8]) {
        self.bytes = I32::new((batch.len() - Self::COUNTED_FROM) as i32);
        batch[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        self.crc32c = crc_fast::crc32_iscsi(&batch[Self::SUMMED_FROM..]).into();
        batch[..size_of::<Self>()].copy_from_slice(self.as_bytes());
    }
}
