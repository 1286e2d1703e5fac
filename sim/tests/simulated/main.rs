//! The protocol code in a simulated world: seeded runs, and schedules made by hand.

mod capacity;
mod external_store;
mod failures;
mod flows;
mod levels;
mod members;
mod reference;
mod rules;
mod scene;
mod seeds;
mod shards;
mod split;
mod streams;
mod tables;
mod updates;
mod view_change;
