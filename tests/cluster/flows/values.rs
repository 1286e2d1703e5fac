//! Numbers, times and keys stay what they are, in one task and between tasks.

use super::*;

#[test]
fn digits_and_timestamps_come_through_any_chaining() {
    let fleet = in_memory();
    let input = [r#"{"id":89490200001234567891,"price":19.90,"t":"2026-03-01T10:00:00+01:00"}"#];
    for (name, chain) in [("a", true), ("b", false)] {
        let operators = format!(
            r#"typed = {{ kind = 'map', input = 'in', to = 'record + {{"t": timestamp(record.t)}}' }}
               last = {{ kind = 'map', input = 'typed', to = 'record + {{"t": record.t + duration("1h")}}', chain = {chain} }}"#
        );
        assert_eq!(
            outputs(&fleet, name, "", &operators, &input),
            [r#"{"id":89490200001234567891,"price":19.90,"t":"2026-03-01T10:00:00Z"}"#]
        );
    }
}

#[test]
fn a_number_and_its_text_are_one_key_and_two_ids_never_are() {
    let fleet = in_memory();
    let count = "last = { kind = 'aggregate', input = 'in', key = 'record', window = '1h', parallelism = 3, values = { n = 'count()' } }";
    let input = [
        r#""200""#,
        "200",
        "200.0",
        r#""7""#,
        r#""007""#,
        "89490200001234567891",
        "89490200001234567892",
    ];
    outputs(&fleet, "a", ", time = '0'", count, &input);
    let ends = sorted(&fleet, "a.out").into_iter().map(|result| {
        format!("{} {}", result.split(',').next().unwrap(), result.rsplit(',').next().unwrap())
    });
    assert_eq!(
        Vec::from_iter(ends),
        [
            r#"{"key":"007" "n":1}"#,
            r#"{"key":"7" "n":1}"#,
            r#"{"key":200 "n":3}"#,
            r#"{"key":89490200001234567891 "n":1}"#,
            r#"{"key":89490200001234567892 "n":1}"#,
        ]
    );
}

#[test]
fn a_key_that_holds_a_null_pairs_with_nothing() {
    let operators = "\
        pairs = { kind = 'join', left = 'in', right = 'in', key = '[record.shop, record.user]' }
        last = { kind = 'map', input = 'pairs', to = 'record.key' }";
    let input = [r#"{"shop":1,"user":null}"#, r#"{"shop":1,"user":"ann"}"#];
    assert_eq!(outputs(&in_memory(), "a", "", operators, &input), [r#"[1,"ann"]"#]);
}

#[test]
fn sums_are_exact_an_absent_field_is_null_and_cells_sort_by_value() {
    let fleet = in_memory();
    let values = "{ n = 'count()', sum = 'sum(record.v)', min = 'min(record.cell)', max = 'max(record.cell)' }";
    let operator = format!("last = {{ kind = 'aggregate', input = 'in', values = {values} }}");
    let row = |cell| format!(r#"{{"v":9000000000000000001,"cell":"{cell}"}}"#);
    outputs(&fleet, "a", "", &operator, &[&row("25"), &row("9.5"), &row("100"), r#"{"cell":""}"#]);
    assert_eq!(
        fleet.read("a.out").unwrap().last().unwrap(),
        r#"{"key":null,"n":4,"sum":27000000000000000003,"min":"9.5","max":"100"}"#
    );
}
