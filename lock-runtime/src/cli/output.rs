//! Writing to a terminal or a pipe, either of which may have gone.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;

use crate::model::Plain;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// JSON's own rules let through some characters that steer a terminal.
pub fn print_json(value: &Value) -> io::Result<()> {
    let mut text = String::new();
    for c in value.to_string().chars() {
        if Plain::escapes(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    print(&(text + "\n"))
}

pub fn note(message: impl Display) {
    to_stderr(&format!("lockctl: {}\n", Plain(&message.to_string())));
}

pub fn to_stderr(text: &str) {
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Lines up the columns, and escapes every cell.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| Plain(&cell).to_string())).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max();
        // One very long cell should not push every other row apart.
        widest.unwrap_or(0).min(48)
    });
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
