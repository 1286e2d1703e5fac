//! Joins, as a loop over both sides' records of each key.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tailrace_flow_plan::Join;

use super::values::{Windows, evaluate, heading, holds_null, identity, shown};
use super::{Collection, Evaluation, FOR_EVER, Item, Meaning};

impl Evaluation<'_> {
    pub(super) fn join(
        &mut self,
        Join { keys, window, within_ms, is_outer }: &Join,
        sides: [&Collection; 2],
    ) -> Collection {
        let (windows, mut groups) =
            (window.as_ref().map(Windows::of), BTreeMap::<_, [Vec<_>; 2]>::new());
        for (side, input) in sides.iter().enumerate() {
            for item in input.records() {
                match evaluate(&keys[side], &item.value) {
                    Err(_) => self.reject(item),
                    Ok(key) if holds_null(&key) && !is_outer[side] => {}
                    Ok(_) if within_ms.is_some() && self.is_late(item) => {}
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
            let mut give = |mut pair: Item, key: Json, sides: [Json; 2]| {
                let mut fields = heading(key, *window);
                fields.extend(["left", "right"].map(String::from).into_iter().zip(sides));
                (pair.value, pair.time) =
                    (fields.into(), window.map_or(pair.time, |(_, end)| end - 1));
                pairs.push(pair);
            };
            let mut is_matched = [lefts, rights].map(|side| vec![false; side.len()]);
            for (one, (left_key, left)) in
                lefts.iter().enumerate().filter(|(_, (key, _))| !holds_null(key))
            {
                let near = rights.iter().enumerate().filter(|(_, (_, right))| {
                    within_ms.is_none_or(|ms| (left.time - right.time).abs() <= ms)
                });
                for (other, (right_key, right)) in near {
                    let Some(pair) = self.meet([left, right], are_rows) else { continue };
                    // Of rows, only those that have no match in the end are compared.
                    if pair.until == FOR_EVER {
                        (is_matched[0][one], is_matched[1][other]) = (true, true);
                    }
                    give(
                        pair,
                        shown([left_key, right_key].into_iter()),
                        [left.value.clone(), right.value.clone()],
                    );
                }
            }
            for (side, records) in
                [lefts, rights].into_iter().enumerate().filter(|&(side, _)| is_outer[side])
            {
                for ((key, item), _) in records
                    .iter()
                    .zip(&is_matched[side])
                    .filter(|((_, item), is_matched)| !**is_matched && item.until == FOR_EVER)
                {
                    let mut values = [Json::Null, Json::Null];
                    values[side] = item.value.clone();
                    give(
                        Item { is_row: false, ..item.with_value(Json::Null) },
                        key.clone(),
                        values,
                    );
                }
            }
        }
        let meaning = match sides.map(|side| side.meaning) {
            _ if are_rows == [true; 2] => Meaning::RowPairs,
            _ if are_rows == [false; 2] && is_outer.contains(&true) => Meaning::Revisions,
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
