//! A topic's id is that of its first partition's stream. So one that is deleted and made again has another.

use tailrace_kafka_store::Topics;
use tailrace_wire::StreamId;
use uuid::Uuid;

/// Kafka keeps the lowest ids for itself.
const HIGH_HALF: u64 = u64::from_be_bytes(*b"tailrace");

pub(super) fn id_of(first: StreamId) -> Uuid {
    Uuid::from_u64_pair(HIGH_HALF, first.0)
}

pub(super) fn name_of(id: Uuid, topics: &Topics) -> Option<&String> {
    let (high, low) = id.as_u64_pair();
    topics.names.get(&StreamId(low)).filter(|_| high == HIGH_HALF)
}
