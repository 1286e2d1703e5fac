//! A core's one io_uring, and the buffers that its operations own while they are in flight.
//!
//! This crate is internal. [`Uring`] is safe to use because each operation takes ownership of its
//! memory and a share of its descriptor, and gives the memory back only in its [`Completion`].
//! [`Buffer`] is page-aligned memory for direct I/O, recycled by the thread that made it.

#![allow(unsafe_code)]

mod buffer;
mod cache;
mod operations;
mod options;
pub mod pages;
mod polled;
mod provided;
mod ring;

pub use buffer::Buffer;
pub use options::Options;
pub use pages::PAGE_BYTES;
pub use ring::{Completion, Fd, OperationId, Output, Token, Uring};
