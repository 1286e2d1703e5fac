//! The header that is checked in is the one that the sources give.

use std::fs;

#[test]
fn the_header_is_up_to_date() {
    let root = env!("CARGO_MANIFEST_DIR");
    let config = cbindgen::Config::from_file(format!("{root}/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(format!("{root}/src/lib.rs"));
    let (mut header, new) = (Vec::new(), concat!(env!("CARGO_TARGET_TMPDIR"), "/tailrace.h"));
    builder.generate().unwrap().write(&mut header);
    fs::write(new, &header).unwrap();
    let old = fs::read(format!("{root}/include/tailrace.h")).unwrap_or_default();
    assert!(old == header, "if the change only adds, copy {new} to client/c/include");
}
