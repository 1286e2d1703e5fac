//! The limits of tables. `docs/reference.md` lists them.

/// A row's value. With its secondary keys it still fits a record.
pub const ROW_BYTES_MAX: usize = 1_000_000;
pub const TABLES_MAX: usize = 256;
/// Of one table.
pub const TABLETS_MAX: usize = 256;
pub const INDEXES_MAX: usize = 16;
/// The tablets and indexlets of all tables. Each is in the cluster's state.
pub const PARTITIONS_MAX: usize = 1024;
pub const SPLIT_KEY_BYTES_MAX: usize = 128;
/// Of one index.
pub const FIELDS_MAX: usize = 8;
/// The rows that a transaction reads or writes, and the bytes of their keys and new values.
pub const TRANSACTION_ROWS_MAX: usize = 1000;
pub const TRANSACTION_BYTES_MAX: usize = 2 << 20;
