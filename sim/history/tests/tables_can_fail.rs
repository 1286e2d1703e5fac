//! Each of a table's checkers is shown histories that keep its promise, and some that break it.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{Range, RangeBounds};

use tailrace_history::tables::Outcome::*;
use tailrace_history::tables::Promise::{Held, Linearizable, Once, Ordered};
use tailrace_history::tables::*;

/// Builds a history. A put's value is its secondary key times 10, plus a digit.
#[derive(Clone, Default)]
struct Story {
    history: History,
    row: u8,
}

impl Story {
    fn row(self, row: u8) -> Self {
        Story { row, ..self }
    }

    fn act(mut self, Range { start: began, end: ended }: Range<u64>, action: Action) -> Self {
        self.history.operations.push(Operation { key: vec![self.row], began, ended, action });
        self
    }

    fn put_if(self, at: Range<u64>, value: u64, condition: Option<u64>, outcome: Outcome) -> Self {
        let keys = vec![Some(Key::Integer(value as i64 / 10))];
        self.act(at, Action::Put { value, keys, condition, outcome })
    }

    fn put(self, at: Range<u64>, value: u64, outcome: Outcome) -> Self {
        self.put_if(at, value, None, outcome)
    }

    fn delete(self, at: Range<u64>, outcome: Outcome) -> Self {
        self.act(at, Action::Delete { condition: None, outcome })
    }

    fn get(self, at: Range<u64>, value: u64, version: u64) -> Self {
        self.act(at, Action::Get(Some(Found { value, version })))
    }

    fn absent(self, at: Range<u64>) -> Self {
        self.act(at, Action::Get(None))
    }

    fn rollback(mut self, safe: u64, recorded: u64) -> Self {
        self.history.rollbacks.push(Rollback { safe, recorded });
        self
    }

    /// Of the keys from 1 to 4. Each row is a primary key, a value and a version.
    fn lookup(mut self, at: Range<u64>, rows: &[(u8, u64, u64)]) -> Self {
        let row = |&(row, value, version)| (vec![row], Found { value, version });
        self.history.lookups.push(Lookup {
            field: 0,
            from: Excluded(Key::Integer(0)),
            to: Included(Key::Integer(4)),
            began: at.start,
            ended: at.end,
            rows: rows.iter().map(row).collect(),
            is_complete: true,
        });
        self
    }

    fn cut_short(mut self) -> Self {
        self.history.lookups.last_mut().unwrap().is_complete = false;
        self
    }

    #[track_caller]
    fn passes(self) {
        assert_eq!(self.history.violations(), []);
    }

    #[track_caller]
    fn breaks(self, promise: Promise) {
        assert_eq!(broken(&self.history), [promise]);
    }
}

fn broken(history: &History) -> Vec<Promise> {
    history.violations().into_iter().map(|violation| violation.promise).collect()
}

fn one() -> Story {
    Story::default().put(0..1, 10, Done(1))
}

fn two() -> Story {
    one().put(10..15, 11, Done(2))
}

fn three_rows() -> Story {
    one().row(1).put(0..1, 11, Done(1)).row(2).put(0..1, 40, Done(1))
}

#[test]
fn reads_and_versions_keep_real_time() {
    two().get(15..16, 10, 1).get(9..10, 10, 1).passes();
    two().get(16..17, 10, 1).breaks(Linearizable);
    two().get(8..9, 11, 2).breaks(Linearizable);
    two().get(11..12, 11, 2).get(13..14, 10, 1).breaks(Linearizable);
    two().put(2..3, 12, Done(3)).breaks(Linearizable);
    two().put(10..15, 12, Done(2)).breaks(Linearizable);
}

#[test]
fn only_what_was_written_is_read() {
    one().get(2..3, 99, 2).breaks(Linearizable);
    one().put(2..3, 11, NotWritten).get(4..5, 11, 2).breaks(Linearizable);
    one().absent(1..2).delete(3..6, Done(2)).absent(4..5).passes();
    one().absent(2..3).breaks(Linearizable);
    one().delete(2..9, Done(2)).absent(3..4).get(5..6, 10, 1).breaks(Linearizable);
    one().delete(2..3, Done(2)).delete(4..5, Done(3)).breaks(Linearizable);
}

#[test]
fn conditions_hold() {
    let first = || one().put_if(2..5, 11, Some(1), Done(2));
    first().put_if(2..5, 12, Some(1), Unmet(2)).passes();
    first().put_if(2..5, 12, Some(1), Done(3)).breaks(Linearizable);
    first().put_if(2..5, 12, Some(1), Unknown).get(6..7, 12, 3).breaks(Linearizable);
    one().put_if(2..3, 11, Some(0), Done(2)).breaks(Linearizable);
    one().put_if(2..3, 11, Some(1), Unmet(1)).breaks(Linearizable);
    one().delete(2..3, Unmet(0)).breaks(Linearizable);
}

#[test]
fn an_unknown_write_applies_late_but_only_once() {
    let put = || two().put(2..3, 12, Unknown);
    put().get(20..21, 12, 3).passes();
    put().get(20..21, 12, 3).get(22..23, 12, 4).breaks(Linearizable);
    put().get(20..21, 12, 3).lookup(22..23, &[(0, 12, 4)]).breaks(Linearizable);
    let unread = || put().put_if(20..21, 13, Some(2), Unmet(3));
    unread().passes();
    unread().put_if(22..23, 14, Some(3), Unmet(4)).breaks(Linearizable);
    let deleted = || two().delete(2..3, Unknown).absent(4..5).absent(6..7);
    deleted().passes();
    deleted().absent(20..21).breaks(Linearizable);
    deleted().get(8..9, 10, 1).breaks(Linearizable);
}

#[test]
fn a_rollback_loses_only_the_writes_in_its_window() {
    let lost = |safe, recorded| two().rollback(safe, recorded).get(30..31, 10, 1);
    lost(15, 20).get(25..26, 11, 2).put_if(32..33, 12, Some(1), Done(9)).passes();
    lost(16, 20).breaks(Linearizable);
    lost(5, 9).breaks(Linearizable);
    lost(15, 20).get(32..33, 11, 2).breaks(Linearizable);
    lost(15, 20).put(21..22, 12, Done(9)).breaks(Linearizable);
    two().rollback(15, 20).absent(30..31).breaks(Linearizable);
}

#[test]
fn a_row_that_keeps_its_key_is_found() {
    two().lookup(5..20, &[(0, 10, 1)]).lookup(1..20, &[]).passes();
    two().lookup(5..20, &[]).breaks(Promise::Found);
    two().put(2..3, 12, Unknown).lookup(5..20, &[]).breaks(Promise::Found);
    two().put(2..3, 20, Unknown).lookup(5..20, &[]).passes();
    one().put(10..11, 20, Done(2)).lookup(5..10, &[]).passes();
    one().put(10..11, 20, Done(2)).lookup(5..9, &[]).breaks(Promise::Found);
    one().rollback(1, 2).lookup(5..6, &[]).passes();
    one().rollback(2, 3).lookup(5..6, &[]).breaks(Promise::Found);
    let unknown = Story::default().put(0..1, 10, Unknown).lookup(2..3, &[(0, 10, 1)]);
    unknown.lookup(4..5, &[]).breaks(Promise::Found);
}

#[test]
fn a_short_lookup_is_complete_up_to_its_last_row() {
    three_rows().lookup(2..3, &[]).cut_short().lookup(2..3, &[(0, 10, 1)]).cut_short().passes();
    three_rows().lookup(2..3, &[(1, 11, 1)]).cut_short().breaks(Promise::Found);
    three_rows().lookup(2..3, &[(0, 10, 1), (1, 11, 1)]).breaks(Promise::Found);
}

#[test]
fn a_returned_row_held_its_key() {
    two().lookup(15..16, &[(0, 10, 1)]).passes();
    two().lookup(16..17, &[(0, 10, 1)]).breaks(Held);
    two().lookup(8..9, &[(0, 11, 2)]).breaks(Held);
    one().lookup(2..3, &[(0, 10, 1), (1, 10, 1)]).breaks(Held);
    one().put(2..3, 50, Done(2)).lookup(4..5, &[(0, 50, 2)]).breaks(Held);
}

#[test]
fn rows_come_in_order() {
    three_rows().lookup(2..3, &[(0, 10, 1), (1, 11, 1), (2, 40, 1)]).passes();
    three_rows().lookup(2..3, &[(1, 11, 1), (0, 10, 1), (2, 40, 1)]).breaks(Ordered);
    three_rows().lookup(2..3, &[(0, 10, 1), (2, 40, 1), (1, 11, 1)]).breaks(Ordered);
}

#[test]
fn a_row_comes_once_under_one_key() {
    one().put(10..15, 20, Done(2)).lookup(5..20, &[(0, 10, 1), (0, 20, 2)]).passes();
    two().lookup(5..20, &[(0, 10, 1), (0, 11, 2)]).breaks(Once);
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// A write that took effect. A delete leaves no row.
struct Applied {
    row: Option<(Found, Option<Key>)>,
    began: u64,
    ended: u64,
}

/// A correct table. One thing happens at each tick, and its client's interval lies around that.
struct Model {
    random: Random,
    history: History,
    rows: Vec<Vec<Applied>>,
    now: u64,
    overlap: u64,
    unknown_percent: u64,
}

impl Model {
    fn run(seed: u64, rows: usize, ticks: u64) -> History {
        let mut random = Random(seed);
        let overlap = [1, 4, 30][random.below(3) as usize];
        let unknown_percent = [0, 5, 40][random.below(3) as usize];
        let rows = (0..rows).map(|_| Vec::new()).collect();
        let history = History::default();
        let mut model = Model { random, history, rows, now: 100, overlap, unknown_percent };
        for _ in 0..ticks {
            model.now += 1;
            match model.random.below(200) {
                0 | 1 if seed.is_multiple_of(2) => model.roll_back(),
                0..20 => model.look_up(),
                _ => model.operate(),
            }
        }
        model.history
    }

    fn interval(&mut self) -> (u64, u64) {
        (self.now - self.random.below(self.overlap), self.now + self.random.below(self.overlap))
    }

    fn current(&self, row: usize) -> Option<(Found, Option<Key>)> {
        self.rows[row].last()?.row.clone()
    }

    fn operate(&mut self) {
        let row = self.random.below(self.rows.len() as u64) as usize;
        let (mut began, mut ended) = self.interval();
        let found = self.current(row).map(|(found, _)| found);
        let (version, kind) = (found.map_or(0, |found| found.version), self.random.below(10));
        let conditions = [Some(0), Some(version), Some(self.now - self.random.below(20))];
        let condition = conditions.get(self.random.below(6) as usize).copied().flatten();
        let key = Some(self.random.below(4) as i64).filter(|&key| key > 0).map(Key::Integer);
        let (is_get, is_delete, value) = (kind < 4, kind >= 8, self.now);
        let mut outcome = if is_get || self.random.below(10) == 0 {
            NotWritten
        } else if condition.is_some_and(|number| number != version)
            || (is_delete && found.is_none())
        {
            Unmet(version)
        } else {
            Done(self.now)
        };
        let is_unknown = !is_get && self.random.below(100) < self.unknown_percent;
        if is_unknown {
            let delay = self.random.below(60);
            (began, ended) = (began - delay, ended - delay);
        }
        if let Done(version) = outcome {
            let state = (!is_delete).then(|| (Found { value, version }, key.clone()));
            self.rows[row].push(Applied { row: state, began, ended: ended.max(self.now) });
        }
        if is_unknown {
            outcome = Unknown;
        }
        let action = match (is_get, is_delete) {
            (true, _) => Action::Get(found),
            (_, true) => Action::Delete { condition, outcome },
            _ => Action::Put { value, keys: vec![key], condition, outcome },
        };
        self.history.operations.push(Operation { key: primary(row), began, ended, action });
    }

    /// Reads each row under each key at a moment of its own, while the table goes on changing.
    fn look_up(&mut self) {
        let (began, _) = self.interval();
        let from = Included(Key::Integer(self.random.below(3) as i64));
        let to = [Unbounded, Excluded(Key::Integer(3))][self.random.below(2) as usize].clone();
        let mut rows = Vec::new();
        for key in (1..4).map(Key::Integer).filter(|key| (from.as_ref(), to.as_ref()).contains(key))
        {
            for row in 0..self.rows.len() {
                if self.random.below(2 * self.rows.len() as u64) == 0 {
                    self.now += 1;
                    self.operate();
                }
                let held = self.current(row).filter(|(_, other)| other.as_ref() == Some(&key));
                rows.extend(held.map(|(found, _)| (primary(row), found)));
            }
        }
        let is_complete = self.random.below(4) > 0;
        if !is_complete {
            rows.truncate(self.random.below(4) as usize);
        }
        let (_, ended) = self.interval();
        self.history.lookups.push(Lookup { field: 0, from, to, began, ended, rows, is_complete });
    }

    fn roll_back(&mut self) {
        let began = self.rows.iter().flatten().map(|write| write.began).max().unwrap_or(0);
        let recorded = began.max(self.now - self.random.below(10));
        let safe = recorded - self.random.below(40);
        for writes in &mut self.rows {
            while self.random.below(4) > 0
                && writes.pop_if(|applied| applied.ended >= safe).is_some()
            {}
        }
        self.history.rollbacks.push(Rollback { safe, recorded });
    }
}

fn primary(row: usize) -> Vec<u8> {
    format!("{row:04}").into_bytes()
}

/// Has the last get of a row return what the first one did.
fn make_a_read_stale(history: &mut History) {
    let is_hit = |get: &Operation| matches!(get.action, Action::Get(Some(_)));
    let first = history.operations.iter().find(|get| is_hit(get)).unwrap().clone();
    let last = history.operations.iter_mut().rfind(|get| is_hit(get) && get.key == first.key);
    last.unwrap().action = first.action;
}

/// Drops a row from the quickest lookup, as a slow one has many excuses.
fn drop_a_row(history: &mut History) {
    let lookups =
        history.lookups.iter_mut().filter(|lookup| lookup.is_complete && !lookup.rows.is_empty());
    lookups.min_by_key(|lookup| lookup.ended - lookup.began).unwrap().rows.remove(0);
}

#[test]
fn a_correct_table_passes_and_a_spoiled_one_does_not() {
    const SEEDS: u64 = 400;
    let (mut stale, mut dropped) = (0, 0);
    for seed in 0..SEEDS {
        let history = Model::run(seed, 2 + seed as usize % 11, 400);
        assert_eq!(history.violations(), [], "seed {seed}");
        let is_caught = |spoil: fn(&mut History), promise| {
            let mut history = history.clone();
            spoil(&mut history);
            u64::from(broken(&history).contains(&promise))
        };
        stale += is_caught(make_a_read_stale, Linearizable);
        dropped += is_caught(drop_a_row, Promise::Found);
    }
    assert!(stale > SEEDS * 9 / 10 && dropped > SEEDS / 2, "caught {stale} and {dropped}");
}
