//! Takes the recipes from the manual, and makes two altered copies of them.

use std::path::PathBuf;
use std::{env, fs};

const PAGE: &str = "../../../docs/recipes.md";

/// The stock recipe with only `type`, `key` and `timeout`, and a `max_hold` that a test can wait for.
const SHORT: &[(&str, &str)] = &[
    (r#"sku, timeout = 5, guard = lease, on_lost = "finish""#, "sku, timeout = 5"),
    ("db::stock(sku, &lease)", "db::stock(sku, None)"),
    ("left - 1, &lease", "left - 1, None"),
    (r#"max_hold = "15m""#, r#"max_hold = "10s""#),
];

/// Mistakes that the tests must catch.
const WEAKENED: &[(&str, &str)] = &[
    ("fingerprint = cents", r#"fingerprint = (), on_cancel = "abort", on_lost = "abort""#),
    (r#"timeout = "30m""#, "timeout = 0"),
    ("db::has_order(order_id)", "db::has_order(0)"),
    (r#", remember = "10m", fingerprint = seats"#, ""),
    ("db::charge_for(&reservation).await?.ok_or(error)", "Err(error)"),
    ("lease.keep_for(db::rows(tenant))", "{ drop(lease); db::rows(tenant) }"),
];

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).unwrap();
    let blocks = page.split("```rust").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let written: String = blocks.collect();

    let directory = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    for (name, edits) in [("written", &[][..]), ("short", SHORT), ("weakened", WEAKENED)] {
        let code = edits.iter().fold(written.clone(), |code, (old, new)| {
            assert!(code.contains(old), "{PAGE} no longer has: {old}");
            code.replace(old, new)
        });
        fs::write(directory.join(name).with_extension("rs"), code).unwrap();
    }
}
