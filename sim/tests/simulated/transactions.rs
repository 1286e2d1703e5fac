//! Transactions: the quick set of seeds.

use tailrace_sim::{Rare, run_transactions};

#[test]
fn the_quick_set_passes_and_reaches_the_rare_branches() {
    let mut unreached = Vec::from(Rare::TRANSACTIONS);
    for seed in 0..40 {
        let outcome = run_transactions(seed, false);
        assert_eq!(
            outcome.result,
            Ok(()),
            "to see it: scripts/simulate --transactions --replay {seed}"
        );
        unreached.retain(|&rare| outcome.reached[rare as usize] == 0);
    }
    assert_eq!(unreached, []);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_transactions(1, false), run_transactions(1, false));
}
