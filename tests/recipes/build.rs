//! Takes the recipes from the manual, and makes a weakened copy that the tests must catch.

use std::path::PathBuf;
use std::{env, fs};

const PAGE: &str = "../../docs/recipes.md";
const WEAKENINGS: [(&str, &str); 4] = [
    (r#"on_cancel = "finish""#, r#"on_cancel = "abort""#),
    (r#"on_lost = "finish""#, r#"on_lost = "abort""#),
    (r#"timeout = "30m""#, "timeout = 0"),
    ("fingerprint = order,", "fingerprint = (),"),
];

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).unwrap();
    let blocks = page.split("```rust").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let code: String = blocks.collect();
    let weakened = WEAKENINGS.iter().fold(code.clone(), |code, (old, new)| code.replace(old, new));

    let directory = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(directory.join("written.rs"), code).unwrap();
    fs::write(directory.join("weakened.rs"), weakened).unwrap();
}
