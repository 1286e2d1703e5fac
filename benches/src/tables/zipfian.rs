//! YCSB's choice of rows: a Zipfian rank, hashed so that the popular rows lie apart.
//!
//! The rank is drawn as in Gray et al., "Quickly Generating Billion-Record Synthetic Databases".

use fastrand::Rng;

const THETA: f64 = 0.99;
/// YCSB draws from this many ranks, whatever the table's size.
const RANKS: f64 = 1e10;
/// The sum of `rank ^ -THETA` over them.
const ZETA: f64 = 26.469_028_201_783_02;

/// FNV-1a, made positive.
pub fn hash(number: u64) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    (number.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325, step) as i64).unsigned_abs()
}

/// From 0, for a `uniform` below 1.
fn rank(uniform: f64) -> u64 {
    let zeta_of_two = 1.0 + 0.5_f64.powf(THETA);
    let eta = (1.0 - (2.0 / RANKS).powf(1.0 - THETA)) / (1.0 - zeta_of_two / ZETA);
    match uniform * ZETA {
        ..1.0 => 0,
        share if share < zeta_of_two => 1,
        _ => (RANKS * (eta * uniform - eta + 1.0).powf(1.0 / (1.0 - THETA))) as u64,
    }
}

pub fn pick(random: &mut Rng, rows: u64) -> u64 {
    hash(rank(random.f64())) % rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_ranks_get_the_share_that_zipf_gives_them() {
        let draws = (0..100_000).map(|step| rank(f64::from(step) / 1e5));
        let share = draws.filter(|&rank| rank < 1000).count() as f64 / 1e5;
        let exact = (1..=1000).map(|rank| f64::from(rank).powf(-THETA)).sum::<f64>() / ZETA;
        assert!((share - exact).abs() < 0.01, "{share} and {exact}");
    }

    #[test]
    fn the_first_row_has_the_key_that_it_has_in_ycsb() {
        assert_eq!(hash(0), 6_284_781_860_667_377_211);
    }
}
