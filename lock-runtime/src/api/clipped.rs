//! Displays a value up to a limit, so that a huge one costs no more than one that fits.

use std::fmt::{self, Display, Write};

const USUAL_BYTES: usize = 40;

pub(super) enum Written {
    Whole,
    Cut,
    /// The value's `Display` failed by itself.
    Failed,
}

pub(super) fn clipped(value: &dyn Display, most_bytes: usize) -> (String, Written) {
    let mut out = Limited { text: String::with_capacity(USUAL_BYTES), most_bytes, is_cut: false };
    let written = match write!(out, "{value}") {
        _ if out.is_cut => Written::Cut,
        Ok(()) => Written::Whole,
        Err(_) => Written::Failed,
    };
    (out.text, written)
}

/// As many whole characters as fit.
pub(super) fn cut(text: &str, most_bytes: usize) -> &str {
    (0..=most_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

struct Limited {
    text: String,
    most_bytes: usize,
    is_cut: bool,
}

impl Write for Limited {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = if self.is_cut { 0 } else { self.most_bytes - self.text.len() };
        self.text.push_str(cut(piece, room));
        self.is_cut |= piece.len() > room;
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}
