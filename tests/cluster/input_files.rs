//! `append` and `table load`, with files as people save them.

use std::io::Write;

use tailrace_harness::await_value;

use crate::support::*;

#[test]
fn append_converts_text_and_refuses_input_without_lines() {
    let cluster = in_memory();
    let utf16 = Vec::from_iter("\u{feff}one\r\ntwo\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    run(&cluster, "append s", &utf16);
    run(&cluster, "append s --encoding windows-1252", b"cr\xe8me\n");
    run(&cluster, "append s", b"cr\xe8me\r!\n");
    let latin = b"{\"value\": \"\xe8\"}";
    assert_fails(&attempt(&cluster, "append s --json", latin), 1, "Give its --encoding");
    assert_fails(&attempt(&cluster, "append s --encoding morse", b"a"), 2, "windows-1252");

    let file = cluster.dir.path().join("input");
    for (input, cause) in [(&b"one\rtwo\r"[..], "CR alone"), (b"\x1f\x8b\x08\0\na\n", "gzip")] {
        assert_fails(&attempt(&cluster, "append s", input), 1, cause);
        std::fs::write(&file, input).unwrap();
        assert_fails(&attempt(&cluster, &format!("append new {}", file.display()), b""), 1, cause);
    }
    assert_eq!(run(&cluster, "read s", b""), b"one\ntwo\ncr\xc3\xa8me\ncr\xe8me\r!\n");
    assert_fails(&attempt(&cluster, "read new", b""), 1, "there is no stream");
}

#[test]
fn each_line_of_a_slow_pipe_is_stored_before_the_next_comes() {
    let cluster = in_memory();
    let (mut append, mut acks) = spawn(&cluster, "append s --acks --encoding latin1");
    run(&cluster, "table create t --key id", b"");
    let (mut load, _output) = spawn(&cluster, "table load t -");
    load.0.stdin.as_mut().unwrap().write_all(b"ID,town\r\n").unwrap();
    for number in 1..=2 {
        writeln!(append.0.stdin.as_mut().unwrap(), "{number}").unwrap();
        assert_eq!(json_lines(next_line(&mut acks).as_bytes())[0]["line"], number);
        write!(load.0.stdin.as_mut().unwrap(), "{number},Ely\r\n").unwrap();
        let get = || attempt(&cluster, &format!("table get t {number}"), b"");
        await_value("the row", || get().status.success().then_some(())).unwrap();
    }
}

#[test]
fn a_sheet_with_a_title_and_decimal_commas_sorts_by_value() {
    let cluster = in_memory();
    run(&cluster, "table create t --key item", b"");
    run(&cluster, "index create t price --field price --type float", b"");
    let sheet = b"Item;Prices\r\nitem;price\r\ndesk;1.250\r\ncr\xe8me;4,5\r\npen;30\r\n";
    let mut line = String::from("table load t -");
    for (named, flag) in [
        ("--encoding", " --encoding windows-1252"),
        ("--skip 1", " --skip 1"),
        ("--decimal-comma", " --decimal-comma"),
    ] {
        assert_fails(&attempt(&cluster, &line, sheet), 1, named);
        line += flag;
    }
    run(&cluster, &line, sheet);
    let rows = json_lines(&run(&cluster, "table lookup t price", b""));
    let rows = rows.iter().map(|row| ["item", "price"].map(|name| row[name].as_str().unwrap()));
    assert_eq!(Vec::from_iter(rows), [["crème", "4.5"], ["pen", "30"], ["desk", "1250"]]);
}

#[test]
fn a_load_counts_the_rows_that_replaced_an_earlier_one_of_its_file() {
    let cluster = in_memory();
    run(&cluster, "table create t --key id", b"");
    let said = |file: &str| text(&attempt(&cluster, "table load t -", file.as_bytes()).stderr);
    assert_eq!(said("id,name\n1,cap\n2,nib\n"), "loaded 2 rows into t\n");
    assert_eq!(
        said("id,name\n1,pen\n1,ink\n1,pad\n"),
        "loaded 3 rows into t, of which 2 replaced an earlier row of the file\n"
    );
    assert_eq!(run(&cluster, "table get t 1", b""), b"{\"id\":\"1\",\"name\":\"pad\"}\n");
}
