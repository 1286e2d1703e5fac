use std::io::{self, Cursor};

use super::*;

/// Gives one byte at a time, as a slow pipe may.
struct Drip<'a>(&'a [u8]);

impl Read for Drip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

/// Each row after its line number, and then the notes or the error.
fn read_from(input: impl Read, delimiter: Option<u8>) -> Vec<String> {
    let mut said = Vec::new();
    let notes = RowFile::open(input, "id", &["city"], delimiter).and_then(|mut file| {
        while let Some(row) = file.next()? {
            said.push(format!("{} {}", row.line, str::from_utf8(row.json)?));
        }
        Ok(file.notes())
    });
    said.extend(notes.unwrap_or_else(|error| vec![error.to_string()]));
    said
}

fn read(input: impl AsRef<[u8]>) -> Vec<String> {
    let said = read_from(input.as_ref(), None);
    assert_eq!(read_from(Drip(input.as_ref()), None), said);
    said
}

fn last(input: impl AsRef<[u8]>) -> String {
    read(input).pop().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_way_to_save_a_sheet_gives_the_same_rows() {
    let rows = [r#"2 {"id":"007","city":"Köln"}"#, r#"3 {"id":"8","city":""}"#];
    for file in [
        "id,city\n007,Köln\n8,",
        "\u{feff}id;city\r\n007;Köln\r\n8;\r\n",
        "id\tcity\r007\tKöln\r8\t\r",
        "|id|city||\n|007|Köln||\n|8|\n",
        "id,city\n007,Köln,\n8,,\n",
        " id , \"city\"\n\"007\" , \"Köln\"\n8,\"\"\n",
    ] {
        assert_eq!(read(file), rows, "{file:?}");
        assert_eq!(read(utf16(file)), rows, "{file:?}");
    }
}

#[test]
fn what_is_skipped_or_changed_is_noted() {
    let file = "Towns, \"all\" of them\n# state, id\n;\nID;City\n\n1; a,b\n;\n\u{feff}id;CITY\n2;c";
    let expected = [
        r#"6 {"id":"1","city":"a,b"}"#,
        r#"9 {"id":"2","city":"c"}"#,
        "skipped 2 title lines above the header",
        r#"read the column "ID" as "id""#,
        r#"read the column "City" as "city""#,
        "skipped 2 empty rows",
        "skipped 1 repeated header",
        "dropped spaces around cells in 1 row",
    ];
    assert_eq!(read(file), expected);
    let expected = [r#"2 {"id":"id"}"#, r#"no column is named "city", which an index is on"#];
    assert_eq!(read("id\nid\n"), expected);
    assert_eq!(last("id,city\n1,a\nTotal,1\n"), "line 3 looks like a total, but was read as a row");
    assert_eq!(read("ID,id,city\n1,2,3"), [r#"2 {"ID":"1","id":"2","city":"3"}"#]);
}

#[test]
fn quotes_keep_delimiters_spaces_and_line_breaks() {
    let file = "\"a\nb\",id,city\r\n\" x,\"\"y\"\" \",1,\"p\r\n\r\nq\"\r\n5\" \\,2,\r\n";
    let expected = [
        r#"3 {"a\nb":" x,\"y\" ","id":"1","city":"p\n\nq"}"#,
        r#"6 {"a\nb":"5\" \\","id":"2","city":""}"#,
        "line 3 begins the first row with a line break in quotes",
    ];
    assert_eq!(read(file), expected);
    let expected = [r#"2 {"id":"5\"","city":"\"Big\" Sur"}"#, r#"3 {"id":"6","city":"a\tb"}"#];
    assert_eq!(read("id\tcity\n5\"\t\"Big\" Sur\n6\t\"a\tb\""), expected);
}

#[test]
fn the_option_or_the_file_may_name_the_delimiter() {
    assert_eq!(read("sep=:\nid:city\n1:a"), [r#"3 {"id":"1","city":"a"}"#]);
    assert_eq!(read_from(&b"id city\n1 \"a b\""[..], Some(b' ')), [r#"2 {"id":"1","city":"a b"}"#]);
    assert_eq!([";", "tab", r"\t"].map(delimiter), [Ok(b';'), Ok(b'\t'), Ok(b'\t')]);
    assert!(["", ";;", "§", "\""].map(delimiter).iter().all(Result::is_err));
}

#[test]
fn json_lines_pass_unchanged_and_an_empty_file_has_no_rows() {
    let file = "\u{feff}\n {\"id\": 1.50} \r\n\r\n{}";
    assert_eq!(read(file), [r#"2 {"id": 1.50}"#, "4 {}"]);
    for file in ["", "\u{feff}", "\n \n ", "id,city\n"] {
        assert_eq!(read(file), [""; 0]);
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    let unpaired = "a quote opens a cell here, but none closes it at the cell's end";
    for (file, line, cause) in [
        ("id,city\n1", 2, "the row has 1 cell, but the header on line 1 has 2"),
        ("id,city\n1,a,b", 2, "the row has 3 cells, but the header on line 1 has 2"),
        ("id,city\n1,a\n2,5,", 3, "the row has 3 cells, but the header on line 1 has 2"),
        (",id\n0,1", 2, "column 1 has a value but no name"),
        ("id,City,CITY", 1, r#"columns 2 and 3 are both "city""#),
        ("id,city\ncity,id", 2, "this header orders the columns unlike the one on line 1"),
        ("Towns\nno;city\n1;a", 2, r#"no header names the key field "id"; found "no", "city""#),
        ("no,city\n1,\"a|\"", 1, r#"no header names the key field "id"; found "no", "city""#),
        ("id,city\n\"1\n\",\"a\n2,b", 3, unpaired),
        ("id,city\n1,\"a\n2,\"b\"", 2, unpaired),
        ("id,\"city\n1,a", 1, unpaired),
        ("i\0d\0", 1, "this is not UTF-8 text"),
        ("[\n{}\n]", 1, "this is a JSON array"),
        ("{\n\"id\": 1\n}", 1, "the JSON is pretty-printed or cut short"),
        ("{}\n{} {}", 2, "invalid JSON, trailing characters at byte 4"),
        ("{}\n7", 2, "this is not a JSON object, as other lines are"),
        ("Towns\n{\"id\":1}", 1, "this is not a JSON object, as other lines are"),
    ] {
        let message = last(file);
        assert!(message.starts_with(&format!("line {line}: {cause}. ")), "{file:?}: {message}");
    }
}

#[test]
fn damaged_text_does_not_pass_in_silence() {
    assert_eq!(
        last(b"\xef\xbb\xbfid,city\n1,K\xf6ln"),
        "line 2: this is not UTF-8 text. Save the file as CSV or JSON Lines in UTF-8"
    );
    assert_eq!(
        last([utf16("id,city\n1,a"), vec![0x00, 0xdc]].concat()),
        "line 2 is the first with U+FFFD, which stands for a damaged character"
    );
}

#[test]
fn a_row_is_bounded_even_if_the_input_is_endless() {
    let too_long = "line 2: the row is over 1,000,000 bytes as JSON. Shorten or remove it";
    let row = |bytes| read_from(Cursor::new(format!("id,city\n1,{}", "a".repeat(bytes))), None);
    assert_eq!(row(999_980)[0].len(), "2 ".len() + 1_000_000);
    assert_eq!(row(999_981), [too_long]);

    let endless = |start: &str, byte| read_from(start.as_bytes().chain(io::repeat(byte)), None);
    assert_eq!(endless("id\n", b'a'), [too_long]);
    assert!(endless("[{", b' ')[0].starts_with("line 1: this is a JSON array."));
    assert!(endless("id\n\"", b'\n')[0].starts_with("line 2: a quote opens here and is not"));
}
