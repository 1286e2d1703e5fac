//! Numbers keep their digits, and the arithmetic of integers is exact.

use proptest::prelude::*;
use tailrace_flow_logic::{Expression, Scope, Value};

use crate::{check, check_faults, evaluate_on, json};

const RECORD: &str = r#"{"id": 89490200001234567891, "next": 89490200001234567892, "price": 19.90,
    "fine": 1.000000000000000001, "nearly": 0.99999999999999999999, "odd": 9007199254740993.0,
    "long": 1234567890123456789012345678901234567890123, "least": -170141183460469231731687303715884105728}"#;

#[test]
fn a_number_that_is_passed_on_keeps_its_digits() {
    let numbers = "19.90 1.000000000000000001 89490200001234567891 12345678901234567.89 -0.0 -0 1e3 \
        1E+3 1e-400 1234567890123456789012345678901234567890123";
    for number in numbers.split(' ') {
        let record = format!(r#"{{"a":[{{"b":{number}}}]}}"#);
        check(
            &record,
            &[
                ("record + {'seen': true}", &format!(r#"{{"a":[{{"b":{number}}}],"seen":true}}"#)),
                ("record.a.map(x, x.b)[0]", number),
                ("string(record.a[0].b)", &format!("\"{number}\"")),
            ],
        );
        assert_eq!(Value::number(number).map(json).as_deref(), Some(number));
    }
    for other in ["", "-", "007", "+7", " 7", "7 ", "1.", "1e", "1e400", "NaN"] {
        assert!(Value::number(other).is_none(), "{other}");
    }
}

#[test]
fn a_number_tells_how_it_is_spelled() {
    let long = "9".repeat(50);
    for (text, keeps_digits, is_whole) in [
        ("7", false, true),
        ("7.0", true, false),
        ("7e0", true, false),
        ("-0", true, false),
        (&long, true, true),
    ] {
        let number = Value::number(text).unwrap();
        assert_eq!(
            (number.digits(), number.is_whole_number()),
            (keeps_digits.then_some(text), is_whole)
        );
        assert_eq!(number.as_float(), text.parse().ok());
    }
}

#[test]
fn numbers_are_compared_and_rounded_by_exact_value() {
    check(
        RECORD,
        &[
            (
                "[record.id == record.next, record.id < record.next, record.fine == 1, record.fine > 1.0]",
                "[false,true,false,true]",
            ),
            (
                "[record.price == 19.9, record.price in [19.9], record.odd == 9007199254740993]",
                "[true,true,true]",
            ),
            (
                "[floor(record.nearly), ceil(record.fine), round(-record.nearly), int(record.odd)]",
                "[0,2,-1,9007199254740993]",
            ),
            (
                "[-record.price, abs(-record.fine), record.price * 2, double(record.price)]",
                "[-19.90,1.000000000000000001,39.8,19.9]",
            ),
        ],
    );
    check_faults("null", &[("9223372036854775807 < 9223372036854775808.0", "too close")]);
}

#[test]
fn the_arithmetic_of_integers_is_exact_or_an_error() {
    check(
        RECORD,
        &[
            (
                "[record.id + 1, record.next - record.id, record.id % 1000, -record.id]",
                "[89490200001234567892,1,891,-89490200001234567891]",
            ),
            (
                "[int('89490200001234567891') == record.id, record.least % -1, record.long * 0.0]",
                "[true,0,0.0]",
            ),
        ],
    );
    check_faults(
        RECORD,
        &[
            ("record.long + 1", "overflows 128 bits"),
            ("record.long % 10", "overflows 128 bits"),
            ("record.id * record.id", "overflows 128 bits"),
            ("record.least / -1", "overflows 128 bits"),
            ("abs(record.least)", "overflows 128 bits"),
            ("timestamp(record.least)", "outside the years"),
            ("9000000000000000001 * 3", "overflows 64 bits"),
        ],
    );
}

proptest! {
    #[test]
    fn any_integer_comes_back_as_it_was(wide: i128, shift in 0..128) {
        let (integer, scope) = (wide >> shift, Scope::default());
        let text = json(Value::Integer(integer));
        prop_assert_eq!(&text, &integer.to_string());
        prop_assert!(matches!(Value::parse(text.as_bytes(), &scope), Ok(Value::Integer(back)) if back == integer));
    }

    /// Between two tasks a float is encoded and parsed, and inside one it is not.
    #[test]
    fn a_float_acts_the_same_after_it_is_printed(significand: i64, exponent in -70..90) {
        let (float, scope) = (Value::Float(significand as f64 * 2f64.powi(exponent / 2)), Scope::default());
        let printed = json(float);
        prop_assert_eq!(Value::number(&printed).unwrap().equals(float, &scope), Ok(true));
        for source in ["int(record)", "uint(record)", "[floor(record), round(record)]", "[-record, abs(record), record / 3]", "int(record) == record"] {
            let expression = Expression::compile(source, "record").unwrap();
            prop_assert_eq!(expression.evaluate(float, &scope).map(json), evaluate_on(&printed, source));
        }
    }
}
