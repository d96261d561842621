//! Processes of a released commit beside today's, on one Redis. `tests/scripts/released` runs this.

mod format_2;
mod format_3;
mod locks;
mod values_and_reservations;

use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug)]
enum Version {
    Released,
    Current,
}

impl Version {
    const BOTH_WAYS: [[Self; 2]; 2] =
        [[Self::Released, Self::Current], [Self::Current, Self::Released]];

    fn command(self, peer: &str) -> Command {
        Command::new(match self {
            Self::Released => PathBuf::from(
                std::env::var("RELEASED_PEERS").expect("tests/scripts/released sets this"),
            )
            .join(format!("released_{peer}")),
            Self::Current => Path::new(env!("CARGO_BIN_EXE_peer")).with_file_name(peer),
        })
    }
}
