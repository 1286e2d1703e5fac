//! Backups. The log is the only durable state of tables and flows, so a backup is the log up to one
//! position, with the catalog and the definitions as of then. To restore it is to go on as after a crash
//! of every node at that moment.

#![allow(
    missing_docs,
    reason = "the formats are drawn in `files`, and only Tailrace's own tools use them"
)]

mod catalog;
mod files;
mod offsets;
pub(super) mod restore;
pub(super) mod take;

pub use self::catalog::Catalog;
pub use self::files::{BackupInfo, Contents, Cursor, Manifest, Stream, Writer};
pub use self::offsets::Offsets;
