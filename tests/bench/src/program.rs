//! The processes that do the work: this program again, or its build against the released commit.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::contender::Contender;

static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/released"));
    // Cargo sets these for a program that it runs, and some build scripts run again when they change.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            script.env_remove(name);
        }
    }
    let output = script.arg("bench").stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "cannot build the release; --only can leave it out");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
});

pub fn command(contender: Contender, flag: &str, orders: &impl serde::Serialize) -> Command {
    let mut command = match contender {
        Contender::Released => Command::new(&*RELEASED),
        _ => Command::new(std::env::current_exe().unwrap()),
    };
    command.args([flag, &serde_json::to_string(orders).unwrap()]);
    command
}
