//! WebAssembly guests.

use tailrace_flow_logic::{Guest, Scope};

fn guest(body: &str) -> Result<Guest, String> {
    let imports = ["emit", "fail"]
        .map(|name| format!(r#"(import "tailrace" "{name}" (func ${name} (param i32 i32)))"#));
    Guest::compile(format!("(module {} {body})", imports.concat()).as_bytes(), 10_000, 1 << 17)
}

#[test]
fn a_guest_keeps_nothing_between_records() {
    let counter = r#"(memory (export "memory") 1) (global $n (mut i32) (i32.const 48)) (func (export "process")
        (global.set $n (i32.add (global.get $n) (i32.const 1)))
        (i32.store8 (i32.const 0) (i32.add (i32.load8_u (i32.const 0)) (global.get $n)))
        (call $emit (i32.const 0) (i32.const 1)))"#;
    let guest = guest(counter).unwrap();
    for _ in 0..2 {
        assert_eq!(guest.run(b"", b"", &Scope::default()).unwrap().records, [b"1"]);
    }
}

#[test]
fn a_guest_that_breaks_a_rule_is_refused_or_stopped() {
    let process = |body| {
        format!(
            r#"(memory (export "memory") 1) (data (i32.const 0) "why") (func $own (export "process") {body})"#
        )
    };
    for (body, expected) in [
        ("(nonsense)".into(), "it is not WebAssembly"),
        (r#"(memory (export "memory") 1)"#.into(), "must export"),
        (r#"(import "wasi" "clock" (func))"#.into(), "clock"),
        (r#"(memory (export "memory") 3)"#.into(), "128 KiB of memory"),
        ("(func $spin (loop (br 0))) (start $spin)".into(), "cannot start"),
        (process("(call $own)"), "stack"),
        (process("(call $emit (i32.const -1) (i32.const 9))"), "out of bounds"),
        (process("(loop (call $emit (i32.const 0) (i32.const 0)) (br 0))"), "fuel"),
        (process("(call $fail (i32.const 0) (i32.const 3))"), "the guest has failed: why"),
    ] {
        let fault =
            guest(&body).and_then(|guest| guest.run(b"", b"", &Scope::default())).unwrap_err();
        assert!(fault.contains(expected), "{fault} lacks {expected}");
    }
}
