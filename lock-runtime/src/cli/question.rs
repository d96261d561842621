//! Asking before something is done that cannot be undone.

use std::io::{self, IsTerminal};

use super::output;

pub fn can_be_asked() -> bool {
    io::stdin().is_terminal()
}

pub fn is_answered_yes(question: &str) -> io::Result<bool> {
    output::to_stderr(&format!("{question} [y/N] "));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        output::to_stderr("\n");
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
