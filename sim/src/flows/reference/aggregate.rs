//! Aggregates. Each result is computed afresh from the records of its group.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use tailrace_flow_logic::{Expression, Fault};
use tailrace_flow_plan::{Aggregate, Fold};

use super::values::{Bounds, Windows, evaluate, has_expired, heading, identity, shown};
use super::{Collection, Evaluation, FOR_EVER, Item, Meaning, over_time};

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
    /// Of its records.
    meaning: Meaning,
    window: Option<Bounds>,
    /// In the log's order.
    members: Vec<Member<'a>>,
}

impl<'a> Group<'a> {
    fn values(&self, members: &[&Member]) -> impl Iterator<Item = (String, Json)> {
        self.aggregate.values.iter().enumerate().map(|(index, (name, fold, _))| {
            let known = members.iter().filter_map(|member| {
                member.arguments[index]
                    .map(|number| (member.item.order(self.meaning), number.to_string(), number))
            });
            let by_time = Vec::from_iter(sorted(known).into_iter().map(|(.., number)| number));
            let by_size = sorted(by_time.iter().copied());
            let (count, sum) = (by_size.len(), by_size.iter().copied().reduce(|a, b| a + b));
            let value = match *fold {
                Fold::Count => count.into(),
                Fold::Sum => sum.into(),
                Fold::Min => by_size.first().copied().into(),
                Fold::Max => by_size.last().copied().into(),
                Fold::Mean => sum.map(|sum| sum as f64 / count as f64).into(),
                Fold::First => by_time.first().copied().into(),
                Fold::Last => by_time.last().copied().into(),
                Fold::CountDistinct => BTreeSet::from_iter(by_size).len().into(),
                // The numbers that are drawn are so small that it is exact.
                Fold::Percentile { billionths } => by_size
                    .get((count * billionths as usize).div_ceil(1_000_000_000).max(1) - 1)
                    .copied()
                    .into(),
                Fold::Collect => by_time.into(),
            };
            (name.clone(), value)
        })
    }

    /// With its time, which is the last moment of any window or session.
    fn result(&self, members: &[&Member]) -> (Json, i64) {
        let last = members.last().expect("a result has records").item.time;
        let session = self.aggregate.gap_ms.map(|gap_ms| (members[0].item.time, last + gap_ms));
        let mut fields =
            heading(shown(members.iter().map(|member| &member.key)), self.window.or(session));
        fields.extend(self.values(members));
        (
            fields.into(),
            self.window.map(|(_, end)| end - 1).or(session.map(|(_, end)| end)).unwrap_or(last),
        )
    }

    /// Its sessions, or else all that count as one.
    fn parts(&self, counts: impl Fn(&Item) -> bool) -> Vec<Vec<&Member<'a>>> {
        let mut members = Vec::from_iter(self.members.iter().filter(|member| counts(member.item)));
        members.sort_by_key(|member| self.aggregate.gap_ms.map(|_| member.item.time));
        let is_near = |one: &&Member, next: &&Member| {
            self.aggregate.gap_ms.is_none_or(|gap_ms| next.item.time - one.item.time <= gap_ms)
        };
        members.chunk_by(is_near).map(Vec::from).collect()
    }

    fn item(&self, members: &[&Member]) -> Item {
        let (value, time) = self.result(members);
        Item::new(
            value,
            time,
            members.iter().map(|member| member.item.from).max().expect("it has records"),
            FOR_EVER,
        )
    }

    fn after_each_record(&self, ttl_ms: Option<i64>) -> Vec<Item> {
        let mut members = Vec::<&Member>::new();
        Vec::from_iter(self.members.iter().map(|member| {
            if ttl_ms.is_some_and(|ttl_ms| {
                members
                    .iter()
                    .map(|earlier| earlier.item.time)
                    .max()
                    .is_some_and(|last| has_expired(last, member.item.time, ttl_ms))
            }) {
                members.clear();
            }
            members.push(member);
            self.item(&members)
        }))
    }

    /// The results over the current rows, at each position where they are others.
    fn after_each_change(&self) -> Vec<Item> {
        let name = |members: &[&Member]| self.aggregate.gap_ms.map_or(0, |_| members[0].item.time);
        let results = |position| {
            self.parts(|item| item.is_current_at(position))
                .iter()
                .map(|part| (name(part), self.result(part)))
                .collect()
        };
        let gone = |last: &Json| {
            let mut fields = last.as_object().expect("a result is one").clone();
            fields.extend(self.values(&[]));
            if self.aggregate.gap_ms.is_some() {
                fields["key"] = identity(&last["key"]);
            }
            fields.into()
        };
        over_time(self.members.iter().map(|member| member.item), results, gone)
    }
}

fn sorted<T: Ord>(all: impl Iterator<Item = T>) -> Vec<T> {
    std::collections::BinaryHeap::from_iter(all).into_sorted_vec()
}

impl Evaluation<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, input: &Collection) -> Collection {
        let (windows, mut groups) = (aggregate.window.as_ref().map(Windows::of), BTreeMap::new());
        for item in input.records() {
            let Ok(member) = Member::new(aggregate, item) else {
                self.reject(item);
                continue;
            };
            if aggregate.gap_ms.or(self.ttl_ms).is_some() && self.is_late(item) {
                continue;
            }
            for window in self.admit(item, windows) {
                let empty =
                    Group { aggregate, meaning: input.meaning, window, members: Vec::new() };
                let group = groups.entry((identity(&member.key).to_string(), window));
                group.or_insert(empty).members.push(member.clone());
            }
        }
        let meaning = match input.meaning {
            meaning if meaning.is_rows() => Meaning::RowGroups,
            _ if windows.is_some() || aggregate.gap_ms.is_some() => Meaning::WindowResults,
            _ if self.is_ranked => Meaning::RowGroups,
            Meaning::Events => Meaning::Events,
            _ => Meaning::Revisions,
        };
        let results = groups.values().flat_map(|group| match meaning {
            Meaning::RowGroups => group.after_each_change(),
            Meaning::Events => group.after_each_record(self.ttl_ms),
            _ => group.parts(|_| true).iter().map(|part| group.item(part)).collect(),
        });
        Collection::new(meaning, results.collect(), input.watermark)
    }
}
