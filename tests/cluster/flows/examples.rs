//! The files in `examples/`.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

fn start(fleet: &Fleet, name: &str) {
    let started = fleet.command("flow start").arg(format!("{DIR}/{name}.toml")).output().unwrap();
    assert!(started.status.success(), "{started:?}");
}

#[test]
fn word_count() {
    let fleet = in_memory();
    fleet.done("table create word-counts --key key").unwrap();
    start(&fleet, "word-count");
    fleet
        .append("lines", ["The log, the whole log,", "and it's NAÏVE: 42 logs. It’s नमस्ते"])
        .unwrap();
    fleet.drain("word-count").unwrap();
    for (word, count) in
        [("the", 2), ("log", 2), ("it's", 1), ("naïve", 1), ("it’s", 1), ("नमस्ते", 1)]
    {
        let row = fleet.done(&format!("table get word-counts {word}")).unwrap();
        assert_eq!(row.trim(), format!(r#"{{"key":"{word}","count":{count}}}"#));
    }
    assert_eq!(fleet.done("table scan word-counts").unwrap().lines().count(), 9);
}

#[test]
fn log_aggregation_equals_a_plain_loop() {
    let (fleet, mut expected) = (in_memory(), BTreeMap::<_, (u64, Option<u64>)>::new());
    let requests = Vec::from_iter((0..5000u64).map(|turn| {
        let (second, status) =
            (turn * 7 + turn * 31 % 60, [200, 304, 404, 500][turn as usize % 7 % 4]);
        let (hour, bytes) =
            (format!("2015-05-17T{:02}", second / 3600), (status != 304).then_some(turn));
        let (hits, sent) = expected.entry((format!("{hour}:00:00Z"), status)).or_default();
        (*hits, *sent) = (*hits + 1, bytes.map(|bytes| bytes + sent.unwrap_or(0)));
        let time = format!("{hour}:{:02}:{:02}Z", second / 60 % 60, second % 60);
        json!({"time": time, "status": status, "bytes": bytes}).to_string()
    }));
    fleet.append("requests", &requests).unwrap();
    start(&fleet, "log-aggregation");
    fleet.drain("log-aggregation").unwrap();
    let mut groups = Vec::from_iter(json(&fleet, "traffic").iter().map(|row| {
        let group =
            (row["window_start"].as_str().unwrap().to_owned(), row["key"].as_u64().unwrap());
        (group, (row["hits"].as_u64().unwrap(), row["sent"].as_u64()))
    }));
    groups.sort();
    assert_eq!(groups, Vec::from_iter(expected));
    let broken = requests.into_iter().filter(|text| text.contains(r#""status":500"#));
    assert_eq!(fleet.read("alerts").unwrap(), Vec::from_iter(broken));
    assert_eq!(fleet.read("log-aggregation.errors").unwrap(), [""; 0]);
}

#[test]
fn fraud_check() {
    let fleet = in_memory();
    fleet.done("table create suspects --key payment").unwrap();
    fleet.done("index create suspects by-user --field user --type string").unwrap();
    let at = |minute| format!("2026-03-01T09:{minute:02}:00Z");
    let logins =
        ["u1", "u2"].map(|user| json!({"user": user, "country": "NZ", "time": at(1)}).to_string());
    let payments =
        [("u1", "PT", 950, 4), ("u1", "PT", 20, 5), ("u2", "NZ", 800, 6), ("u2", "PT", 800, 11)];
    let payments = (1..).zip(payments).map(|(id, (user, country, amount, minute))| {
        json!({"id": id, "user": user, "country": country, "amount": amount, "time": at(minute)}).to_string()
    });
    fleet.append("payments", payments).and_then(|()| fleet.append("logins", logins)).unwrap();
    start(&fleet, "fraud-check");
    fleet.drain("fraud-check").unwrap();
    let expected = r#"{"payment":1,"user":"u1","amount":950,"countries":["NZ","PT"]}"#;
    assert_eq!(fleet.done("table lookup suspects by-user").unwrap().trim(), expected);
}

#[test]
fn the_guest_keeps_its_state_in_the_host() {
    let operator = format!(
        "last = {{ kind = 'wasm', input = 'in', module = '{DIR}/changed.wat', key = 'record[0]', parallelism = 2 }}"
    );
    let input = ["[1,5]", "[2,5]", "[1,5]", "[1,6]", "[2,5]", "[1,5]"];
    assert_eq!(
        outputs(&in_memory(), "a", "", &operator, &input),
        ["[1,5]", "[1,5]", "[1,6]", "[2,5]"]
    );
}
