//! The reference: a batch evaluation of a flow, one operator after another, each over its whole input.
//!
//! It shares the parser and the expressions with the real flows, and nothing else. A record here is an
//! [`Item`], which counts from one position of the log until another. So nothing is ever withdrawn: a
//! table's row simply ends where the next write of its key is.

mod aggregate;
mod choice;
mod join;
mod sources;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use tailrace_flow_logic::Fault;
use tailrace_flow_plan::{Logic, Origin, Plan, Sink, Source};

pub(super) use self::values::identity;
use self::values::{Bounds, Windows, evaluate, holds};
use super::input::Input;

pub(super) const FOR_EVER: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub value: Json,
    pub time: i64,
    /// The positions at which it begins and ceases to count.
    pub from: u64,
    pub until: u64,
    /// Whether it only tells a stream sink that a row or a group is gone.
    pub is_tombstone: bool,
    /// Whether it is a table's change, or comes of one through no state.
    pub is_row: bool,
    /// A window that ends by this time may have closed before it came.
    late_until: i64,
}

impl Item {
    fn new(value: Json, time: i64, from: u64, until: u64) -> Self {
        Self { value, time, from, until, is_tombstone: false, is_row: false, late_until: i64::MIN }
    }

    fn tombstone(value: Json, position: u64) -> Self {
        Self { is_tombstone: true, ..Self::new(value, 0, position, position) }
    }

    pub fn with_value(&self, value: Json) -> Self {
        Self { value, ..*self }
    }

    /// What orders the records of a group. Only events have a position that counts.
    fn order(&self, meaning: Meaning) -> (i64, u64) {
        (self.time, if meaning == Meaning::Events { self.from } else { 0 })
    }

    fn is_current_at(&self, position: u64) -> bool {
        (self.from..self.until).contains(&position)
    }
}

/// The results over the records that count at each position, by their names. Each lasts until its name has another, or none. `gone`
/// makes the tombstone of one.
fn over_time<'a>(
    items: impl Iterator<Item = &'a Item>,
    results: impl Fn(u64) -> BTreeMap<i64, (Json, i64)>,
    gone: impl Fn(&Json) -> Json,
) -> Vec<Item> {
    let ends =
        items.flat_map(|item| [item.from, item.until]).filter(|&position| position != FOR_EVER);
    let (mut all, mut open) = (Vec::new(), BTreeMap::<i64, Item>::new());
    for position in BTreeSet::from_iter(ends) {
        let next = results(position);
        for (name, last) in Vec::from_iter(open.extract_if(.., |name, last| {
            next.get(name).is_none_or(|(value, _)| *value != last.value)
        })) {
            let tombstone =
                (!next.contains_key(&name)).then(|| Item::tombstone(gone(&last.value), position));
            all.extend([Item { until: position, ..last }].into_iter().chain(tombstone));
        }
        for (name, (value, time)) in next {
            open.entry(name).or_insert_with(|| Item::new(value, time, position, FOR_EVER));
        }
    }
    all.into_iter().chain(open.into_values()).collect()
}

/// What the records of an operator stand for. It decides how a sink's output is compared with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    Events,
    /// The totals of windows. Drains may give parts of them first.
    WindowResults,
    /// The last results of a join or a running aggregate that comes after windows.
    Revisions,
    /// A table's rows, each from its write until the next.
    Rows,
    /// The results of an aggregate over rows, likewise.
    RowGroups,
    /// The pairs of a join of rows with rows, likewise.
    RowPairs,
}

impl Meaning {
    fn is_rows(self) -> bool {
        self >= Self::Rows
    }

    fn is_revised(self) -> bool {
        matches!(self, Self::WindowResults | Self::Revisions)
    }
}

/// How far time must get once the input has ended. Of several, the least counts, so an idle source holds
/// back only those that are idle too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Watermark {
    is_idle: bool,
    pub time: i64,
}

impl Watermark {
    /// That of a table, which holds nothing back.
    const NONE: Self = Self { is_idle: true, time: i64::MAX };
}

/// All that an operator gives.
#[derive(Clone, Debug)]
pub(super) struct Collection {
    pub meaning: Meaning,
    /// In the log's order.
    pub items: Vec<Item>,
    pub watermark: Watermark,
}

impl Collection {
    fn new(meaning: Meaning, mut items: Vec<Item>, watermark: Watermark) -> Self {
        items.sort_by_key(|item| item.from);
        Self { meaning, items, watermark }
    }

    pub fn records(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.is_tombstone)
    }

    /// Whether one of its items is the result of a window that has to close with no drain.
    pub fn is_closed(&self, item: &Item) -> bool {
        self.meaning == Meaning::WindowResults && item.time < self.watermark.time
    }

    fn union(inputs: &[&Self]) -> Self {
        let meaning = inputs.iter().map(|input| input.meaning).max().expect("it has inputs");
        let watermark = inputs.iter().map(|input| input.watermark).min().expect("it has inputs");
        Self::new(meaning, inputs.iter().flat_map(|input| input.items.clone()).collect(), watermark)
    }
}

/// What reaches the sinks of a flow, which has one of each kind at most.
#[derive(Default)]
pub(super) struct Expected {
    pub stream: Option<Collection>,
    pub table: Option<Collection>,
    /// Each has a value from [`error`].
    pub errors: Vec<Item>,
}

/// The parts of an error that are compared.
pub(super) fn error(operator: &str, record: &Json, is_late: bool) -> Json {
    json!({ "operator": operator, "record": record, "is_late": is_late })
}

struct Evaluation<'a> {
    plan: &'a Plan,
    input: &'a Input,
    /// The name of the one in hand.
    operator: &'a str,
    ttl_ms: Option<i64>,
    /// Whether a ranking takes its results.
    is_ranked: bool,
    reported_late: Vec<Json>,
    expected: Expected,
}

/// A record that is further behind than the lateness may be counted or be an error. It is taken for an
/// error if it is among those that the flow has `reported_late`.
pub(super) fn run(plan: &Plan, input: &Input, reported_late: Vec<Json>) -> Expected {
    let mut evaluation = Evaluation {
        plan,
        input,
        operator: "",
        ttl_ms: None,
        is_ranked: false,
        reported_late,
        expected: Expected::default(),
    };
    let mut outputs = Vec::<Vec<Collection>>::new();
    for operator in &plan.operators {
        let inputs = operator.inputs.iter().map(|input| &outputs[input.operator][input.route]);
        (evaluation.operator, evaluation.ttl_ms) = (&operator.name, operator.ttl_ms);
        // No flow that is drawn has a ranking on one branch and an aggregate on another.
        evaluation.is_ranked = plan.operators[outputs.len()..]
            .iter()
            .any(|later| matches!(later.logic, Logic::Top(_)));
        outputs.push(evaluation.apply(&operator.logic, &Vec::from_iter(inputs)));
    }
    evaluation.expected
}

impl Evaluation<'_> {
    /// Only a route gives more than one.
    fn apply(&mut self, logic: &Logic, inputs: &[&Collection]) -> Vec<Collection> {
        vec![match logic {
            Logic::Source(source) => match &source.origin {
                Origin::Stream(name) => self.stream(source, &self.input.streams[name]),
                Origin::Table(name) => self.table(source, &self.input.tables[name]),
            },
            Logic::Filter(condition) => self.flat_map(inputs[0], |record| {
                Ok(Vec::from_iter(holds(condition, record)?.then(|| record.clone())))
            }),
            Logic::Map(to) => self.flat_map(inputs[0], |record| Ok(vec![evaluate(to, record)?])),
            Logic::FlatMap(to) => self.flat_map(inputs[0], |record| match evaluate(to, record)? {
                Json::Array(items) => Ok(items),
                _ => Err("it is no list".into()),
            }),
            Logic::Route(routes) => {
                let mut outputs =
                    vec![Collection { items: Vec::new(), ..*inputs[0] }; routes.len()];
                for item in &inputs[0].items {
                    let answers = routes.iter().map(|(_, condition)| holds(condition, &item.value));
                    match answers.enumerate().find(|(_, answer)| *answer != Ok(false)) {
                        Some((route, Ok(_))) => outputs[route].items.push(item.clone()),
                        Some((_, Err(_))) => self.reject(item),
                        None => {}
                    }
                }
                return outputs;
            }
            Logic::Union => Collection::union(inputs),
            Logic::Aggregate(aggregate) => self.aggregate(aggregate, inputs[0]),
            Logic::Join(join) => self.join(join, [inputs[0], inputs[1]]),
            Logic::Top(top) => self.top(top, inputs[0]),
            Logic::Distinct(key) => self.distinct(key, inputs[0]),
            Logic::Wasm(..) => unimplemented!("no guest is drawn"),
            Logic::Sink(sink) => {
                let slot = match sink {
                    Sink::Stream(..) => &mut self.expected.stream,
                    Sink::Table { .. } => &mut self.expected.table,
                };
                assert!(slot.replace(inputs[0].clone()).is_none(), "two sinks of one kind");
                return Vec::new();
            }
        }]
    }

    fn flat_map(
        &mut self,
        input: &Collection,
        apply: impl Fn(&Json) -> Result<Vec<Json>, Fault>,
    ) -> Collection {
        let mut items = Vec::new();
        for item in &input.items {
            match apply(&item.value) {
                Ok(values) => items.extend(values.into_iter().map(|value| item.with_value(value))),
                Err(_) => self.reject(item),
            }
        }
        Collection { items, ..*input }
    }

    /// The windows that a record is counted in, which are none if it is late.
    fn admit(&mut self, item: &Item, windows: Option<Windows>) -> Vec<Option<Bounds>> {
        let holding = Windows::holding(windows, item.time);
        let may_be_late = holding.iter().flatten().any(|&(_, end)| end <= item.late_until);
        if may_be_late && self.was_reported_late(item) { Vec::new() } else { holding }
    }

    /// For an operator that goes by each record's own time.
    fn is_late(&mut self, item: &Item) -> bool {
        item.time < item.late_until && self.was_reported_late(item)
    }

    fn was_reported_late(&mut self, item: &Item) -> bool {
        let late = error(self.operator, &item.value, true);
        let index = self.reported_late.iter().position(|reported| *reported == late);
        index
            .map(|index| {
                self.expected.errors.push(item.with_value(self.reported_late.swap_remove(index)))
            })
            .is_some()
    }

    /// A delete is never an error.
    fn reject(&mut self, item: &Item) {
        if !item.is_tombstone {
            self.expected.errors.push(item.with_value(error(self.operator, &item.value, false)));
        }
    }

    fn reject_text(&mut self, text: &str, position: u64) {
        self.reject(&Item::new(text.into(), 0, position, FOR_EVER));
    }

    fn has_several_streams(&self) -> bool {
        let is_stream =
            |logic| matches!(logic, &Logic::Source(Source { origin: Origin::Stream(_), .. }));
        self.plan.operators.iter().filter(|operator| is_stream(&operator.logic)).count() > 1
    }
}
