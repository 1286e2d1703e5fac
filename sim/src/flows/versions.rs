//! Random graphs whose operators tag each record with their version, and the checker of those tags.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::files::{TAG, Writer};

const OPERATORS: [&str; 7] = ["o1", "o2", "o3", "o4", "o5", "o6", "o7"];

fn tagged(operator: &str) -> String {
    let met = "(has(record.met) ? record.met : [])";
    format!(r#"{{"id": record.id, "met": {met} + [{{"by": "{operator}", {TAG}1}}]}}"#)
}

/// The last operator takes all that no other does.
pub(super) fn draw(file: &mut Writer<'_>) {
    file.source("a").spread().source("b");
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
    }
    .stream_sink();
}

/// Of the operators that an update has changed, all that descends from one record has met only old
/// logic, or only new. It then sets every tag to the first version, which the reference evaluates.
pub(super) fn check(output: &mut [Value], updates: &[(u32, Vec<String>)]) -> Result<(), String> {
    let mut met = BTreeMap::<_, Vec<_>>::new();
    for record in output {
        let id = record["id"].to_string();
        for tag in record.get_mut("met").and_then(Value::as_array_mut).into_iter().flatten() {
            let version = std::mem::replace(&mut tag["version"], 1.into());
            let operator = tag["by"].as_str().expect("it has a name").to_owned();
            let version = version.as_u64().expect("it has a version");
            met.entry(id.clone()).or_default().push((operator, version));
        }
    }
    for (id, met) in &met {
        for (version, changed) in updates {
            let tags = met.iter().filter(|(operator, _)| changed.contains(operator));
            if BTreeSet::from_iter(tags.map(|&(_, tag)| tag < u64::from(*version))).len() > 1 {
                return Err(format!(
                    "version {version} changes {changed:?}, and record {id} has met {met:?}"
                ));
            }
        }
    }
    Ok(())
}
