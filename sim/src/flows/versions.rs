//! Random graphs whose operators tag each record with their version, and the checker of those tags.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Written;
use super::files::{Recovery, Writer};

pub(super) const NAME: &str = "versions";
const OPERATORS: [&str; 7] = ["o1", "o2", "o3", "o4", "o5", "o6", "o7"];
/// What stands before the version in an operator's line.
const TAG: &str = "\"version\": ";

fn tagged(operator: &str) -> String {
    let met = "(has(record.met) ? record.met : [])";
    format!(r#"{{"id": record.id, "met": {met} + [{{"by": "{operator}", {TAG}1}}]}}"#)
}

pub(super) fn retag(line: &str, version: u32) -> String {
    line.split_once(TAG).map_or(line.into(), |(before, after)| {
        format!(
            "{before}{TAG}{version}{}",
            after.trim_start_matches(|it: char| it.is_ascii_digit())
        )
    })
}

/// Adds operators to a file that has the source `a`. The last one takes all that no other does.
pub(super) fn draw(file: &mut Writer<'_>) {
    file.spread().source("b");
    let (mut outputs, mut taken) = (vec!["a".to_owned(), "b".to_owned()], BTreeSet::new());
    for name in &OPERATORS[..3 + file.random.below(5)] {
        // Mostly a late one, so that paths are long.
        let first = file.random.below(outputs.len()).max(file.random.below(outputs.len()));
        let (input, tagged, mut own) =
            (outputs[first].clone(), tagged(name), vec![(*name).to_owned()]);
        match file.random.below(7) {
            0 => {
                let second = (first + 1 + file.random.below(outputs.len() - 1)) % outputs.len();
                taken.insert(second);
                file.add(name, "union", &format!("inputs = ['{input}', '{}']", outputs[second]))
            }
            1 => {
                own = vec![format!("{name}.x"), format!("{name}.y")];
                let routes = "routes = { x = 'record.id % 2 == 0', y = true }";
                file.add(name, "route", &format!("input = '{input}'\n{routes}"))
            }
            2 | 3 => {
                let to = format!("[0, 1].filter(i, i < record.id % 4).map(i, {tagged})");
                file.add(name, "flat-map", &format!("input = '{input}'\nto = '{to}'"))
            }
            _ => file.add(name, "map", &format!("input = '{input}'\nto = '{tagged}'")),
        }
        .spread();
        taken.insert(first);
        outputs.extend(own);
    }
    let left =
        Vec::from_iter((0..outputs.len()).filter(|at| !taken.contains(at)).map(|at| &outputs[at]));
    match left[..] {
        [only] => file.add("all", "filter", &format!("input = '{only}'\nwhere = true")),
        _ => file.add("all", "union", &format!("inputs = {left:?}")),
    };
}

/// Takes the versions out of the output, and returns them by the id of the source's record.
fn untag(written: &Written) -> (Written, BTreeMap<u64, Vec<(String, u64)>>) {
    let (mut written, mut met) = (written.clone(), BTreeMap::<_, Vec<_>>::new());
    for text in &mut written.output {
        let mut record: Value = serde_json::from_str(text).expect("an output is JSON");
        let own = met.entry(record["id"].as_u64().expect("it has an id")).or_default();
        for tag in record.get_mut("met").and_then(Value::as_array_mut).into_iter().flatten() {
            let version = tag["version"].take().as_u64().expect("it has a version");
            own.push((tag["by"].as_str().expect("it has a name").to_owned(), version));
        }
        *text = record.to_string();
    }
    (written, met)
}

/// Of the operators that an update has changed, all that descends from one record has met only old
/// logic, or only new.
pub(super) fn check(own: &Written, reference: &Written, recovery: Recovery) -> Result<(), String> {
    let (own, met) = untag(own);
    for ((id, met), (version, changed)) in
        met.iter().flat_map(|its| own.updates.iter().map(move |update| (its, update)))
    {
        let ages = met
            .iter()
            .filter(|its| changed.contains(&its.0))
            .map(|its| its.1 < u64::from(*version));
        if BTreeSet::from_iter(ages).len() > 1 {
            return Err(format!(
                "version {version} changes {changed:?}, and record {id} has met {met:?}"
            ));
        }
    }
    own.check(&untag(reference).0, recovery)
}
