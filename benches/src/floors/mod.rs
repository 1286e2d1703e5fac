//! The least that the machine needs for each step of an append. None of this uses the product's
//! transports or storage, so a slow product cannot lower its own bar.

pub mod disk;
pub mod memory;
pub mod tcp;
