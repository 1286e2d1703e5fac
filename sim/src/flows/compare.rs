//! The checker: what a flow has written, beside what the reference gives for the same input.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::commands::{self, Written};
use super::files::{FlowFile, Recovery};
use super::input::{Change, Input};
use super::reference::{self, Collection, Expected, FOR_EVER, Item, Meaning, identity};
use super::tables::KEY_FIELD;
use super::versions;

/// The fields that only grow with the records of a group, in every flow that is drawn.
const TOTALS: [&str; 4] = ["n", "v", "most", "records"];

/// Returns the first difference between a drained flow and the reference.
pub fn check(file: &FlowFile, input: &Input, written: &Written) -> Result<(), String> {
    Comparison::new(file, input, written).check()
}

pub(crate) struct Comparison<'a> {
    recovery: Recovery,
    written: &'a Written,
    output: Vec<Json>,
    errors: Vec<Json>,
    /// Whether amnesia has reported a gap.
    has_forgotten: bool,
    expected: Expected,
    /// If the flow has read a snapshot of a table, the position from which it has seen every change.
    snapshot: Option<u64>,
}

fn parse(text: &str) -> Json {
    text.parse().expect("a flow writes JSON")
}

/// The results of each key and window, in their order.
fn by_group<'a>(results: impl IntoIterator<Item = &'a Json>) -> BTreeMap<String, Vec<&'a Json>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        let group = format!(
            "key {}, window {}, rank {}",
            identity(&result["key"]),
            result["window_start"],
            result["rank"]
        );
        groups.entry(group).or_default().push(result);
    }
    groups
}

fn list(results: &[&Json]) -> Json {
    results.iter().copied().cloned().collect()
}

fn goes_down(earlier: &Json, later: &Json) -> bool {
    earlier.as_object().into_iter().flatten().any(|(name, value)| {
        TOTALS.contains(&&**name) && later[name].as_i64() < value.as_i64()
            || goes_down(value, &later[name])
    })
}

fn row_key(row: &Json) -> String {
    row[KEY_FIELD].as_str().map_or_else(|| row[KEY_FIELD].to_string(), String::from)
}

/// By the key of the row. Windows' results are written in the order of their times.
fn last_writes(sink: &Collection) -> BTreeMap<String, &Item> {
    let mut writes = Vec::from_iter(sink.records());
    if sink.meaning == Meaning::WindowResults {
        writes.sort_by_key(|item| item.time);
    }
    writes.into_iter().map(|item| (row_key(&item.value), item)).collect()
}

impl<'a> Comparison<'a> {
    pub fn new(file: &FlowFile, input: &Input, written: &'a Written) -> Self {
        let (mut errors, mut has_forgotten) = (Vec::new(), false);
        for error in written.errors.iter().map(|text| parse(text)) {
            let text = |field: &str| error[field].as_str().expect("every error has that");
            if text("reason").starts_with("amnesia") {
                has_forgotten = true;
            } else if !text("reason").starts_with("the log has a gap") {
                let record = error.get("record").unwrap_or(&error["text"]);
                let is_late = text("reason").starts_with("it is late");
                errors.push(reference::error(text("operator"), record, is_late));
            }
        }
        let late = errors.iter().filter(|error| error["is_late"] == true).cloned().collect();
        let expected = reference::run(&commands::parse(&file.text, None).1, input, late);
        let had_rows = input.tables.values().flatten().any(|change| change.position < input.start);
        let snapshot = match written.has_reread {
            true => Some(FOR_EVER - 1),
            false => had_rows.then_some(input.start),
        };
        let output = written.output.iter().map(|text| parse(text)).collect();
        Self { recovery: file.recovery, written, output, errors, has_forgotten, expected, snapshot }
    }

    pub fn check(mut self) -> Result<(), String> {
        if self.has_forgotten && self.recovery != Recovery::Gap {
            return Err("it reports amnesia".into());
        }
        versions::check(&mut self.output, &self.written.updates)?;
        self.check_counts(&self.errors, &self.expected.errors, false)?;
        if let Some(Collection { meaning, items, .. }) = &self.expected.stream {
            match meaning {
                Meaning::Events | Meaning::Rows => self.check_counts(&self.output, items, false),
                Meaning::RowPairs => self.check_counts(&self.output, items, true),
                Meaning::WindowResults | Meaning::Revisions => self.check_totals(items, *meaning),
                Meaning::RowGroups => self.check_sequences(items),
            }?;
        }
        self.expected.table.as_ref().map_or(Ok(()), |sink| self.check_rows(sink))
    }

    /// What had ended before a snapshot may have been trimmed.
    fn is_required(&self, item: &Item) -> bool {
        self.snapshot.is_none_or(|position| item.until > position)
    }

    /// Each record is there as often as the reference has it, as far as the recovery promises that. A
    /// snapshot may repeat rows, and a join of two may pair rows that were never there together.
    fn check_counts(&self, own: &[Json], items: &[Item], are_pairs: bool) -> Result<(), String> {
        #[derive(Default)]
        struct Counts {
            written: usize,
            required: usize,
            possible: usize,
            is_row: bool,
        }
        let mut all = BTreeMap::<_, Counts>::new();
        own.iter().for_each(|record| all.entry(record.to_string()).or_default().written += 1);
        for item in items {
            let counts = all.entry(item.value.to_string()).or_default();
            counts.required += usize::from(self.is_required(item));
            counts.possible += 1;
            counts.is_row = item.is_row;
        }
        for (record, Counts { written, required, possible, is_row }) in all {
            let may_exceed = self.snapshot.is_some() && (is_row || are_pairs)
                || self.recovery == Recovery::Rollback && possible > 0;
            if written < required && !self.has_forgotten || written > possible && !may_exceed {
                return Err(format!("it has {written} of {record}, and the reference {possible}"));
            }
        }
        Ok(())
    }

    /// The last result of each group is its total. Those before it come of drains, and lead up to it.
    fn check_totals(&self, totals: &[Item], meaning: Meaning) -> Result<(), String> {
        let (own, totals) =
            (by_group(&self.output), by_group(totals.iter().map(|item| &item.value)));
        for group in BTreeSet::from_iter(own.keys().chain(totals.keys())) {
            let [results, total] =
                [&own, &totals].map(|all| all.get(group).map_or(&[][..], |results| results));
            let mut distinct = results.to_vec();
            if self.recovery == Recovery::Rollback {
                let mut seen = BTreeSet::new();
                distinct.retain(|result| seen.insert(result.to_string()));
            }
            // A pair is given again for each of its two sides.
            let sides = if meaning == Meaning::Revisions { 2 } else { 1 };
            let repeats_max = sides * self.written.repeating_updates;
            let mistake = match distinct.windows(2) {
                // A session that a drain has given may become part of another.
                _ if total.is_empty()
                    && results.len() > 1
                    && results.last().is_some_and(|last| last["n"] == 0) =>
                {
                    continue;
                }
                _ if results.last() != total.last() => "its last result is not the total",
                _ if self.recovery == Recovery::Rollback && self.written.drains > 1 => continue,
                pairs if pairs.clone().filter(|two| two[0] == two[1]).count() > repeats_max => {
                    "a result is given twice"
                }
                pairs if pairs.clone().any(|two| goes_down(two[0], two[1])) => "a total goes down",
                _ if meaning == Meaning::WindowResults && distinct.len() > self.written.drains => {
                    "it has more results than drains"
                }
                _ => continue,
            };
            let (results, total) = (list(results), list(total));
            return Err(format!("{group}: {mistake}. It has {results}, and the reference {total}"));
        }
        Ok(())
    }

    /// Each group of rows has the reference's results in their order. A snapshot is one change.
    fn check_sequences(&self, items: &[Item]) -> Result<(), String> {
        let required = items.iter().filter(|item| self.is_required(item));
        let (own, wanted) = (by_group(&self.output), by_group(required.map(|item| &item.value)));
        for group in BTreeSet::from_iter(own.keys().chain(wanted.keys())) {
            let [results, wanted] =
                [&own, &wanted].map(|all| all.get(group).map_or(&[][..], |results| results));
            // After a reset only the last is known, and a stream is not told of a group that went meanwhile.
            let is_right = match self.written.has_reread {
                true => results.ends_with(wanted),
                false => results == wanted,
            };
            if !is_right {
                let (results, wanted) = (list(results), list(wanted));
                return Err(format!("{group}: it has {results}, and the reference {wanted}"));
            }
        }
        Ok(())
    }

    /// Each row is the last write of its key, unless that has been withdrawn.
    fn check_rows(&self, sink: &Collection) -> Result<(), String> {
        let last_writes = last_writes(sink);
        for key in last_writes.keys().chain(self.written.rows.keys()) {
            let wanted = last_writes.get(key).filter(|item| item.until == FOR_EVER);
            let wanted = wanted.map_or(&Json::Null, |item| &item.value);
            let own = self.written.rows.get(key).map_or(Json::Null, |row| parse(row));
            if own != *wanted {
                return Err(format!("its row {key} is {own}, and the reference's {wanted}"));
            }
        }
        Ok(())
    }

    /// The total of a window that has to close with no drain, and that the flow has not yet given.
    pub fn missing_window(&self) -> Option<Json> {
        let output = BTreeSet::from_iter(self.output.iter().map(Json::to_string));
        let stream = self.expected.stream.iter().flat_map(|sink| {
            let missing = sink.records().filter(|item| !output.contains(&item.value.to_string()));
            missing.filter(|item| sink.is_closed(item))
        });
        let table = self.expected.table.iter().flat_map(|sink| {
            let row = |key| self.written.rows.get(&key).map(|row| parse(row));
            last_writes(sink).into_iter().filter_map(move |(key, item)| {
                (sink.is_closed(item) && row(key).as_ref() != Some(&item.value)).then_some(item)
            })
        });
        stream.chain(table).next().map(|item| item.value.clone())
    }

    /// The history of a table that the flow writes events to.
    pub fn table_writes(&self) -> Vec<Change> {
        let rows = self.expected.table.iter().flat_map(Collection::records);
        Vec::from_iter((1..).zip(rows).map(|(number, Item { value, .. })| Change {
            position: number,
            key: row_key(value),
            version: number,
            row: Some(value.to_string()),
        }))
    }
}
