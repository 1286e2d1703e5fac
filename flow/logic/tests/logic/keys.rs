//! Values as keys, and their order.

use proptest::prelude::*;
use tailrace_flow_logic::{Scope, Value};

use crate::json;

/// Few enough digits that two are often equal, and enough zeros to pass each type's limit.
const NUMBER: &str = r"-?(0|[19](0{14,21}|0{38})?1?)(\.(0{17})?[015]0?)?(e-?(1|2|20|40))?";

fn canonical(text: &str) -> String {
    let scope = Scope::default();
    json(Value::parse(text.as_bytes(), &scope).unwrap().canonical(&scope).unwrap())
}

#[test]
fn equal_numbers_have_one_form() {
    for (spellings, form) in [
        ("200 200.0 2e2 20000e-2 200.000000000000000000000", "200"),
        ("1.5 1.50 15e-1", "1.5"),
        ("0 -0 -0.0 0e9", "0"),
        ("9007199254740993 9007199254740993.0", "9007199254740993"),
        ("1e20 100000000000000000000", "1e+20"),
        ("89490200001234567891 8.9490200001234567891e19", "89490200001234567891"),
        ("1.000000000000000001 10.000000000000000010e-1", "1.000000000000000001"),
        ("1e-400 0.10e-399", "1e-400"),
        (r#"{"b":[1.0],"a":1,"a":2.50}"#, r#"{"a":2.5,"b":[1]}"#),
    ] {
        spellings
            .split(' ')
            .for_each(|spelling| assert_eq!(canonical(spelling), form, "{spelling}"));
    }
}

#[test]
fn a_number_and_the_text_that_spells_it_are_one_key() {
    let scope = Scope::default();
    let identity = |value: Value| value.identity(&scope).unwrap().map(json);
    for text in ["7", "-7", "0", "1.5", "89490200001234567891", "1.000000000000000001"] {
        assert_eq!(identity(Value::Text(text)).as_deref(), Some(text));
    }
    for text in ["007", "7.0", "1.50", "+7", " 7", "7 ", "-0", "1e3", "7a", "", "-"] {
        assert_eq!(identity(Value::Text(text)), None, "{text}");
    }
    let inner = [Value::Text("a"), Value::Text("200"), Value::Span(1_500_000_000)];
    assert_eq!(
        identity(Value::Map(&[("k", Value::List(&inner))])).unwrap(),
        r#"{"k":["a",200,"1.5s"]}"#
    );
    assert_eq!(identity(Value::Map(&[("7", Value::List(&inner[..1]))])), None);
    assert!(matches!(
        Value::Time(0).identity(&scope),
        Ok(Some(Value::Text("1970-01-01T00:00:00Z")))
    ));
    assert!(matches!(Value::Time(5).canonical(&scope), Ok(Value::Time(5))));
}

#[test]
fn a_null_is_found_at_any_depth() {
    let scope = Scope::default();
    for (text, holds_null) in
        [("null", true), (r#"[1,{"a":[null]}]"#, true), (r#"[{},"null"]"#, false)]
    {
        assert_eq!(Value::parse(text.as_bytes(), &scope).unwrap().holds_null(), holds_null);
    }
}

#[test]
fn numbers_and_numeric_text_come_first_by_value() {
    let scope = Scope::default();
    let ascending =
        br#"["-3", -0.0, 0, ".5", 1, 1.000000000000000001, 7, 7.0, "+7", "007", "7", "9.5", "25",
        "100", 89490200001234567891, "89490200001234567892", "1e999", "", "1a", "NaN", "a"]"#;
    let Ok(Value::List(parsed)) = Value::parse(ascending, &scope) else { panic!("it is a list") };
    let all =
        [parsed, &[Value::Time(-1), Value::Time(1), Value::Span(-5), Value::Span(0)]].concat();
    for (left_place, left) in all.iter().enumerate() {
        for (right_place, right) in all.iter().enumerate() {
            assert_eq!(
                left.order(*right),
                Some(left_place.cmp(&right_place)),
                "{left:?} {right:?}"
            );
        }
    }
    for other in [Value::Null, Value::Bool(true), Value::List(&[]), Value::Map(&[])] {
        assert_eq!([other.order(other), other.order(all[0]), all[0].order(other)], [None; 3]);
    }
}

proptest! {
    #[test]
    fn numbers_are_one_key_exactly_when_they_are_equal(texts in prop::collection::vec(NUMBER, 24)) {
        let mut numbers = Vec::from_iter(texts.iter().map(|text| Value::number(text).unwrap()));
        numbers.sort_by(|left, right| left.order(*right).unwrap());
        for (place, &left) in numbers.iter().enumerate() {
            let key = canonical(&json(left));
            prop_assert_eq!(&canonical(&key), &key);
            prop_assert!(Value::number(&key).unwrap().compare(left).unwrap().is_eq());
            for &right in &numbers[place..] {
                let order = left.compare(right).unwrap();
                prop_assert!(order.is_le());
                prop_assert_eq!(order.is_eq(), key == canonical(&json(right)), "{:?} {:?}", left, right);
            }
        }
    }

    /// State that is stored has these bytes as its keys.
    #[test]
    fn a_float_is_keyed_as_an_integer_if_it_is_whole_and_fits_64_bits(significand: i64, shift in 0..64, exponent in -90..40) {
        let float = (significand >> shift) as f64 * 2f64.powi(exponent);
        let printed = serde_json::to_string(&float).unwrap();
        let fits = float.fract() == 0.0 && (i64::MIN.into()..=u64::MAX.into()).contains(&(float as i128));
        let key = if fits { (float as i128).to_string() } else { printed.clone() };
        prop_assert_eq!(&canonical(&printed), &key);
        prop_assert_eq!(&canonical(&key), &key);
    }
}
