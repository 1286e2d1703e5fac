//! Aggregates. Each result is computed afresh from the records of its group.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use tailrace_flow_logic::{Expression, Fault};
use tailrace_flow_plan::{Aggregate, Fold};

use super::values::{Bounds, Windows, evaluate, heading, identity, shown};
use super::{Collection, Evaluation, FOR_EVER, Item, Meaning};

/// A record of a group.
#[derive(Clone)]
struct Member<'a> {
    item: &'a Item,
    key: Json,
    /// One for each of the aggregate's values. Only integers and nulls are drawn.
    arguments: Vec<Option<i64>>,
}

impl<'a> Member<'a> {
    fn new(aggregate: &Aggregate, item: &'a Item) -> Result<Self, Fault> {
        let key =
            aggregate.key.as_ref().map_or(Ok(Json::Null), |key| evaluate(key, &item.value))?;
        let argument = |expression: &Option<Expression>| {
            let Some(expression) = expression else { return Ok(Some(1)) };
            let value = evaluate(expression, &item.value)?;
            Ok(serde_json::from_value(value).expect("it is an integer or null"))
        };
        let arguments = aggregate.values.iter().map(|(.., expression)| argument(expression));
        Ok(Self { item, key, arguments: arguments.collect::<Result<_, Fault>>()? })
    }
}

struct Group<'a> {
    aggregate: &'a Aggregate,
    window: Option<Bounds>,
    /// In the log's order.
    members: Vec<Member<'a>>,
}

impl Group<'_> {
    fn result_with_key(&self, key: Json, members: &[&Member]) -> Json {
        let mut fields = heading(key, self.window);
        for (index, (name, fold, _)) in self.aggregate.values.iter().enumerate() {
            let numbers = members.iter().filter_map(|member| member.arguments[index]);
            let (count, sum) = (numbers.clone().count(), numbers.clone().reduce(|a, b| a + b));
            let value = match fold {
                Fold::Count => count.into(),
                Fold::Sum => sum.into(),
                Fold::Min => numbers.min().into(),
                Fold::Max => numbers.max().into(),
                Fold::Mean => sum.map(|sum| sum as f64 / count as f64).into(),
            };
            fields.insert(name.clone(), value);
        }
        fields.into()
    }

    fn result(&self, members: &[&Member]) -> Json {
        self.result_with_key(shown(members.iter().map(|member| &member.key)), members)
    }

    /// A window's result has the last moment of the window as its time.
    fn item(&self, members: &[&Member], from: u64) -> Item {
        let last = members.last().expect("a result has records").item;
        let time = self.window.map_or(last.time, |(_, end)| end - 1);
        Item::new(self.result(members), time, from, FOR_EVER)
    }

    fn total(&self) -> Vec<Item> {
        let members = Vec::from_iter(&self.members);
        vec![self.item(&members, members[members.len() - 1].item.from)]
    }

    fn after_each_record(&self) -> Vec<Item> {
        let members = Vec::from_iter(&self.members);
        (0..members.len())
            .map(|last| self.item(&members[..=last], members[last].item.from))
            .collect()
    }

    /// The result over the current rows, at each position where that is another.
    fn after_each_change(&self) -> Vec<Item> {
        let ends = self.members.iter().flat_map(|member| [member.item.from, member.item.until]);
        let mut results = Vec::<Item>::new();
        for position in BTreeSet::from_iter(ends.filter(|&position| position != FOR_EVER)) {
            let current = Vec::from_iter(
                self.members.iter().filter(|member| member.item.is_current_at(position)),
            );
            let next = (!current.is_empty()).then(|| self.item(&current, position));
            match (results.last_mut().filter(|last| !last.is_tombstone), next) {
                (Some(last), Some(next)) if last.value == next.value => {}
                (Some(last), next) => {
                    last.until = position;
                    let empty = || self.result_with_key(last.value["key"].clone(), &[]);
                    let next = next.unwrap_or_else(|| Item::tombstone(empty(), position));
                    results.push(next);
                }
                (None, next) => results.extend(next),
            }
        }
        results
    }
}

impl Evaluation<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, input: &Collection) -> Collection {
        let (windows, mut groups) = (aggregate.window.as_ref().map(Windows::of), BTreeMap::new());
        for item in input.records() {
            let Ok(member) = Member::new(aggregate, item) else {
                self.reject(item);
                continue;
            };
            for window in self.admit(item, windows) {
                let empty = Group { aggregate, window, members: Vec::new() };
                let group = groups.entry((identity(&member.key).to_string(), window));
                group.or_insert(empty).members.push(member.clone());
            }
        }
        let meaning = match input.meaning {
            meaning if meaning.is_rows() => Meaning::RowGroups,
            _ if windows.is_some() => Meaning::WindowResults,
            Meaning::Events => Meaning::Events,
            _ => Meaning::Revisions,
        };
        let results = groups.values().flat_map(|group| match meaning {
            Meaning::RowGroups => group.after_each_change(),
            Meaning::Events => group.after_each_record(),
            _ => group.total(),
        });
        Collection::new(meaning, results.collect(), input.watermark)
    }
}
