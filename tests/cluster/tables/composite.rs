//! Indexes on several fields, lookups in reverse, and pages.

use crate::support::*;

#[test]
fn each_range_comes_whole_in_both_directions_and_in_pages() {
    let cluster = in_memory();
    let rows = Vec::from_iter((0..3000).map(|id: i64| {
        (
            ["an", "ann", "bob"][id as usize % 3],
            (id % 11 != 0).then_some(id * 7 % 500 - 250),
            format!("{id:04}"),
        )
    }));
    let lines = rows.iter().map(|(who, day, id)| {
        format!("{id},{who},{}\n", day.map_or(String::new(), |day| day.to_string()))
    });
    run(&cluster, "table create t --key id", b"");
    run(
        &cluster,
        "table load t -",
        ("id,who,day\n".to_owned() + &String::from_iter(lines)).as_bytes(),
    );
    for (index, flags) in [("global", "--split-bytes 40KiB"), ("local", "--placement local")] {
        run(
            &cluster,
            &format!(
                "index create t {index} --field who --type string --field day --type integer {flags}"
            ),
            b"",
        );
        type Fits = fn(&str, Option<i64>) -> bool;
        let ranges: [(_, Fits); _] = [
            ("", |_, _| true),
            ("--eq an", |who, _| who == "an"),
            ("--above an", |who, _| who > "an"),
            ("--eq ann --eq -243", |who, day| (who, day) == ("ann", Some(-243))),
            ("--eq ann --above -3", |who, day| who == "ann" && day > Some(-3)),
            ("--eq bob --below 7", |who, day| who == "bob" && day.is_some_and(|day| day < 7)),
        ];
        for (range, fits) in ranges {
            let mut expected = Vec::from_iter(rows.iter().filter(|(who, day, _)| fits(who, *day)));
            expected.sort_by_key(|(who, day, id)| (who, day.is_none(), day, id));
            for order in ["", "--reverse"] {
                let (mut found, mut after) = (Vec::new(), Some(String::new()));
                while let Some(flag) = after {
                    let page = attempt(
                        &cluster,
                        &format!("table lookup t {index} {range} {order} --count 1100 {flag}"),
                        b"",
                    );
                    found.extend(
                        json_lines(&page.stdout)
                            .iter()
                            .map(|row| row["id"].as_str().unwrap().to_owned()),
                    );
                    after = text(&page.stderr).split_once("add ").map(|(_, flag)| flag.into());
                }
                assert!(
                    found.iter().eq(expected.iter().map(|(.., id)| id)) && !found.is_empty(),
                    "{index} {range} {order}"
                );
                expected.reverse();
            }
        }
    }
    for (line, status, cause) in [
        ("index create t i --field who,day --type string", 2, "repeat the flags"),
        ("index create t i --field who --field day --type string", 2, "a --type of its own"),
        ("table lookup t local --eq ann --eq x", 1, "for \"day\""),
        ("table lookup t local --eq ann --eq 1 --eq 2", 1, "more fields"),
        ("table lookup t local --after tAAAAAAAA", 1, "no token"),
    ] {
        assert_fails(&attempt(&cluster, line, b""), status, cause);
    }
}
