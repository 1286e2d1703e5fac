//! What a source gives, and how far its time has got.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use tailrace_flow_plan::{Source, Timing};

use super::values::evaluate;
use super::{Collection, Evaluation, FOR_EVER, Item, Meaning, Watermark};
use crate::flows::input::{Appended, Change};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// How much silence the checker waits through, for a source whose time goes on by itself.
const SILENCE_MS: i64 = 300;

/// The latest time of a stream, without those of wrong clocks.
#[derive(Default)]
struct Latest {
    time: Option<i64>,
    /// The first of all, or a leap of over a day. The next record decides whether it counts.
    unconfirmed: Option<i64>,
}

impl Latest {
    fn observe(&mut self, time: i64, appended_ms: i64) {
        if time > appended_ms + HOUR_MS {
            return;
        }
        let confirmed = self.unconfirmed.take().filter(|&leap| time >= leap - DAY_MS);
        self.time = self.time.max(confirmed);
        let time = time.min(appended_ms);
        match self.time {
            Some(latest) if time <= latest + DAY_MS => self.time = Some(latest.max(time)),
            _ => self.unconfirmed = Some(time),
        }
    }

    fn watermark(&self, timing: &Timing) -> i64 {
        self.time.map_or(i64::MIN, |time| time - timing.lateness_ms)
    }
}

/// `None` if the source's expression fails on it.
fn time_of(timing: &Timing, record: &Json, otherwise: i64) -> Option<i64> {
    timing.time.as_ref().map_or(Some(otherwise), |time| evaluate(time, record).ok()?.as_i64())
}

impl Evaluation<'_> {
    pub(super) fn stream(&mut self, source: &Source, records: &[Appended]) -> Collection {
        let (timing, mut latest, mut items) = (&source.timing, Latest::default(), Vec::new());
        // Time may have gone on without it while it was idle.
        let may_be_overtaken =
            timing.advances_when_idle || timing.idle.is_some() && self.has_several_streams();
        for Appended { position, appended_ms, text } in records {
            let Ok(value) = serde_json::from_str(text) else {
                self.reject_text(text, *position);
                continue;
            };
            let time = time_of(timing, &value, *appended_ms);
            let item = Item {
                late_until: if may_be_overtaken { i64::MAX } else { latest.watermark(timing) },
                ..Item::new(value, time.unwrap_or_default(), *position, FOR_EVER)
            };
            match time {
                Some(time) => {
                    latest.observe(time, *appended_ms);
                    items.push(item);
                }
                None => self.reject(&item),
            }
        }
        let time = match records.last() {
            Some(last) if timing.time.is_none() => last.appended_ms + SILENCE_MS,
            _ if timing.advances_when_idle && latest.time.is_some() => {
                latest.watermark(timing) + SILENCE_MS
            }
            _ => latest.watermark(timing),
        };
        let watermark = Watermark { is_idle: timing.idle.is_some(), time };
        Collection { meaning: Meaning::Events, items, watermark }
    }

    pub(super) fn table(&mut self, source: &Source, changes: &[Change]) -> Collection {
        let (mut next_changes, mut items) = (BTreeMap::new(), Vec::new());
        for Change { position, key, version, row } in changes.iter().rev() {
            let until = next_changes.insert(key, *position).unwrap_or(FOR_EVER);
            let parsed = row.as_ref().map(|row| row.parse::<Json>().expect("a row is JSON"));
            let value = json!({ "key": key, "version": version, "row": parsed });
            let item = match row {
                // Only a stream sink hears of a row that was gone before the flow began.
                Some(_) if until < self.input.start => Item::tombstone(value, *position),
                Some(_) => {
                    let time = time_of(&source.timing, &value, 0).expect("each row has a time");
                    Item::new(value, time, *position, until)
                }
                None => Item::tombstone(value, *position),
            };
            items.push(Item { is_row: true, ..item });
        }
        items.reverse();
        Collection { meaning: Meaning::Rows, items, watermark: Watermark::NONE }
    }
}
