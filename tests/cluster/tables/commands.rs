//! `tailrace table` and `tailrace index`.

use serde_json::{Value, json};
use tailrace_harness::Cluster;

use crate::support::*;

const TOWNS: &str = "zip,town,east,people\n\
    00501,Holtsville,-72.6,0\n\
    05401,Burlington,-73.2,28185\n\
    96701,ʻAiea,-157.9,\n\
    05156,Springfield,-72.5,9373\n\
    62701,Springfield,-89.6,1155\n\
    96913,Barrigada,144.8,900\n";

fn done(cluster: &Cluster, line: &str) -> String {
    text(&run(cluster, line, b""))
}

fn zips(cluster: &Cluster, line: &str) -> String {
    let rows = json_lines(&run(cluster, line, b""));
    Vec::from_iter(rows.iter().map(|row| row["zip"].as_str().unwrap())).join(" ")
}

#[test]
fn lookups_give_rows_in_order_for_both_placements_with_indexes_from_before_and_after_a_load() {
    let cluster = in_memory();
    for (table, flags, is_early) in [
        ("a", "--placement global", true),
        ("b", "--placement local", true),
        ("c", "--recovery backup", false),
        ("d", "--placement local", false),
    ] {
        let index = || {
            for (field, kind) in [("town", "string"), ("east", "float"), ("people", "integer")] {
                let line = format!("{table} {field} --field {field} --type {kind} {flags}");
                done(&cluster, &format!("index create {line}"));
            }
        };
        done(&cluster, &format!("table create {table} --key zip --tablets 3"));
        is_early.then(index);
        run(&cluster, &format!("table load {table} -"), TOWNS.as_bytes());
        (!is_early).then(index);
        for (query, expected) in [
            ("town --eq Springfield", "05156 62701"),
            ("town --from C", "00501 05156 62701 96701"),
            ("town --eq Spring", ""),
            ("east --from -89.6 --to -72.6", "62701 05401 00501"),
            ("east --above -89.6 --below -72.6", "05401"),
            ("east --to 200 --count 2", "96701 62701"),
            ("people", "00501 96913 62701 05156 05401"),
            ("people --from 2 --to 1", ""),
        ] {
            let line = format!("table lookup {table} {query}");
            assert_eq!(zips(&cluster, &line), expected, "{line}");
        }
    }
    let row = json!({"zip": "00501", "town": "Holtsville", "east": "-72.6", "people": "0"});
    assert_eq!(json_lines(&run(&cluster, "table get a 00501", b"")), [row]);
    assert_eq!(zips(&cluster, "table scan d").len(), 6 * 6 - 1);
}

#[test]
fn rows_are_put_deleted_and_followed_and_indexes_are_split_moved_and_dropped() {
    let cluster = in_memory();
    let listed = |line| -> Value { json_lines(&run(&cluster, line, b"")).into() };
    done(&cluster, "table create t --key zip");
    done(&cluster, "index create t n --field a.n --type integer");
    let first = done(&cluster, r#"table put t {"zip":"-1","a":{"n":-5}} --if-version 0"#);
    let (_follower, mut changes) = spawn(&cluster, "table changes t --snapshot");
    assert!(next_line(&mut changes).contains(r#""row":{"zip":"-1","a":{"n":-5}}"#));

    let line = format!(r#"table put t {{"zip":"-1","a":{{"n":"10"}}}} --if-version {first}"#);
    let second: u64 = done(&cluster, &line).trim().parse().unwrap();
    assert_fails(&attempt(&cluster, &line, b""), 1, &format!("the row's version is {second}"));
    assert_eq!(listed("table get t -1 --json")[0]["version"], second);
    assert!(next_line(&mut changes).contains(&format!(r#""version":{second},"#)));
    done(&cluster, r#"table put t {"zip":"2","a":{"n":2}}"#);
    next_line(&mut changes);

    done(&cluster, "index split t n --at 10");
    for node in [1, 2] {
        done(&cluster, &format!("index move t n --at 11 --to {node}"));
        let upper = &listed("index list --json")[0]["indexlets"][1];
        assert_eq!(
            json!([upper["node"], upper["start"], upper["entries"]]),
            json!([node, "10", 1])
        );
    }
    assert_eq!(zips(&cluster, "table lookup t n"), "2 -1");
    done(&cluster, "table delete t -1");
    assert!(next_line(&mut changes).ends_with(r#""row":null}"#));
    assert_eq!(zips(&cluster, "table lookup t n"), "2");

    let table = &listed("table list --json")[0];
    assert_eq!(json!([table["rows"], table["tablets"], table["indexes"]]), json!([1, 6, ["n"]]));
    done(&cluster, "index drop t n");
    assert_eq!(listed("index list t --json"), json!([]));
    done(&cluster, "table drop t");
    done(&cluster, "table create t --key other");
    assert_eq!([done(&cluster, "table scan t"), done(&cluster, "stream list --json")], ["", ""]);
}

#[test]
fn bad_calls_and_bad_rows_are_refused_with_their_cause_and_good_rows_stay() {
    let cluster = in_memory();
    done(&cluster, "table create t --key zip --tablets 2");
    done(&cluster, "index create t people --field people --type integer");
    done(&cluster, "index create t near --field town --type string --placement local");
    for (input, expected) in [
        ("zip,people\n1,5\n2,many\n3,7\n", r#"line 3: "people" is "many", and the index"#),
        (
            "zip;town\n\n4;Ely\n;Ayr\n",
            r#"line 4: the row has no key: "zip" is empty. Loaded: 1 row"#,
        ),
        ("{\"zip\": 5}\n{\"zip\": 6\n", "line 2"),
        ("code,town\n7,Ely\n", "\"zip\""),
    ] {
        assert_fails(&attempt(&cluster, "table load t -", input.as_bytes()), 1, expected);
    }
    let mut kept = Vec::from_iter(done(&cluster, "table scan t").lines().map(String::from));
    kept.sort();
    assert_eq!(
        kept,
        [r#"{"zip": 5}"#, r#"{"zip":"1","people":"5"}"#, r#"{"zip":"4","town":"Ely"}"#]
    );

    for (line, status, expected) in [
        ("table get t 9", 1, "has no row with the key \"9\""),
        ("table delete t 9", 1, "has no row with the key \"9\""),
        ("table get u 9", 1, "there is no table named \"u\""),
        ("table create t --key other", 1, "with other settings"),
        ("table create u --key k --tablets 0", 2, "--tablets"),
        ("table load t /no/such/file", 1, "cannot read /no/such/file"),
        ("table put t [1]", 2, "not a JSON object"),
        (r#"table put t {"people":1}"#, 1, "lacks the field \"zip\""),
        (r#"table put t {"zip":1,"people":1.5}"#, 1, "needs a whole number"),
        ("table lookup t none --eq 1", 1, "has no index named \"none\""),
        ("table lookup t people --eq x", 1, "needs a whole number"),
        ("table lookup t people --eq 1 --to 2", 2, "cannot be used with"),
        ("index create t bad --field town --type float", 1, "in the row \"4\""),
        ("index create t bad --field town --type float --placement local", 1, "in the row \"4\""),
        ("index split t near --at m", 1, "a local index has no indexlets"),
        ("index move t people --to 9", 1, "no node 9"),
        ("append _tablet-1-0", 1, "belong to the system"),
    ] {
        assert_fails(&attempt(&cluster, line, b""), status, expected);
    }
    assert_eq!(done(&cluster, "index list --json").lines().count(), 2);
}
