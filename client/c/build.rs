//! Gives the shared library its name. The number rises only if a program that was linked before could no longer run.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtailrace.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
