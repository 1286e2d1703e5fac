//! Tests that need a guest. `scripts/test` knows them by the name of their module.

mod guest;
