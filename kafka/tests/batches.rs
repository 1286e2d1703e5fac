//! Batches, beside the `kafka-protocol` crate's own encoder and decoder.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use tailrace_kafka::batch::{Head, Reader, Writer};
use tailrace_kafka::limits::BATCH_BYTES_MAX;
use tailrace_wire::record::{Records, encode_entry};
use tailrace_wire::{Offset, StreamId};

const HEAD_BYTES: usize = size_of::<Head>();

fn record(offset: usize, timestamp: i64, key: Option<Vec<u8>>, value: Option<Vec<u8>>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset as i64,
        sequence: offset as i32 - 1,
        timestamp,
        key: key.map(Bytes::from),
        value: value.map(Bytes::from),
        headers: Default::default(),
    }
}

fn records() -> impl Strategy<Value = Vec<Record>> {
    let bytes = || option::of(vec(any::<u8>(), 0..200));
    let timestamp = prop_oneof![Just(5), 0..250_000_000_000_000i64];
    vec((timestamp, bytes(), bytes(), vec((".{0,5}", bytes()), 0..3)), 1..20).prop_map(|all| {
        let records =
            all.into_iter().enumerate().map(|(offset, (timestamp, key, value, headers))| Record {
                headers: headers
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.map(Bytes::from)))
                    .collect(),
                ..record(offset, timestamp, key, value)
            });
        records.collect()
    })
}

fn encode(records: &[Record]) -> Vec<u8> {
    let (mut batch, options) =
        (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut batch, records, &options).unwrap();
    batch
}

/// Both of snappy's forms count.
const PACKINGS: usize = 6;

fn pack(batch: &[u8], packing: usize) -> Vec<u8> {
    let ((mut head, plain), mut packed) = (Head::parse(batch).unwrap(), vec![0; HEAD_BYTES]);
    let snappy = |bytes| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    match packing {
        0 => packed.extend(plain),
        1 => flate2::write::GzEncoder::new(&mut packed, flate2::Compression::fast())
            .write_all(plain)
            .unwrap(),
        2 => packed.extend(snappy(plain)),
        3 => {
            lz4_flex::frame::FrameEncoder::new(&mut packed).auto_finish().write_all(plain).unwrap()
        }
        4 => zstd::stream::copy_encode(plain, &mut packed, 1).unwrap(),
        _ => {
            packed.extend(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
            for block in plain.chunks(1000).map(snappy) {
                packed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
            }
        }
    }
    head.attributes = [0, 1, 2, 3, 4, 2][packing].into();
    head.seal(&mut packed);
    packed
}

/// What a consumer gets for a producer's batch, by way of the log's own format.
fn pass(batch: &[u8]) -> Result<Vec<u8>, ResponseError> {
    let (mut reader, mut entry, mut writer) = (Reader::default(), Vec::new(), Writer::default());
    let parsed = Head::parse(batch)
        .and_then(|(head, packed)| reader.read(&head, packed))
        .map_err(|own| own.error)?;
    encode_entry(
        &mut entry,
        (0..parsed.count()).map(|index| parsed.draft(StreamId(1), index)),
        false,
    );
    for (offset, stored) in (0..).zip(Records(&entry).map(Result::unwrap)) {
        writer.push(Offset(offset), Writer::timestamp_of(stored, &[]), stored.draft());
    }
    Ok(writer.finish())
}

proptest! {
    #[test]
    fn records_come_back_as_they_were_sent(records in records(), packing in 0..PACKINGS) {
        let fetched = pass(&pack(&encode(&records), packing)).unwrap();
        prop_assert_eq!(RecordBatchDecoder::decode(&mut Bytes::from(fetched)).unwrap().records, records);
    }

    #[test]
    fn a_batch_that_is_cut_or_changed_is_refused(records in records(), at in any::<prop::sample::Index>()) {
        let mut batch = encode(&records);
        prop_assert!(pass(&batch[..at.index(batch.len())]).is_err());
        let at = 17 + at.index(batch.len() - 17);
        batch[at] ^= 1;
        prop_assert_eq!(pass(&batch), Err(ResponseError::CorruptMessage));
    }

    #[test]
    fn no_bytes_under_a_right_checksum_cause_a_panic_or_a_batch_that_a_consumer_cannot_read(
        records in records(),
        packing in 0..PACKINGS,
        changes in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut batch = pack(&encode(&records), packing);
        for (at, byte) in changes {
            *at.get_mut(&mut batch[21..]) = byte;
        }
        let (head, _) = <Head as zerocopy::FromBytes>::read_from_prefix(&batch).unwrap();
        head.seal(&mut batch);
        if let Ok(fetched) = pass(&batch) {
            prop_assert!(RecordBatchDecoder::decode(&mut Bytes::from(fetched)).is_ok());
        }
    }
}

#[test]
fn a_batch_is_bounded_by_what_it_unpacks_to() {
    let batch = encode(&[record(0, 0, None, Some(vec![0; BATCH_BYTES_MAX]))]);
    for packing in 0..PACKINGS {
        assert_eq!(pass(&pack(&batch, packing)), Err(ResponseError::MessageTooLarge), "{packing}");
    }
}

#[test]
fn a_time_that_the_log_cannot_hold_is_refused() {
    assert_eq!(
        pass(&encode(&[record(0, i64::MAX, None, None)])),
        Err(ResponseError::InvalidTimestamp)
    );
}
