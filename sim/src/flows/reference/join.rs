//! Joins, as a loop over both sides' records of each key.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tailrace_flow_logic::{Expression, Window};

use super::values::{Windows, evaluate, heading, holds_null, identity, shown};
use super::{Collection, Evaluation, Item, Meaning};

impl Evaluation<'_> {
    pub(super) fn join(
        &mut self,
        keys: &[Expression; 2],
        window: Option<&Window>,
        sides: [&Collection; 2],
    ) -> Collection {
        let (windows, mut groups) = (window.map(Windows::of), BTreeMap::<_, [Vec<_>; 2]>::new());
        for (side, input) in sides.iter().enumerate() {
            for item in input.records() {
                match evaluate(&keys[side], &item.value) {
                    Err(_) => self.reject(item),
                    Ok(key) if holds_null(&key) => {}
                    Ok(key) => self.admit(item, windows).into_iter().for_each(|window| {
                        let group = groups.entry((identity(&key).to_string(), window));
                        group.or_default()[side].push((key.clone(), item));
                    }),
                }
            }
        }
        let are_rows = sides.map(|side| side.meaning.is_rows());
        let mut pairs = Vec::new();
        for ((_, window), [lefts, rights]) in &groups {
            for (left_key, left) in lefts {
                for (right_key, right) in rights {
                    let Some(mut pair) = self.meet([left, right], are_rows) else { continue };
                    let mut fields = heading(shown([left_key, right_key].into_iter()), *window);
                    fields.insert("left".into(), left.value.clone());
                    fields.insert("right".into(), right.value.clone());
                    pair.value = fields.into();
                    pair.time = window.map_or(pair.time, |(_, end)| end - 1);
                    pairs.push(pair);
                }
            }
        }
        let meaning = match sides.map(|side| side.meaning) {
            _ if are_rows == [true; 2] => Meaning::RowPairs,
            meanings if meanings.iter().any(|meaning| meaning.is_revised()) => Meaning::Revisions,
            _ => Meaning::Events,
        };
        Collection::new(meaning, pairs, sides[0].watermark.min(sides[1].watermark))
    }

    /// If two records of one key make a pair, all of that but its value.
    fn meet(&self, [left, right]: [&Item; 2], are_rows: [bool; 2]) -> Option<Item> {
        let look_up = |record: &Item, row: &Item| {
            let position = record.from.max(self.input.start);
            row.is_current_at(position).then(|| record.with_value(Json::Null))
        };
        match are_rows {
            [false, true] => look_up(left, right),
            [true, false] => look_up(right, left),
            _ => {
                let second = if left.from < right.from { right } else { left };
                let until = left.until.min(right.until);
                (second.from < until)
                    .then(|| Item::new(Json::Null, second.time, second.from, until))
            }
        }
    }
}
