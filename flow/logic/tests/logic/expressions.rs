//! Expressions.

use proptest::prelude::*;
use tailrace_flow_logic::{Expression, Scope, Value};

use crate::{check, check_faults, evaluate, json};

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
    assert_eq!(
        tailrace_flow_logic::parse_duration("1h 30m").map(|length| length.as_secs()),
        Some(5400)
    );
}

proptest! {
    #[test]
    fn no_text_makes_the_compiler_panic(source in r#"(record|\.|[a-c]|[0-9]{1,20}|[-+*/%!<=>&|?:,'"`\\é ]|[(){}\[\]]|has|map|in|\n){0,12}"#) {
        if let Err(fault) = evaluate(&source) {
            prop_assert!(!fault.is_empty());
        }
    }

}

#[test]
fn an_expression_over_a_record_knows_meta() {
    let (scope, meta) = (Scope::default(), Value::Map(&[("offset", Value::Integer(40))]));
    let compile = |source| Expression::compile(source, "record").unwrap();
    let sum = compile("[1].map(x, x + record + meta.offset)");
    assert_eq!(json(sum.evaluate_with(Value::Integer(1), meta, &scope).unwrap()), "[42]");
    assert_eq!(evaluate("meta").as_deref(), Ok("null"));
    assert!(sum.reads_meta() && compile("has(meta.key)").reads_meta());
    assert!(!compile("record.meta").reads_meta() && !compile("[1].map(meta, meta)").reads_meta());
    assert!(Expression::compile("meta", "state").unwrap_err().contains("Write state.meta"));
    assert!(!Expression::compile("state", "state").unwrap().reads_meta());
}

#[test]
fn an_absent_field_is_null_in_the_argument_of_an_aggregate() {
    let argument = |source: &str| {
        let argument = Expression::compile_call(&format!("sum({source})"), "record")?.1.pop();
        let (argument, scope) = (argument.unwrap(), Scope::default());
        let record =
            Value::parse(br#"{"none": null, "o": {}, "l": [{"a": 1}, {}], "i": 1}"#, &scope)?;
        argument.evaluate(record, &scope).map(json)
    };
    for source in "record.gone record.gone.a.b record.none.a record.o.a record['x'] record['x']['y'].z record.gone[0] record.l[1].a".split(' ') {
        assert_eq!(argument(source).as_deref(), Ok("null"), "{source}");
    }
    assert_eq!(argument("record.l.map(x, x.a)").as_deref(), Ok("[1,null]"));
    assert_eq!(
        argument("[has(record.gone), has(record.none), has(record.gone.a)]").as_deref(),
        Ok("[false,true,false]")
    );
    assert!(argument("record.i.a").unwrap_err().contains("an integer has none"));
}

#[test]
fn the_last_of_a_repeated_key_counts() {
    check(
        r#"{"a": 1, "b": 2, "\u0061": 3}"#,
        &[
            ("[size(record), record.a, record.map(name, name)]", r#"[2,3,["b","a"]]"#),
            ("[record == {'a': 3, 'b': 2}, {'a': 3, 'b': 2} == record]", "[true,true]"),
            ("record + {'c': 4}", r#"{"b":2,"a":3,"c":4}"#),
            ("{'a' + '': 1, 'b': 2, 'a': 3}", r#"{"b":2,"a":3}"#),
        ],
    );
    let fields = Vec::from_iter((0..400).map(|index| format!(r#""n{}": {index}"#, index % 300)));
    check(&format!("{{{}}}", fields.join(",")), &[("[size(record), record.n7]", "[300,307]")]);
}

#[test]
fn the_functions_of_text_count_characters() {
    check(
        r#""größer als groß""#,
        &[
            ("[record.charAt(2), record.charAt(15), 'aß'.reverse()]", r#"["ö","","ßa"]"#),
            (
                "[record.indexOf('ß', 4), record.lastIndexOf('gr', 10), record.lastIndexOf('gr', 11)]",
                "[14,0,11]",
            ),
            (
                "[record.split(' ', 2), record.split('', 2), record.split(' ', 0)]",
                r#"[["größer","als groß"],["g","rößer als groß"],[]]"#,
            ),
            ("record.replace('gr', '', 1)", r#""ößer als groß""#),
            (r#"strings.quote('a"\n')"#, r#""\"a\\\"\\n\"""#),
            (
                "'%s %d%% %.2f %.1e %X %b'.format([[{'b': 1, 'a': 'x'}], 5, 2.5, 0.025, -255, 6])",
                r#""[{a: x, b: 1}] 5% 2.50 2.5e-02 -FF 110""#,
            ),
            ("'%.1f'.format([9007199254740993])", r#""9007199254740993.0""#),
        ],
    );
    check_faults(
        r#""abc""#,
        &[
            ("record.charAt(4)", "no character 4"),
            ("record.indexOf('a', -1)", "no character -1"),
            ("'%d'.format([record])", "`%d` does not take text"),
            ("'%s %s'.format([1])", "needs more values"),
            ("'%é'.format([1])", "may have %s"),
            ("'%.999999f'.format([1])", "0 to 100 decimals"),
        ],
    );
}

#[test]
fn values_are_converted_tested_and_looked_up() {
    let record = r#"{"status": 404, "price": 1.50}"#;
    check(
        record,
        &[
            (
                "[bool('True'), bool('0'), uint(2.9), uint('7'), dyn(1), [5, 6][1.0]]",
                "[true,false,2,7,1,6]",
            ),
            (
                "[type(record.status) == int, double == type(record.price), type(record) != map]",
                "[true,true,false]",
            ),
            ("type(duration('1s')) == google.protobuf.Duration", "true"),
            (
                "[{200: 'ok', 404: 'gone'}[record.status], 500 in {200: 1}, 1 in {}]",
                r#"["gone",false,false]"#,
            ),
        ],
    );
    check_faults(
        record,
        &[
            ("bool('yes')", "not true or false"),
            ("uint(-0.5)", "negative"),
            ("int(1e19)", "overflows"),
            ("[5, 6][0.5]", "does not take a list and a float"),
            ("type(record)", "compare type() with"),
            ("{200: 'ok'}[record.status]", "the key \"404\" is missing"),
            ("{1: 1, 1u: 2}[1]", "twice"),
            ("{200: 'ok'}", "must be text"),
        ],
    );
}
