//! How far a long call has got.

/// What [`Admin::on_progress`](super::Admin::on_progress) is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The call waits, for the reason that the text gives.
    Waiting(&'a str),
    /// It has done so much of something.
    Counting {
        /// What is counted, such as "records restored".
        what: &'static str,
        /// So far.
        done: u64,
        /// In all.
        total: u64,
    },
    /// Something that an operator should know, though it is no error.
    Note(&'a str),
}
