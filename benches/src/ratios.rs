//! The targets, and the tables that show the figures and the ratios.

use crate::measure::spread;
use crate::round::{Round, TRANSPORTS};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

use Target::{AtLeast, AtMost};

/// A title, a figure, the figures whose sum it is divided by, and the target. A row with `{}` in
/// it stands for one row for each transport.
#[rustfmt::skip]
const ROWS: &[(&str, &str, &[&str], Target)] = &[
    ("Append p50 by {} ÷ fan-out", "append by {}, p50 µs", &["floor: TCP fan-out, p50 µs"], AtMost(1.25)),
    ("Append p99 by {} ÷ fan-out's p99", "append by {}, p99 µs", &["floor: TCP fan-out, p99 µs"], AtMost(2.0)),
    ("Redis's p50 ÷ append p50 by {}", "Redis: append, p50 µs", &["append by {}, p50 µs"], AtLeast(2.0)),
    ("Append p50 to one busy node ÷ shared memory", "append to one busy node, p50 µs",
        &["floor: shared memory, p50 µs"], AtMost(8.0)),
    ("Disk append p50 by {} ÷ (fan-out + two synced writes)", "disk append by {}, p50 µs",
        &["floor: TCP fan-out, p50 µs", "floor: two synced writes, p50 µs"], AtMost(1.3)),
    ("Syncing Redis's p50 ÷ disk append p50 by {}", "Redis: synced append, p50 µs",
        &["disk append by {}, p50 µs"], AtLeast(2.5)),
    ("Sustained appends by {} ÷ Redis's", "sustained by {}, per second",
        &["Redis: sustained, per second"], AtLeast(5.0)),
    ("4 KiB appends by {} ÷ disk writes", "4 KiB appends by {}, both copies, MiB/s",
        &["floor: disk writes, MiB/s"], AtLeast(0.7)),
    ("Cold reads by {} ÷ disk reads", "cold reads by {}, MiB/s", &["floor: disk reads, MiB/s"], AtLeast(0.7)),
    ("Idle node with a subscriber, % of a core", "idle node, % of a core", &[], AtMost(2.0)),
    ("Peak memory of a node, MiB", "peak memory of a node, MiB", &[], AtMost(512.0)),
    ("Get p50 by {} ÷ TCP echo", "get by {}, p50 µs", &["floor: TCP echo, p50 µs"], AtMost(1.3)),
    ("Lookup p50 ÷ get p50, by {}", "lookup by {}, p50 µs", &["get by {}, p50 µs"], AtMost(2.3)),
    ("Lookup p50 by tcp ÷ the faster peer's", "lookup by tcp, p50 µs", &["faster peer: lookup, p50 µs"], AtMost(1.1)),
    ("Lookup p50 by ring ÷ the faster peer's", "lookup by ring, p50 µs", &["faster peer: lookup, p50 µs"], AtMost(1.0)),
    ("Put p50 with one index ÷ with none, by {}", "put with one index by {}, p50 µs",
        &["put with no index by {}, p50 µs"], AtMost(2.0)),
    ("Put p50 with five indexes ÷ with one, by {}", "put with five indexes by {}, p50 µs",
        &["put with one index by {}, p50 µs"], AtMost(1.5)),
];

impl Target {
    /// Two cells: the target, and whether `value` meets it.
    pub fn verdict(self, value: f64) -> String {
        let (sign, bound, shortfall) = match self {
            AtMost(bound) => ("≤", bound, value / bound),
            AtLeast(bound) => ("≥", bound, bound / value),
        };
        let verdict =
            if shortfall <= 1.0 { "met".into() } else { format!("missed by {shortfall:.2}×") };
        format!("{sign} {bound} | {verdict}")
    }
}

/// With three significant digits or more.
fn shown(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| value < step).count();
    format!("{value:.decimals$}")
}

fn cells([least, median, greatest]: [f64; 3]) -> String {
    format!("{} | {} to {}", shown(median), shown(least), shown(greatest))
}

/// The rows that the rounds have the figures for. A ratio is taken within each round.
fn ratio_rows(rounds: &[Round]) -> Vec<String> {
    let mut lines = Vec::new();
    for &(title, figure, baselines, target) in ROWS {
        for by in &TRANSPORTS[..if title.contains("{}") { TRANSPORTS.len() } else { 1 }] {
            let ratio = |Round(figures): &Round| {
                let get = |name: &&str| figures.get(&name.replace("{}", by)).copied();
                let baseline: Option<f64> = baselines.iter().map(get).sum();
                Some(get(&figure)? / if baselines.is_empty() { 1.0 } else { baseline? })
            };
            if let Some(ratios) = spread(rounds.iter().filter_map(ratio)) {
                lines.push(format!(
                    "| {} | {} | {} |",
                    title.replace("{}", by),
                    cells(ratios),
                    target.verdict(ratios[1])
                ));
            }
        }
    }
    lines
}

pub fn print(rounds: &[Round]) {
    let Some(Round(first)) = rounds.first() else { return };
    println!("| Figure | Median | Range |\n|---|--:|--:|");
    for name in first.keys() {
        let figures = spread(rounds.iter().map(|round| round.0[name])).expect("there is a round");
        println!("| {name} | {} |", cells(figures));
    }
    println!("\n| Measure | Median | Range | Target | Verdict |\n|---|--:|--:|--:|---|");
    ratio_rows(rounds).iter().for_each(|line| println!("{line}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_taken_within_each_round_and_a_miss_is_called_one() {
        let round = |append, floor, redis| {
            let figures = [
                ("append by tcp, p50 µs", append),
                ("floor: TCP fan-out, p50 µs", floor),
                ("Redis: append, p50 µs", redis),
            ];
            Round(figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
        };
        let rows =
            ratio_rows(&[round(10.0, 10.0, 10.0), round(30.0, 60.0, 30.0), round(20.0, 5.0, 80.0)]);
        let expected = [
            "| Append p50 by tcp ÷ fan-out | 1.00 | 0.500 to 4.00 | ≤ 1.25 | met |",
            "| Redis's p50 ÷ append p50 by tcp | 1.00 | 1.00 to 4.00 | ≥ 2 | missed by 2.00× |",
        ];
        assert_eq!(rows, expected);
    }
}
