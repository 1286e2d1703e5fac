//! Expressions and guests.

use proptest::prelude::*;
use tailrace_flow_logic::{Expression, Guest, Scope, Value};

const RECORD: &str = r#"{"i": 7, "f": 1.5, "big": 18446744073709551615, "s": " Größe, a b ", "none": null,
    "l": [3, 1, 2], "o": {"z": 1, "a": [true]}, "t": "2015-05-17T10:05:03+02:00", "a-b": 1, "e": "\u00e9\n"}"#;

fn evaluate(source: &str) -> Result<String, String> {
    let (expression, scope, mut json) =
        (Expression::compile(source, "record")?, Scope::default(), Vec::new());
    let record = Value::parse(RECORD.as_bytes(), &scope)?;
    expression.evaluate(record, &scope)?.encode(&mut json, 1 << 20)?;
    Ok(String::from_utf8(json).unwrap())
}

#[test]
fn expressions_give_what_users_expect() {
    for (source, expected) in [
        (
            "[record.i + 1, record.i / 2, record.i % -4, record.i * record.f, 1.5 * 2, -record.i, 7 / 2.0]",
            "[8,3,3,10.5,3.0,-7,3.5]",
        ),
        (
            "[record.i == 7.0, record.i > 6.5, 7 < 7.5, -7 > -7.5, record.i == '7', null == record.none]",
            "[true,true,true,true,false,true]",
        ),
        (
            "[record.big, record.big - 1u, 9007199254740993 > 9007199254740992.0]",
            "[18446744073709551615,18446744073709551614,true]",
        ),
        (
            "{'z': record.o, 'a': record['a-b'], 'q': record.`a-b`}",
            r#"{"z":{"z":1,"a":[true]},"a":1,"q":1}"#,
        ),
        ("record.o + {'z': 2, 'n': 3}", r#"{"a":[true],"z":2,"n":3}"#),
        (
            "[record.o == {'a': [true], 'z': 1.0}, 2 in record.l, 'z' in record.o, record.l[1]]",
            "[true,true,true,1]",
        ),
        ("[has(record.none), has(record.gone), has(record.none.x)]", "[true,false,false]"),
        (
            "[record.gone || true, false && record.gone, record.i > 0 ? 'a' : record.gone]",
            r#"[true,false,"a"]"#,
        ),
        (
            "[record.l.map(x, x * 2), record.l.filter(x, x > 1), record.l.map(x, x > 1, [x]), record.o.map(k, k)]",
            r#"[[6,2,4],[3,2],[[3],[2]],["z","a"]]"#,
        ),
        (
            "[record.l.all(x, x > 0), record.l.exists(x, 1 / (x - 3) < 0), record.l.exists_one(x, x > 1)]",
            "[true,true,false]",
        ),
        ("record.l.map(x, record.l.filter(y, y < x).size())", "[2,0,1]"),
        (
            "[record.s.trim().lower(), record.s.upper(), size(record.s), record.e]",
            r#"["größe, a b"," GRÖSSE, A B ",12,"é\n"]"#,
        ),
        (
            "[record.s.split(), record.s.split(','), 'aß'.split('')]",
            r#"[["Größe,","a","b"],[" Größe"," a b "],["a","ß"]]"#,
        ),
        (
            "[record.s.contains('öß'), record.s.indexOf('e'), record.s.substring(3, 5), ['a', 'b'].join('-') + '!']",
            r#"[true,5,"öß","a-b!"]"#,
        ),
        (
            r"[record.s.matches('^ G'), record.s.find(r', (\w)'), record.s.find('x'), 'a1b22'.findAll(r'\d+')]",
            r#"[true,"a",null,["1","22"]]"#,
        ),
        (
            r"['a1b22'.replaceAll(r'(\d+)', '<$1>'), 'aXa'.replace('a', 'bb')]",
            r#"["a<1>b<22>","bbXbb"]"#,
        ),
        (
            "[int(' 12 '), int(-2.9), double('1e3'), string(record.l), round(2.5), floor(-0.5), abs(-3)]",
            r#"[12,-2,1000.0,"[3,1,2]",3,-1,3]"#,
        ),
        (
            "[timestamp(record.t) + duration('1h30m'), timestamp(record.t).getHours(), millis(timestamp(1.5))]",
            r#"["2015-05-17T09:35:03Z",8,1500]"#,
        ),
        ("timestamp('2015-05-17 08:06:03') - timestamp(record.t) <= duration('1m')", "true"),
    ] {
        assert_eq!(evaluate(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_fault_names_its_cause() {
    let doubled = format!("[record.l]{}", ".map(x, [x, x, x, x])".repeat(20));
    let longer = format!("['aaaa']{}", ".map(x, x + x + x + x)".repeat(20));
    for (source, expected) in [
        ("record.i +", "it is not CEL, at column 11"),
        ("status > 1", "no variable `status`"),
        ("record.s.toLowerCase()", "no function toLowerCase(). Is it lower()?"),
        ("record.s.trim(1)", "trim() takes 1"),
        ("record.s.matches('(')", "not a regular expression"),
        ("record.s.matches(record.s)", "must be written out"),
        ("{'a': 1, 'a': 2}", "twice"),
        ("record.l.map(1, 2)", "list.map(x,"),
        (&"1+".repeat(3000), "4 KiB"),
        (&"(".repeat(2000), "not CEL"),
        ("record.gone", "the field \"gone\" is missing"),
        ("record.none.x", "since null has none"),
        ("record.none > 1", "`>` does not take null and an integer"),
        ("1.5 / 0", "division by zero"),
        ("record.big * record.big", "overflows"),
        ("1e308 * 10", "overflows"),
        ("record.l[3]", "no element 3"),
        ("record.i && true", "must be true or false"),
        ("timestamp('yesterday')", "not an RFC 3339 time"),
        ("timestamp(1431857103000)", "Is its unit right?"),
        (&doubled, "larger than the limit"),
        (&longer, "more than the limit"),
    ] {
        let source = source.to_owned();
        let thread =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || evaluate(&source));
        let fault = thread.unwrap().join().unwrap().unwrap_err();
        assert!(fault.contains(expected), "{fault} lacks {expected}");
    }
}

#[test]
fn a_duration_near_the_limit_of_seconds_is_refused() {
    assert_eq!(tailrace_flow_logic::parse_duration("18446744073709551615s 500ms 500ms"), None);
    assert_eq!(tailrace_flow_logic::parse_duration("1h 30m").map(|its| its.as_secs()), Some(5400));
}

fn guest(body: &str) -> Result<Guest, String> {
    let imports = ["emit", "fail"]
        .map(|name| format!(r#"(import "tailrace" "{name}" (func ${name} (param i32 i32)))"#));
    Guest::compile(format!("(module {} {body})", imports.concat()).as_bytes(), 10_000, 1 << 17)
}

#[test]
fn a_guest_keeps_nothing_between_records() {
    let counter = r#"(memory (export "memory") 1) (global $n (mut i32) (i32.const 48)) (func (export "process")
        (global.set $n (i32.add (global.get $n) (i32.const 1)))
        (i32.store8 (i32.const 0) (i32.add (i32.load8_u (i32.const 0)) (global.get $n)))
        (call $emit (i32.const 0) (i32.const 1)))"#;
    let guest = guest(counter).unwrap();
    for _ in 0..2 {
        assert_eq!(guest.run(b"", b"", &Scope::default()).unwrap().records, [b"1"]);
    }
}

#[test]
fn a_guest_that_breaks_a_rule_is_refused_or_stopped() {
    let process = |body| {
        format!(
            r#"(memory (export "memory") 1) (data (i32.const 0) "why") (func $own (export "process") {body})"#
        )
    };
    for (body, expected) in [
        ("(nonsense)".into(), "it is not WebAssembly"),
        (r#"(memory (export "memory") 1)"#.into(), "must export"),
        (r#"(import "wasi" "clock" (func))"#.into(), "clock"),
        (r#"(memory (export "memory") 3)"#.into(), "128 KiB of memory"),
        ("(func $spin (loop (br 0))) (start $spin)".into(), "cannot start"),
        (process("(call $own)"), "stack"),
        (process("(call $emit (i32.const -1) (i32.const 9))"), "out of bounds"),
        (process("(loop (call $emit (i32.const 0) (i32.const 0)) (br 0))"), "fuel"),
        (process("(call $fail (i32.const 0) (i32.const 3))"), "the guest has failed: why"),
    ] {
        let fault =
            guest(&body).and_then(|guest| guest.run(b"", b"", &Scope::default())).unwrap_err();
        assert!(fault.contains(expected), "{fault} lacks {expected}");
    }
}

/// What is left of some bytes after they are parsed, if they are JSON.
fn parsed(json: &[u8]) -> Option<serde_json::Value> {
    let (scope, mut back) = (Scope::default(), Vec::new());
    let value = Value::parse(json, &scope).inspect_err(|why| assert!(!why.contains('\n'), "{why}"));
    value.ok()?.encode(&mut back, 1 << 20).unwrap();
    Some(serde_json::from_slice(&back).unwrap())
}

#[test]
fn a_record_is_read_as_serde_json_reads_it() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let mut all = Vec::from([127, 128, 100_000].map(nested));
    all.extend(
        r#"-0 -0.0 01 1. .5 1e400 1e-400 18446744073709551616 -9223372036854775809 2.2250738585072011e-308
        "\ud800" "\ud83d\ude00" "\udc00\ud800" "\u0000" {"\n":1} {"a":1,} [1,] {} {}{} nul"#
            .split_whitespace()
            .map(String::from),
    );
    for json in all {
        assert_eq!(parsed(json.as_bytes()), serde_json::from_str(&json).ok(), "{json}");
    }
    assert!(parsed(nested(127).as_bytes()).is_some() && parsed(nested(128).as_bytes()).is_none());
}

proptest! {
    #[test]
    fn a_damaged_record_is_read_as_serde_json_reads_it(
        edits in prop::collection::vec((0..RECORD.len(), prop::sample::select(&b"\"\\u,:{}[]-+.e09 \n\0\x1f\xc3\xff"[..])), 1..3),
        length in 0..4 * RECORD.len(),
    ) {
        let mut json = RECORD.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| json[at] = byte);
        json.truncate(length);
        prop_assert_eq!(parsed(&json), serde_json::from_slice(&json).ok());
    }

    #[test]
    fn no_text_makes_the_compiler_panic(source in r#"(record|\.|[a-c]|[0-9]{1,20}|[-+*/%!<=>&|?:,'"`\\é ]|[(){}\[\]]|has|map|in|\n){0,12}"#) {
        if let Err(fault) = evaluate(&source) {
            prop_assert!(!fault.is_empty());
        }
    }

    #[test]
    fn numbers_and_text_come_back_as_they_were(integer: i64, float in -1e300..1e300, text: String) {
        let (json, scope, mut back) = (serde_json::json!([integer, float, text]).to_string(), Scope::default(), Vec::new());
        Value::parse(json.as_bytes(), &scope).unwrap().encode(&mut back, 1 << 20).unwrap();
        prop_assert_eq!(back, json.into_bytes());
    }
}
