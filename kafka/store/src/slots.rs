//! Which slot a partition or a group belongs to. What is stored depends on that, so it can never change.

use tailrace_wire::ids;
use xxhash_rust::xxh3::xxh3_64;

/// Clusters of 2, 3, 4, 6, 8 and 12 brokers share these evenly.
pub const SLOTS: usize = 24;

ids! {
    /// From 0.
    SlotId(u8);
    /// Stands for a topic's name and a partition's number. So it outlives the partition's stream.
    PartitionHash(u64);
}

impl SlotId {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..SLOTS as u8).map(Self)
    }

    pub fn of_group(name: &str) -> Self {
        Self((xxh3_64(name.as_bytes()) % SLOTS as u64) as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The name of the stream that has its notes.
    pub fn stream(self) -> String {
        format!("_kafka-slot-{self}")
    }
}

impl PartitionHash {
    /// A topic's partitions are in neighbouring slots, and so on different brokers.
    pub fn new(topic: &str, partition: i32) -> Self {
        Self((xxh3_64(topic.as_bytes()) >> 1) + u64::from(partition as u32))
    }

    pub fn slot(self) -> SlotId {
        SlotId((self.0 % SLOTS as u64) as u8)
    }
}
