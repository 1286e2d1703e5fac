//! The C library. `include/tailrace.h` is made from these files, and `cbindgen.toml` has the rules for all calls.
//!
//! The ABI only grows: no function, struct or number changes once it has been released.
//!
//! A handle comes in as an `Option` of a reference or a box, which is a pointer that may be null. So `unsafe` is needed only
//! for text, arrays and bytes. The caller promises that each pointer is null or valid for the length of the call.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod append;
mod arguments;
mod client;
mod group;
mod read;
mod record;
mod request;
mod rows;
mod status;
mod transaction;
