//! Flow files: what they are turned into, and what is said of their mistakes.

use tailrace_flow_plan::{Mistake, Plan, Surroundings};

const FILE: &str = r#"name = "errors-per-hour"
standby = "passive"

[operators.requests]
kind = "source"
stream = "requests"
time = "record.time"
lateness = "1m"

[operators.failed]
kind = "filter"
input = "requests"
where = "record.status >= 400"

[operators.slim]
kind = "map"
input = "failed"
to = "{'status': record.status, 'bytes': record.bytes}"
chain = false

[operators.hourly]
kind = "aggregate"
input = "slim"
key = "record.status"
window = "1h"
parallelism = 2
values = { hits = "count()", sent = "sum(record.bytes)" }

[operators.out]
kind = "sink"
input = "hourly"
stream = "errors"
"#;

struct Tables;

impl Surroundings for Tables {
    fn module(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("none".into())
    }

    fn tablets(&mut self, _: &str) -> Result<usize, String> {
        Ok(3)
    }

    fn key_field(&mut self, _: &str) -> Option<String> {
        Some("key".into())
    }
}

fn changed(old: &str, new: &str) -> Result<Plan, Mistake> {
    assert!(FILE.contains(old), "{old}");
    Plan::parse(&FILE.replace(old, new), &[], &mut Tables)
}

fn stages(plan: &Plan) -> String {
    let names = |stage: &tailrace_flow_plan::Stage| {
        let names = Vec::from_iter(stage.operators.iter().map(|&at| &*plan.operators[at].name));
        format!("{}×{}", names.join("+"), stage.tasks.len())
    };
    Vec::from_iter(plan.stages.iter().map(names)).join(" ")
}

#[test]
fn neighbours_share_a_task_unless_something_parts_them() {
    let usual = "requests+failed×1 slim×1 hourly+out×2";
    for (old, new, expected) in [
        ("", "", usual),
        ("chain = false", "", "requests+failed+slim×1 hourly+out×2"),
        ("chain = false\n", "parallelism = 2\n", "requests+failed×1 slim×2 hourly+out×2"),
        ("parallelism = 2", "standby = 'active'", "requests+failed×1 slim×1 hourly×1 out×1"),
        ("stream = \"errors\"", "table = 't'", "requests+failed×1 slim×1 hourly×2 out×2"),
        ("stream = \"requests\"", "table = 't'", "requests+failed×3 slim×3 hourly+out×2"),
        // As people type and save it.
        ("\n", "\r\n", usual),
        ("name =", "\u{feff}# A title\n\nName =", usual),
        ("kind = \"aggregate\"", "Kind = \" Aggregate\"", usual),
        ("\"1h\"", "\"60 Minutes\"", usual),
        ("count()", "COUNT(*)", usual),
        ("input = \"slim\"", "input = [\"slim\"]", usual),
    ] {
        assert_eq!(stages(&changed(old, new).unwrap()), expected, "{new}");
    }
    let whole = FILE.replace("chain = false", "").replace("parallelism = 2", "");
    assert_eq!(
        stages(&Plan::parse(&whole, &[], &mut Tables).unwrap()),
        "requests+failed+slim+hourly+out×1"
    );
}

#[test]
fn a_mistake_has_its_line_its_operator_and_its_cause() {
    for (old, new, expected) in [
        ("\"1m\"", "1m", "line 8: it is not TOML"),
        ("\"errors-per-hour\"", "'_mine'", "line 1: `name`: it must be 1 to 248 bytes"),
        ("\"passive\"", "'hot'", "line 2: `standby`: it must be one of \"amnesia\""),
        ("standby", "stand_in", "line 2: `stand_in`: there is no such setting"),
        ("\"filter\"", "'where'", "line 11, operator \"failed\": `kind`: it must be one of"),
        ("where", "if", "line 10, operator \"failed\": `where` is missing"),
        (
            "record.status >= 400",
            "record.status >= ",
            "line 13, operator \"failed\": `where`: it is not CEL",
        ),
        ("\"1m\"", "60", "line 8, operator \"requests\": `lateness`: it must be a duration"),
        (
            "\"1m\"",
            "'1M'",
            "line 8, operator \"requests\": `lateness`: M may mean minutes or months",
        ),
        (
            "input = \"failed\"",
            "input = 'faild'",
            "line 17, operator \"slim\": the input \"faild\" is no operator's",
        ),
        (
            "input = \"failed\"",
            "input = 'out'",
            "line 17, operator \"slim\": the input \"out\" is a sink",
        ),
        (
            "input = \"failed\"",
            "input = 'hourly'",
            "line 15, operator \"slim\": its input comes from a cycle",
        ),
        (
            "input = \"hourly\"",
            "input = 'slim'",
            "line 21, operator \"hourly\": its output goes nowhere",
        ),
        (
            "count()",
            "median(record.bytes)",
            "line 27, operator \"hourly\": `hits`: it must be count()",
        ),
        ("hits =", "key =", "line 27, operator \"hourly\": `key`: the output has a field"),
        (
            "window = \"1h\"",
            "slide = '1h'",
            "line 25, operator \"hourly\": `slide`: it needs a `window`",
        ),
        (
            "window = \"1h\"",
            "standby = 'upstream'",
            "line 21, operator \"hourly\": its state never expires",
        ),
        ("key = \"record.status\"", "", "line 21, operator \"hourly\": it needs a `key`"),
        (
            "parallelism = 2",
            "parallelism = 0",
            "line 26, operator \"hourly\": `parallelism`: it must be a number from 1 to 64",
        ),
        (
            "lateness = \"1m\"",
            "when_idle = 'advance'",
            "line 8, operator \"requests\": `when_idle`: it needs `idle`",
        ),
        (
            "lateness = \"1m\"",
            "as = 'changes'",
            "line 8, operator \"requests\": `as`: only a table's",
        ),
        (
            "time = \"record.time\"",
            "time_unit = 's'",
            "line 7, operator \"requests\": `time_unit`: it needs `time`",
        ),
        ("parallelism = 2", "timezone = 'Mars'", "line 26, operator \"hourly\": `timezone`:"),
        (
            "stream = \"errors\"",
            "stream = 'requests'",
            "line 4, operator \"requests\": it reads what this flow writes",
        ),
    ] {
        let mistake = changed(old, new).err().expect(new).to_string();
        assert!(mistake.starts_with(expected), "{mistake}");
    }
}

#[test]
fn a_name_stays_text_in_a_graph() {
    let graph = changed("[operators.out]", "[operators.'\"]; <b>']").unwrap().mermaid(None);
    assert!(graph.contains("o4[\"#34;#93;#59; #60;b#62;<br>sink, stream errors\"]"), "{graph}");
    assert!(graph.contains("o2 -->|\"by record.status\"| o3"), "{graph}");
}
