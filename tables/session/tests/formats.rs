//! The formats of tables: keys and their order, fields, and what is stored.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use proptest::collection::vec;
use proptest::prelude::*;
use tailrace_tables_session::key::{Key, KeyRange, KeyType, put_entry, split_entry};
use tailrace_tables_session::note::{Body, HeldKey, Note, Origin};
use tailrace_tables_session::{ClientId, EntryId, IndexId, IndexSpec, Stamp, field, hash};
use tailrace_wire::RequestId;

fn encoded(key_type: KeyType, key: Key) -> Vec<u8> {
    let mut bytes = Vec::new();
    key_type.encode(key, &mut bytes).map(|()| bytes).unwrap()
}

fn index_on(key_type: KeyType, path: &str) -> IndexSpec {
    let (name, field, (more, is_unique, is_local, is_backed_up)) =
        ("i".into(), Some(path.into()), Default::default());
    IndexSpec { name, field, key_type, more, is_unique, is_local, is_backed_up, split_bytes: 1 }
}

/// The key that an index on `path` takes from a row. Empty if there is no entry.
fn key_in(key_type: KeyType, path: &str, row: &str) -> Result<Vec<u8>, String> {
    let mut key = Vec::new();
    index_on(key_type, path).encode_row(row.as_bytes(), &mut key).map(|()| key)
}

#[test]
fn a_put_has_the_bytes_of_format_1() {
    let (mut keys, mut body, mut note) = (Vec::new(), Vec::new(), Vec::new());
    let key = encoded(KeyType::Integer, Key::Integer(-2));
    HeldKey { index: IndexId(5), id: EntryId(6), key: &key }.put(&mut keys);
    Body { last_index: IndexId(7), keys: &keys, value: b"row" }.encode(&mut body);
    let origin =
        Origin { client: ClientId(1), request: RequestId(3), floor: RequestId(2), stamp: Stamp(4) };
    Note::Put(origin, &body).encode(&mut note);
    let words = [1u64, 3, 2, 4].map(u64::to_le_bytes);
    let expected = [
        &[1, 1][..],
        words.as_flattened(),
        &[7, 0, 0, 0, 22, 0],
        &[5, 0, 0, 0, 6, 0, 0, 0, 0, 0, 0, 0, 8, 0],
        &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xfe],
        b"row",
    ];
    assert_eq!(note, expected.concat());
    assert_eq!(Note::decode(&note), Ok(Note::Put(origin, &body)));
    note[0] = 2;
    assert!(Note::decode(&note).is_err());
}

#[test]
fn an_entry_has_the_bytes_of_format_1_and_a_hash_is_xxh3() {
    let mut entry = Vec::new();
    put_entry(&mut entry, &encoded(KeyType::String, Key::Text(b"a\0")), b"\x01z", Some(EntryId(9)));
    assert_eq!(entry, b"a\x01\x01\0\x01\x02z\0\0\0\0\0\0\0\0\x09");
    assert_eq!(encoded(KeyType::Float, Key::Float(-1.5)), 0x4007_ffff_ffff_ffff_u64.to_be_bytes());
    assert_eq!(hash(b""), 0x2d06_8005_38d3_94c2);
}

#[test]
fn a_number_has_one_key_however_it_is_spelled() {
    for (key_type, key, spellings) in [
        (KeyType::Integer, Key::Integer(-12), &["-12", "-12.0", "-1.2e1", r#"" -012 ""#][..]),
        (KeyType::Integer, Key::Integer(i64::MAX), &["9223372036854775807"]),
        (KeyType::Float, Key::Float(0.0), &["0", "-0.0", r#""+0""#]),
        (KeyType::Float, Key::Float(0.5), &["0.5", "5E-1", r#"".5""#, r#""0\u002e5""#]),
    ] {
        for spelling in spellings {
            let found = key_in(key_type, "n", &format!(r#"{{"n": {spelling}}}"#));
            assert_eq!(found, Ok(encoded(key_type, key)), "{spelling}");
        }
    }
}

#[test]
fn a_missing_null_or_empty_field_has_no_entry_and_any_other_mismatch_is_an_error() {
    for key_type in [KeyType::String, KeyType::Integer, KeyType::Float] {
        for row in ["{}", r#"{"a": 1}"#, r#"{"a": {"b": null}}"#, r#"{"a": {"b": ""}}"#] {
            assert_eq!(key_in(key_type, "a.b", row), Ok(Vec::new()), "{row}");
        }
        for row in ["", "[]", "{} {}", r#"{"n": true}"#, r#"{"n": [1]}"#, r#"{"n": {}}"#] {
            assert!(key_in(key_type, "n", row).is_err(), "{row}");
        }
    }
    for (key_type, value) in [
        (KeyType::String, "5"),
        (KeyType::Integer, "1.5"),
        (KeyType::Integer, "9223372036854775808"),
        (KeyType::Float, "1e999"),
        (KeyType::Float, r#""NaN""#),
        (KeyType::Float, r#""1,5""#),
    ] {
        let error = key_in(key_type, "n", &format!(r#"{{"n": {value}}}"#)).unwrap_err();
        assert!(
            error.starts_with(&format!(r#""n" is {value}, and the index "i" needs"#)),
            "{error}"
        );
    }
}

#[test]
fn a_message_repeats_only_the_start_of_a_long_row() {
    let long = "x".repeat(100_000);
    for row in [format!(r#""{long}""#), format!(r#"{{"n": "{long}"}}"#), format!("{{{long}")] {
        assert!(key_in(KeyType::Float, "n", &row).unwrap_err().len() < 200);
    }
}

#[test]
fn a_path_goes_through_objects_arrays_and_names_that_have_dots() {
    let row = br#"{"a": {"b": [7, {"c": 8}], "bb": 9}, "a.d": 10, "\u00e9": 11}"#;
    let paths = ["a.b.0", "a.b.1.c", "a.bb", "a.d", "é", "a.b.2", "b"].map(Some);
    let expected = [Some("7"), Some("8"), Some("9"), Some("10"), Some("11"), None, None];
    assert_eq!(field::find(row, &paths).unwrap()[..7], expected);
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0..3u8, 254..=255u8], 0..4)
}

proptest! {
    #[test]
    fn numbers_sort_as_their_bytes_do(integers: [i64; 2], floats in [-9e99..9e99, -2.0..2.0]) {
        let [one, other] = integers.map(|number| encoded(KeyType::Integer, Key::Integer(number)));
        prop_assert_eq!(one.cmp(&other), integers[0].cmp(&integers[1]));
        let [one, other] = floats.map(|number| encoded(KeyType::Float, Key::Float(number)));
        prop_assert_eq!(Some(one.cmp(&other)), floats[0].partial_cmp(&floats[1]));
    }

    #[test]
    fn entries_sort_by_key_and_then_by_primary_key(rows in [(text(), text()), (text(), text())], id: u64) {
        let entries = rows.each_ref().map(|(key, primary)| {
            let mut entry = Vec::new();
            put_entry(&mut entry, &encoded(KeyType::String, Key::Text(key)), primary, Some(EntryId(id)));
            entry
        });
        prop_assert_eq!(entries[0].cmp(&entries[1]), rows[0].cmp(&rows[1]));
        let ((place, found), mut primary) = (split_entry(&entries[0]).unwrap(), Vec::new());
        index_on(KeyType::String, "n").primary_key(place, &mut primary).unwrap();
        prop_assert_eq!((&primary, found), (&rows[0].1, EntryId(id)));
    }

    #[test]
    fn a_range_has_the_entries_of_just_the_keys_between_its_ends(
        keys in vec(prop_oneof![Just(i64::MIN), -2..2i64, 254..257i64, Just(i64::MAX)], 3),
        kinds in [0..3usize, 0..3usize],
        primary in text(),
    ) {
        let end = |at: usize| [Included(keys[at]), Excluded(keys[at]), Unbounded][kinds[at]];
        let encode = |key| encoded(KeyType::Integer, Key::Integer(key));
        let (range, mut entry) = (KeyRange::between(end(0).map(encode), end(1).map(encode)), Vec::new());
        put_entry(&mut entry, &encode(keys[2]), &primary, Some(EntryId::MAX));
        prop_assert_eq!(range.contains(&entry), (end(0), end(1)).contains(&keys[2]));
    }

    #[test]
    fn a_note_that_decodes_encodes_to_the_same(kind in 0..9u8, rest in vec(any::<u8>(), 0..60)) {
        let (bytes, mut again) = ([&[1, kind][..], &rest].concat(), Vec::new());
        if let Ok(note) = Note::decode(&bytes) {
            note.encode(&mut again);
            prop_assert!(bytes.starts_with(&again) && Note::decode(&again) == Ok(note));
        }
    }
}
