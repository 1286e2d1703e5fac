//! The alert rules and the dashboard in packaging/.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");
const RULES: &str = include_str!("../../packaging/alerts.yml");
const RULE_TESTS: &str = include_str!("../../packaging/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../packaging/dashboard.json");
const REFERENCE: &str = include_str!("../../docs/metrics.md");

fn promtool(dir: &Path, line: &str) {
    let output = Command::new("promtool").args(words(line)).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
}

/// The word that follows each `marker`.
fn names_after<'a>(source: &'a str, marker: &str) -> BTreeSet<&'a str> {
    let is_end = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    source.split(marker).skip(1).filter_map(|rest| rest.split(is_end).next()).collect()
}

/// The series that the reference lists, without `tailrace_`. A histogram has three, and none by its own name.
fn listed_series() -> BTreeSet<String> {
    let rows = REFERENCE.lines().skip_while(|line| *line != "## Metrics");
    let mut listed = BTreeSet::new();
    for (names, rest) in rows.filter_map(|line| line.strip_prefix("| `")?.split_once(" | ")) {
        let endings: &[&str] =
            if rest.contains("Histogram:") { &["_bucket", "_sum", "_count"] } else { &[""] };
        for name in names.split(", ").map(|name| name.trim_matches('`')) {
            listed.extend(endings.iter().map(|ending| format!("{name}{ending}")));
        }
    }
    listed
}

fn unlisted_in(source: &str) -> Vec<&str> {
    let listed = listed_series();
    names_after(source, "tailrace_").into_iter().filter(|name| !listed.contains(*name)).collect()
}

#[test]
fn promtool_accepts_the_rules_and_their_tests_pass() {
    promtool(Path::new(PACKAGING), "check rules alerts.yml");
    promtool(Path::new(PACKAGING), "test rules alerts.test.yml");
}

#[test]
fn every_rule_fires_in_a_test_says_what_to_do_and_is_in_the_reference() {
    let alerts = names_after(RULES, "- alert: Tailrace");
    assert!(!alerts.is_empty());
    // Only a sample that a test expects of the firing alerts has this form.
    assert_eq!(alerts, names_after(RULE_TESTS, "{ value: 1, labels: '{alertname=\"Tailrace"));
    for rule in RULES.split("- alert: Tailrace").skip(1) {
        let name = rule.lines().next().unwrap();
        for field in ["severity: ", "summary: ", "action: "] {
            assert!(rule.contains(field), "{name} has no {field}");
        }
        assert!(REFERENCE.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
}

#[test]
fn the_healthy_cluster_of_the_tests_has_every_metric_that_a_rule_reads() {
    let healthy = RULE_TESTS.split("- name: ").find(|case| case.starts_with("a healthy cluster"));
    assert_eq!(names_after(RULES, "tailrace_"), names_after(healthy.unwrap(), "tailrace_"));
}

#[test]
fn the_rules_and_the_dashboard_name_only_metrics_that_the_reference_lists() {
    assert_eq!(unlisted_in(RULES), [""; 0]);
    assert_eq!(unlisted_in(DASHBOARD), [""; 0]);
    let wrong = "tailrace_ack_seconds + tailrace_ack_seconds_sum + tailrace_view_count{job=\"a\"}";
    assert_eq!(unlisted_in(wrong), ["ack_seconds", "view_count"]);
}

#[test]
fn promtool_accepts_every_query_of_the_dashboard_and_each_keeps_to_one_cluster() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let mut rules = Vec::new();
    for target in panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten() {
        let query = target["expr"].as_str().unwrap();
        let selectors = query.matches("tailrace_").count() + query.matches("up{").count()
            - query.matches("_up{").count();
        assert_eq!(query.matches("{job=\"$job\"").count(), selectors, "{query}");
        let (name, query) =
            (format!("query_{}", rules.len()), query.replace("$__rate_interval", "1m"));
        rules.push(json!({ "record": name, "expr": query }));
    }
    assert_eq!(rules.len(), DASHBOARD.matches("\"expr\"").count());
    // JSON is YAML too.
    let file = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    let dir = tempfile::tempdir_in(SCRATCH).unwrap();
    fs::write(dir.path().join("queries.yml"), file.to_string()).unwrap();
    promtool(dir.path(), "check rules queries.yml");
}
