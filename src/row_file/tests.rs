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
fn read_from(input: impl Read, format: Format) -> Vec<String> {
    let mut said = Vec::new();
    let fields = Fields { key: "id", indexed: vec!["city"], numeric: vec!["price"] };
    let notes = RowFile::open(input, &fields, format).and_then(|mut file| {
        while let Some(row) = file.next()? {
            said.push(format!("{} {}", row.line, str::from_utf8(row.json)?));
        }
        Ok(file.notes())
    });
    said.extend(notes.unwrap_or_else(|error| vec![error.to_string()]));
    said
}

fn read_as(input: impl AsRef<[u8]>, format: Format) -> Vec<String> {
    let said = read_from(input.as_ref(), format);
    assert_eq!(read_from(Drip(input.as_ref()), format), said);
    said
}

fn read(input: impl AsRef<[u8]>) -> Vec<String> {
    read_as(input, Format::default())
}

/// For a file whose first lines have to arrive together.
fn read_whole(input: impl Read) -> Vec<String> {
    read_from(input, Format::default())
}

fn skipping(lines: u64) -> Format {
    Format { skip_lines: Some(lines), ..Format::default() }
}

/// What is stored for a cell of this column, or the error.
fn stored(column: &str, cell: &str, decimal_mark: Option<DecimalMark>) -> String {
    let file = format!("id,city,{column}\n1,a,\"{cell}\"");
    let first = read_as(file, Format { decimal_mark, ..Format::default() }).remove(0);
    let row = first.strip_prefix("2 ").map(serde_json::from_str::<serde_json::Value>);
    row.map_or(first.clone(), |row| row.unwrap()[column].as_str().unwrap().into())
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
    assert_eq!(read("ID,id,city\n1,2,3"), [r#"2 {"ID":"1","id":"2","city":"3"}"#]);
}

#[test]
fn quotes_keep_delimiters_spaces_and_line_breaks() {
    let file = "\"a\nb\",id,city\r\n\" x,\"\"y\"\" \",1,\"p\r\n\r\nq\"\r\n5\" \\,2,\r\n";
    let expected = [
        r#"3 {"a\nb":" x,\"y\" ","id":"1","city":"p\r\n\r\nq"}"#,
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
    let spaces = Format { delimiter: Some(b' '), ..Format::default() };
    assert_eq!(read_as("id city\n1 \"a b\"", spaces), [r#"2 {"id":"1","city":"a b"}"#]);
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
        ("id,city\n1,\"a\"b\"\"", 2, unpaired),
        ("id,city\n1,\"a\" \"b\"", 2, unpaired),
        ("id,city\n1,\"a\"\"", 2, unpaired),
        ("{\0\"\0", 1, "this is not UTF-8 text"),
        (" \u{feff}\nid,city\n1", 3, "the row has 1 cell, but the header on line 2 has 2"),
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
    let file = b"id,city\n1,K\xf6ln";
    assert!(last(file).starts_with("line 2: this is not UTF-8 text. Give its --encoding"));
    let western = Format { encoding: Some(encoding_rs::WINDOWS_1252), ..Format::default() };
    assert_eq!(read_as(file, western), [r#"2 {"id":"1","city":"Köln"}"#]);
    let damaged = last([utf16("id,city\n1,a"), vec![0x00, 0xdc]].concat());
    assert!(damaged.starts_with("cannot read line 2: this is not UTF-16LE text"), "{damaged}");
    assert_eq!(
        last("id,city\n1,K\u{fffd}ln"),
        "line 2 is the first with U+FFFD, which stands for a damaged character"
    );
    assert!(last(b"\x1f\x8b\x08\0").contains("gzip"));
}

#[test]
fn a_quoted_cell_keeps_its_bytes() {
    for cell in ["a\r\nb", "a\rb\n\rc\r", "\n", " a \n b ", "a\n\u{feff}b", "\"\n\"", "a\n\nid;b\n"]
    {
        for end in ["\n", "\r\n", "\r"] {
            let file = format!("id,city{end}1, \"{}\" {end}", cell.replace('"', "\"\""));
            let row = format!(r#"2 {{"id":"1","city":{}}}"#, serde_json::Value::from(cell));
            assert_eq!(read(&file)[0], row, "{file:?}");
        }
    }
}

#[test]
fn a_title_that_names_the_key_field_is_not_the_header() {
    for title in [
        "ID,,\n",
        "id\n",
        "id\nExported today\n\n",
        "Sorted by,ID\n,\n",
        "Sorted by,ID\n",
        "Sorted by,id\n\n",
        "Sorted by;ID\n\n",
        "Sorted by,ID\nRegion,North\n,\n",
        "ID\nSorted by,Id\n\n",
    ] {
        let said = read_whole(format!("{title}id,city\n7,Ely\n").as_bytes());
        let row = format!(r#"{} {{"id":"7","city":"Ely"}}"#, title.lines().count() + 2);
        assert_eq!(said[0], row, "{title:?}");
    }
}

#[test]
fn a_row_that_holds_the_name_of_the_key_field_is_a_row() {
    for rows in ["ID,Boise\n", "id,Boise\n", "1,id\n", "a,id\nb,c\n", "1,a\n\nID,Boise\n2,b\n"] {
        let said = read_whole(format!("id,city\n{rows}").as_bytes());
        let loaded = said.iter().filter(|said| said.contains(r#"{"id":"#)).count();
        assert_eq!(loaded, rows.matches(',').count(), "{said:?}");
    }
}

#[test]
fn skip_settles_which_line_is_the_header() {
    let file = "ID,Report\nid,city\na,Ely";
    let refusal = "lines 1 and 2 both name the key field \"id\", and either may be the header. \
                   Give --skip 0 for line 1, or --skip 1 for line 2";
    assert_eq!(read(file), [refusal]);
    assert_eq!(read_as(file, skipping(0))[0], r#"2 {"id":"id","Report":"city"}"#);
    assert_eq!(read_as(file, skipping(1)), [r#"3 {"id":"a","city":"Ely"}"#]);
    assert_eq!(read_as(file, skipping(4)), ["the file has only 3 lines. Give a lower --skip"]);

    for (title, rows, remedy) in [
        ("Towns\n".repeat(101), "id,city\n1,a", "give --skip"),
        ("\"Towns\n".into(), "id,city\n1,a", "give --skip 1"),
        ("Towns\n\n".into(), r#"{"id":"1","city":"a"}"#, "give --skip 2"),
    ] {
        let file = format!("{title}{rows}");
        assert!(last(&file).ends_with(remedy), "{}", last(&file));
        let said = read_as(&file, skipping(title.lines().count() as u64));
        assert_eq!(said, [format!(r#"{} {{"id":"1","city":"a"}}"#, file.lines().count())]);
    }
}

#[test]
fn a_decimal_mark_respells_numbers_and_nothing_else() {
    let (comma, point) = (Some(DecimalMark::Comma), Some(DecimalMark::Point));
    for (cell, mark, expected) in [
        ("4,5", comma, "4.5"),
        ("-0,50", comma, "-0.50"),
        ("\u{2212}3", comma, "-3"),
        ("1.250", comma, "1250"),
        ("1.234.567,89", comma, "1234567.89"),
        ("1 250,5", comma, "1250.5"),
        ("1\u{202f}250", comma, "1250"),
        ("1,5E-3", comma, "1.5E-3"),
        ("1,250", point, "1250"),
        ("1'250.00", point, "1250.00"),
    ] {
        assert_eq!([stored("price", cell, mark), stored("size", cell, mark)], [expected; 2]);
    }
    for cell in [
        "00501",
        "007,5",
        "0.250",
        "31.12.2026",
        "1.2.3",
        "1.10",
        "10.0.0.1",
        "192.168.100.200",
        "612 345 678",
        "1,2,3",
        "4,",
        "1,5e",
        "4,5 kg",
        "1234.567",
        "1.250 000",
    ] {
        assert_eq!(stored("size", cell, comma), cell);
    }
    assert_eq!(stored("price", "192.168.100.200", comma), "192168100200");
    let said = read_as("id;city\n1.250;4,5", Format { decimal_mark: comma, ..Format::default() });
    let note = r#"rewrote numbers in the column "city" in the form 1234.5"#;
    assert_eq!(said, [r#"2 {"id":"1.250","city":"4.5"}"#, note]);
    let versions = "id;city\n1;1.99\n2;1.100";
    let said = read_as(versions, Format { decimal_mark: comma, ..Format::default() });
    assert_eq!(said[1], r#"3 {"id":"2","city":"1.100"}"#);
}

#[test]
fn without_a_decimal_mark_an_indexed_number_is_read_only_if_it_is_clear() {
    assert_eq!(stored("price", "1,250.00", None), "1250.00");
    assert_eq!(stored("size", "1,250.00", None), "1,250.00");
    assert_eq!(
        stored("price", "4,5", None),
        r#"line 2: "price" is "4,5"; to read it as 4.5, give --decimal-comma"#
    );
    let either = "to read it as 1.250, give --decimal-comma, or as 1250, --decimal-point";
    assert!(stored("price", "1,250", None).ends_with(either));
    let said = read("id;city;price\n1;a;1.250");
    assert_eq!(said[0], r#"2 {"id":"1","city":"a","price":"1.250"}"#);
    assert!(said[1].starts_with("line 2: took the point in 1.250 as a decimal point."));
}

#[test]
fn a_row_is_bounded_even_if_the_input_is_endless() {
    let too_long = "line 2: the row is over 1,000,000 bytes as JSON. Shorten or remove it";
    let row = |bytes| read_whole(Cursor::new(format!("id,city\n1,{}", "a".repeat(bytes))));
    assert_eq!(row(999_980)[0].len(), "2 ".len() + 1_000_000);
    assert_eq!(row(999_981), [too_long]);

    let endless = |start: &str, byte| read_whole(start.as_bytes().chain(io::repeat(byte)));
    assert_eq!(endless("id\n", b'a'), [too_long]);
    assert!(endless("[{", b' ')[0].starts_with("line 1: this is a JSON array."));
    assert!(endless("id\n\"", b'\n')[0].starts_with("line 2: a quote opens here and is not"));
}
