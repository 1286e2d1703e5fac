//! The protocol code in a simulated world: seeded runs, and schedules made by hand.

mod capacity;
mod external_store;
mod failures;
mod finality;
mod finality_model;
mod flows;
mod groups;
mod kafka;
mod levels;
mod members;
mod reference;
mod rules;
mod scale;
mod scene;
mod seeds;
mod shards;
mod split;
mod streams;
mod suspicion;
mod tables;
mod transactions;
mod transactions_model;
mod updates;
mod view_change;
