//! Sort keys, and the buckets of percentiles.

use proptest::prelude::*;
use tailrace_flow_logic::{Bucket, Value};

fn sort_key(value: Value, is_ascending: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.put_sort_key(is_ascending, &mut bytes).unwrap();
    bytes
}

fn finite() -> impl Strategy<Value = f64> {
    use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, ZERO};
    prop_oneof![POSITIVE | NEGATIVE | NORMAL | ZERO, -1000.0..1000.0]
}

proptest! {
    #[test]
    fn sort_keys_are_in_the_order_of_their_values(floats in [finite(), finite()], integer: i32, texts in ["[\0ab]{1,3}", "[\0ab]{1,3}"]) {
        let values = [Value::Float(floats[0]), Value::Float(floats[1]), Value::Integer(integer.into()), Value::Text(&texts[0]), Value::Text(&texts[1])];
        for (one, other) in values.iter().flat_map(|one| values.map(|other| (*one, other))) {
            let [up, down] = [true, false].map(|is_ascending| sort_key(one, is_ascending).cmp(&sort_key(other, is_ascending)));
            prop_assert_eq!(Some(up), one.compare(other).or(one.order(other)));
            prop_assert_eq!(down, if matches!(one, Value::Text(_)) == matches!(other, Value::Text(_)) { up.reverse() } else { up });
        }
    }

    #[test]
    fn a_bucket_stands_for_its_numbers_within_one_percent(one in finite(), other in finite()) {
        prop_assert!((Bucket::of(one).value().unwrap().as_float().unwrap() - one).abs() <= one.abs() / 100.0);
        prop_assert!(Bucket::of(one.min(other)).0.to_string() <= Bucket::of(one.max(other)).0.to_string());
    }
}

#[test]
fn an_integer_up_to_a_hundred_stands_for_itself() {
    for number in -100..=100 {
        assert_eq!(Bucket::of(number.into()).value().unwrap().as_float(), Some(number.into()));
    }
}
