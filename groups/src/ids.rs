//! The ids of a group.

tailrace_wire::ids! {
    /// One run of a worker. Random.
    WorkerId(u64);
    /// A command's place among its worker's. From 1; 0 is a command that its worker does not wait for.
    Sequence(u64);
    /// A worker's right to some records. It is the offset of the claim that has won them, and so never 0.
    Lease(u64);
    /// Of a record's key. 0 is a record that waits for no other.
    KeyHash(u64);
}

impl KeyHash {
    pub const NONE: Self = Self(0);

    /// Two keys with one hash take turns, which costs time and breaks no order.
    pub fn of(key: Option<&[u8]>) -> Self {
        key.map_or(Self::NONE, |key| Self(xxhash_rust::xxh3::xxh3_64(key).max(1)))
    }
}

impl Lease {
    pub const NONE: Self = Self(0);
}
