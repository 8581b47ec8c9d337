//! Keeps the module mapped after an unload: its fork and exit handlers and its threads' destructors outlive that.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
