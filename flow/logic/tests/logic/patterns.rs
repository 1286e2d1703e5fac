//! Patterns mean what they mean in RE2.

use crate::{check, check_faults};

#[test]
fn the_short_classes_are_ascii() {
    check(
        r#""é1٢_a\u00a0b\u000b c""#,
        &[
            (r"record.findAll(r'\d')", r#"["1"]"#),
            (r"record.findAll(r'\w+')", r#"["1","_a","b","c"]"#),
            (r"record.findAll(r'[\w]+') == record.findAll(r'[^\W]+')", "true"),
            (r"record.findAll(r'\s')", r#"[" "]"#),
            (r"[record.findAll(r'\S').size(), record.findAll(r'[\D]').size()]", "[9,9]"),
            (
                r"['éa'.matches(r'\ba'), 'éa'.matches(r'\Ba'), 'aéb'.replaceAll(r'\B', '-')]",
                r#"[true,false,"aéb"]"#,
            ),
        ],
    );
}

#[test]
fn the_rest_is_as_in_re2() {
    check(
        "null",
        &[
            (
                r"['ab'.matches(r'^\w{1,64}$'), 'äß'.matches(r'^\pL{1,64}$'), 'λ'.matches(r'\p{Greek}')]",
                "[true,true,true]",
            ),
            (
                r"['<a>'.find(r'\<\w\>'), 'a b'.find(r'a\040b'), 'A'.find(r'(?i)[[:lower:]]')]",
                r#"["<a>","a b","A"]"#,
            ),
            (
                r"['\\d'.matches(r'^\\d$'), 'a-]'.find(r'[]\w-]+'), 'ab'.replaceAll(r'(?P<x>\w)b', '${x}!')]",
                r#"[true,"a-]","a!"]"#,
            ),
        ],
    );
    check("null", &[(r"'a 1'.find(r'\0401')", r#"" 1""#)]);
    check_faults("null", &[(r"'a'.matches(r'(a)\1')", "not a regular expression")]);
}

#[test]
fn words_keep_their_marks() {
    let words = r#"record.lower().findAll(r"[\pL\pM]+(?:['’][\pL\pM]+)?")"#;
    check(
        "\"नमस्ते दुनिया, Re\u{301}sume\u{301} it’s\"",
        &[(words, "[\"नमस्ते\",\"दुनिया\",\"re\u{301}sume\u{301}\",\"it’s\"]")],
    );
}

#[test]
fn a_search_pays_for_all_that_it_reads_and_for_no_more() {
    let find = "record.findAll('[a-z0-9]+@[a-z]+|[0-9]').size()";
    check_faults(&format!("\"{}\"", "7".repeat(30_000)), &[(find, "million steps")]);
    check(&format!("\"{}\"", "7 ".repeat(100_000)), &[(find, "100000")]);

    let in_pieces = format!("record.split(' ').map(x, {})", find.replace("record", "x"));
    check_faults(
        &format!("\"{}\"", format!("{} ", "7".repeat(500)).repeat(1000)),
        &[(&in_pieces, "million steps")],
    );
    let words = Vec::from_iter((0..300u32).map(|number| format!("{:08x}", number * 7_654_321)));
    let listed = format!("record.matches('{}')", words.join("|"));
    check(&format!("\"{}\"", "z".repeat(900_000)), &[(&listed, "false")]);
}
