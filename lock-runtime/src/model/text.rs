use std::fmt::{self, Write};
use std::ops::Deref;
use std::sync::Arc;

/// A string that is cheap to clone, and free when it is a literal.
#[derive(Clone)]
pub(crate) enum Text {
    Static(&'static str),
    Shared(Arc<str>),
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Static(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text {}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Displays text with whatever could steer a terminal or forge a log line escaped.
pub(crate) struct Plain<'a>(pub &'a str);

impl Plain<'_> {
    pub fn escapes(c: char) -> bool {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if Self::escapes(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
