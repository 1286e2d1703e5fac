//! The records and rows that clients write.

use super::tables::RowWrite;
use crate::random::Random;

/// Where the nodes' wall clocks stand in a run with flows: in January 2027.
pub(crate) const WALL_MS: i64 = 1_800_000_000_000;
/// Only records that are meant to be late are further out of order.
pub(crate) const LATENESS_MS: i64 = 50;
const DAY_MS: i64 = 24 * 3_600_000;
const KEYS: usize = 7;

#[derive(Debug)]
pub(crate) struct Records {
    /// How many it has made. Each has the next as its `id`.
    pub count: usize,
    time_ms: i64,
    has_wrong_clocks: bool,
    has_late_records: bool,
    /// How many keys each table has.
    rows: usize,
}

/// As a number, or now and then as text.
fn spelled(number: usize, random: &mut Random) -> String {
    if random.one_in(4) { format!("\"{number}\"") } else { number.to_string() }
}

impl Records {
    pub fn new(may_be_late: bool, random: &mut Random) -> Self {
        Self {
            count: 0,
            // Times that start at the wall clock's overtake their appends.
            time_ms: WALL_MS - random.pick(&[10, 10, 10, 0]) * DAY_MS,
            has_wrong_clocks: random.one_in(2),
            has_late_records: may_be_late && random.one_in(3),
            rows: random.pick(&[3, KEYS, 20]),
        }
    }

    /// The next id, and a time that is less than the lateness behind any earlier one.
    fn advance(&mut self, random: &mut Random) -> (usize, i64) {
        self.count += 1;
        self.time_ms += if random.one_in(30) { random.below(400) as i64 } else { 3 };
        (self.count - 1, self.time_ms + random.below(LATENESS_MS as usize) as i64)
    }

    /// Records for one append. One at most has a wrong clock, and that is not the last.
    pub fn batch(&mut self, count: usize, random: &mut Random) -> Vec<String> {
        let wrong = (self.has_wrong_clocks && count > 1 && random.one_in(5))
            .then(|| random.below(count - 1));
        Vec::from_iter((0..count).map(|index| {
            let (id, mut time) = self.advance(random);
            if wrong == Some(index) {
                time += random.pick(&[2, 5, 8, 1000]) * DAY_MS;
            } else if self.has_late_records && random.one_in(15) {
                time -= random.spread(20..3000) as i64;
            }
            let (key, v) = (spelled(random.below(KEYS), random), random.below(6));
            match random.below(40) {
                0 => format!("not JSON {id}"),
                1 => format!(r#"{{"id":{id},"time":{time}}}"#),
                _ => format!(r#"{{"id":{id},"time":{time},"key":{key},"v":{v}}}"#),
            }
        }))
    }

    /// Puts and deletes. A put may move its row to another `group`, and to any time.
    pub fn writes(&mut self, count: usize, random: &mut Random) -> Vec<RowWrite> {
        Vec::from_iter((0..count).map(|_| {
            let (id, number) = (self.advance(random).0, random.below(self.rows));
            let (key, time) = (spelled(number, random), WALL_MS + random.below(600) as i64);
            let (group, v) = (spelled(random.below(4), random), random.below(6));
            let fields = match random.below(20) {
                0..4 => return (number.to_string(), None),
                4 => format!(r#""v":{v}"#),
                5 => format!(r#""group":{group},"v":null"#),
                _ => format!(r#""group":{group},"v":{v}"#),
            };
            let row = format!(r#"{{"key":{key},"id":{id},"time":{time},{fields}}}"#);
            (number.to_string(), Some(row))
        }))
    }
}
