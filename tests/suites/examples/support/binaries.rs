use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

pub fn path(example: &str) -> &'static Path {
    static BINARIES: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(build);
    &BINARIES[example]
}

/// Has nothing to compile under `tests/run`, which uses the same features.
fn build() -> HashMap<String, PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--exclude", "lock-bench"]);
    cargo.args(["--examples", "--message-format=json"]);
    // A relative CARGO_TARGET_DIR is meant from the workspace's root.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    // Cargo sets these for a test, and some build scripts run again when they change.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let binary = |message: Value| {
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages.map(Result::unwrap).filter_map(binary).collect()
}
