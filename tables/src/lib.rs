//! Tables on a node, without I/O, clock or randomness. Internal to Tailrace.
//!
//! Each core has a [`Steward`], which runs the tablets and indexlets that the cluster's state gives it, as a client of the
//! log. [`TablePlacement`] is the part of the controller that decides which those are.

mod finding;
mod indexlet;
mod part;
mod placement;
mod steward;
mod tablet;
mod tuning;
mod vitals;

pub use placement::TablePlacement;
pub use steward::{Steward, StewardSetup};
pub use tuning::Tuning;
pub use vitals::TableVitals;

/// Marks a part's charge on the memory budget.
const WORK_KIND: u8 = 1;
