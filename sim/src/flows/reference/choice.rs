//! Rankings and de-duplication, by sorting all of a key's records.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tailrace_flow_logic::Expression;
use tailrace_flow_plan::Top;

use super::values::{Windows, evaluate, has_expired, heading, identity};
use super::{Collection, Evaluation, FOR_EVER, Item, Meaning, over_time};

/// Of records that tie in all else, the one whose JSON sorts first wins. Those that are drawn begin with this field.
fn spelling(item: &Item) -> Option<&str> {
    item.value["name"].as_str()
}

impl Evaluation<'_> {
    pub(super) fn top(&mut self, top: &Top, input: &Collection) -> Collection {
        let (windows, mut groups) =
            (top.window.as_ref().map(Windows::of), BTreeMap::<_, Vec<_>>::new());
        for item in input.records() {
            let [key, by] = [top.key.as_ref().expect("it is drawn"), &top.by]
                .map(|own| evaluate(own, &item.value).expect("a map has made it").as_i64());
            for window in by.map(|_| self.admit(item, windows)).unwrap_or_default() {
                let order =
                    if input.meaning.is_rows() { (0, 0) } else { item.order(input.meaning) };
                groups.entry((key, window)).or_default().push((
                    by.map(|by| if top.is_ascending { by } else { -by }),
                    order,
                    item,
                ));
            }
        }
        let (closes, mut items) = (windows.is_some() && !input.meaning.is_rows(), Vec::new());
        for ((key, window), mut members) in groups {
            members.sort_by_key(|&(by, order, item)| (by, order, spelling(item)));
            let result = |rank: i64, record: Json| {
                let mut fields = heading(key.into(), window);
                fields.extend([("rank".into(), rank.into()), ("record".into(), record)]);
                Json::from(fields)
            };
            let ranks = |position| {
                let current = members
                    .iter()
                    .map(|&(.., item)| item)
                    .filter(|item| item.is_current_at(position))
                    .take(top.count);
                BTreeMap::from_iter((1..).zip(current).map(|(rank, item)| {
                    (
                        rank,
                        (
                            result(rank, item.value.clone()),
                            window.map_or(item.time, |(_, end)| end - 1),
                        ),
                    )
                }))
            };
            items.extend(match closes {
                true => Vec::from_iter(
                    ranks(FOR_EVER - 1)
                        .into_values()
                        .map(|(value, time)| Item::new(value, time, 0, FOR_EVER)),
                ),
                false => over_time(members.iter().map(|&(.., item)| item), ranks, |last| {
                    result(last["rank"].as_i64().expect("it has one"), Json::Null)
                }),
            });
        }
        Collection::new(
            if closes { Meaning::WindowResults } else { Meaning::RowGroups },
            items,
            input.watermark,
        )
    }

    pub(super) fn distinct(&mut self, key: &Expression, input: &Collection) -> Collection {
        let (mut records, mut lasts, mut firsts) = (Vec::new(), BTreeMap::new(), Vec::new());
        for item in input.records() {
            match evaluate(key, &item.value) {
                Err(_) => self.reject(item),
                Ok(_) if self.ttl_ms.is_some() && self.is_late(item) => {}
                // Of rows, only those that are there in the end are compared.
                Ok(_) if item.until != FOR_EVER => {}
                Ok(key) => records.push((identity(&key).to_string(), item)),
            }
        }
        if input.meaning != Meaning::Events {
            records.sort_by_key(|&(_, item)| (item.time, spelling(item)));
        }
        for (key, item) in records {
            if lasts.get(&key).is_none_or(|last| {
                self.ttl_ms.is_some_and(|ttl_ms| has_expired(*last, item.time, ttl_ms))
            }) {
                lasts.insert(key, item.time);
                firsts.push(item.clone());
            }
        }
        Collection::new(input.meaning, firsts, input.watermark)
    }
}
