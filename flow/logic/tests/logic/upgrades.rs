//! What an earlier version accepted, and so may have stored, still compiles.

use proptest::prelude::*;
use regex::RegexBuilder;
use tailrace_flow_logic::{Expression, Window};

use crate::{check, check_faults, evaluate_on};

#[test]
fn classes_can_be_nested_and_combined() {
    check(
        r#""abe1é_&-~[""#,
        &[
            ("record.findAll('[a[e1]]')", r#"["a","e","1"]"#),
            ("record.findAll('[a-z&&[^aeiou]]')", r#"["b"]"#),
            (r"record.findAll(r'[\w--\d]')", r#"["a","b","e","_"]"#),
            (r"record.findAll(r'[\pL~~[\w]]')", r#"["1","é","_"]"#),
            ("record.findAll('(?x)[a& &b]')", r#"["a","b","&"]"#),
        ],
    );
}

#[test]
fn the_ends_of_words_are_ascii() {
    check(
        r#""ab éc""#,
        &[
            (r"record.replaceAll(r'\b{start}', '|')", r#""|ab é|c""#),
            (r"record.replaceAll(r'\b{end}', '|')", r#""ab| éc|""#),
            (r"record.replaceAll(r'\b{start-half}', '|')", r#""|ab |é|c""#),
            (r"record.replaceAll(r'\b{end-half}', '|')", r#""ab| |éc|""#),
        ],
    );
}

#[test]
fn a_pattern_at_the_limit_of_nesting_compiles() {
    let nested = |depth, inner| {
        format!("record.matches(r'{}{inner}{}')", "(".repeat(depth), ")".repeat(depth))
    };
    // Unoptimized, the `regex` crate needs more stack for these than a test's thread has.
    let thread = std::thread::Builder::new().stack_size(16 << 20).spawn(move || {
        for (depth, inner) in [(250, r"\w"), (250, r"\b"), (249, r"[\w]")] {
            check(r#""a""#, &[(&nested(depth, inner), "true")]);
        }
        check_faults(r#""a""#, &[(&nested(251, "a"), "nested")]);
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn a_pattern_that_is_small_only_with_unicode_classes_keeps_them() {
    check(r#""é""#, &[(r"record.matches(r'^[\w\PL]{1,1000}$')", "true")]);
}

#[test]
fn a_bad_key_is_an_error_only_where_it_is_evaluated() {
    for (map, cause) in [
        ("{null: 1}", "must be text"),
        ("{1.5: 1}[1.5]", "must be text"),
        ("null in {null: 1}", "must be text"),
        ("{1: 1, 1u: 2}[1]", "twice"),
        ("{true: 1, true: 2}[true]", "twice"),
    ] {
        let source = format!("record ? 0 : {map}");
        check("true", &[(&source, "0")]);
        check_faults("false", &[(&source, cause)]);
        assert!(Expression::compile_call(&format!("sum({source})"), "record").is_ok(), "{map}");
    }
}

#[test]
fn a_loop_variable_may_have_a_name_with_another_meaning() {
    for name in ["meta", "record", "strings", "int", "string", "type", "dyn", "google"] {
        let source = format!("record.map({name}, {name}.size() == 1 ? {name} : '')");
        check(r#"["a", "bc"]"#, &[(&source, r#"["a",""]"#)]);
        assert!(!Expression::compile(&source, "record").unwrap().reads_meta(), "{name}");
    }
}

#[test]
fn a_bad_constant_is_an_error_only_where_it_is_evaluated() {
    for bad in ["duration('soon')", "timestamp('soon')", "int('x')", "1 / 0", "getHours('x')"] {
        let source = format!("record ? 0 : {bad}");
        check("true", &[(&source, "0")]);
        assert!(evaluate_on("false", &source).is_err(), "{bad}");
    }
}

#[test]
fn a_window_of_fixed_units_starts_at_each_multiple_of_its_slide() {
    let (second, hour, day) = (1000, 3_600_000, 86_400_000);
    let lengths: [(&str, i64); 8] = [
        ("1000000ns,1000000 nanos,1000000nsec,1000us,1000µs,1000usec,1ms,1millis,1MSEC", 1),
        ("90s,90sec,90 secs,90second,90seconds,1.5m,1min 30s,1M30S,1.5mins,9 0s", 90 * second),
        ("60minute,60 minutes,1h,1H,1hr,1hrs,1hour, 1 hours ", hour),
        ("36h,1.5d,1day 12h,1 Days12h", 36 * hour),
        ("7d,604800s", 7 * day),
        ("604800s 5ms", 7 * day + 5),
        ("316223999s 999ms", 3660 * day - 1),
        ("3660d,316224000s", 3660 * day),
    ];
    for (spellings, ms) in lengths {
        for spelling in spellings.split(',') {
            let tumbling = Window::new(spelling, None, None).expect(spelling);
            assert_eq!(Vec::from_iter(tumbling.ends(-1)), [0], "{spelling}");
            assert_eq!(Vec::from_iter(tumbling.ends(0)), [ms], "{spelling}");
            assert_eq!(Window::new(spelling, Some(spelling), None), Ok(tumbling));
        }
    }
    let sliding = Window::new("1209600s 5ms", Some("604800s"), None).unwrap();
    assert_eq!(Vec::from_iter(sliding.ends(0)), [14 * day + 5, 7 * day + 5, 5]);
    assert_eq!(Window::new("1s", Some("1ms"), None).unwrap().ends(0).count(), 1000);
}

proptest! {
    #[test]
    fn a_pattern_finds_in_ascii_what_the_regex_crate_finds(
        pattern in r"(\(\?[xi]\)|\(\?-u\))?([ab1 *?|^-]|\\[dwsDWSbB]|\\b\{(start|end)(-half)?\}|\[\^?([ab1 &^-]|\\[dwsDWS]|&&|--|~~|\[\^?(a|\\d)\]){1,4}\]){1,4}",
        text in "[abAB1 &^~_-]{0,8}",
    ) {
        if let Ok(regex) = RegexBuilder::new(&pattern).size_limit(2 << 20).build() {
            let expected = Vec::from_iter(regex.find_iter(&text).map(|found| found.as_str()));
            let found = evaluate_on(&format!("{text:?}"), &format!("record.findAll(r'{pattern}')"));
            prop_assert_eq!(found, Ok(serde_json::to_string(&expected).unwrap()));
        }
    }
}
