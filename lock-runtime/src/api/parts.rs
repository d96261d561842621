//! The text of a key of several parts.

use std::fmt::{Display, Write};

/// The text of `key = (a, b)`, for a list of `keys` that is made at run time and for
/// [`Lease::fence_for`](crate::Lease::fence_for). It takes a tuple of up to 12 `Display` values.
///
/// `format!("{a}:{b}")` names another lock when a part has a `:` or a `\` in it.
///
/// ```
/// use lock_runtime::{LockError, business_lock, parts};
///
/// #[business_lock(type = "STOCK", keys = skus.iter().map(|sku| parts((warehouse, sku))))]
/// fn pick(warehouse: u32, skus: &[&str]) -> Result<(), LockError> {
///     Ok(())
/// }
///
/// assert_eq!(parts((7, "shoe:42")), r"7:shoe\:42");
/// ```
///
/// If a part is empty, so is the text, and locking it gives
/// [`LockError::InvalidKey`](crate::LockError::InvalidKey).
pub fn parts(parts: impl Tuple) -> String {
    parts.with_parts(|parts| {
        let mut key = String::new();
        for part in parts {
            let mut text = String::new();
            if write!(text, "{part}").is_err() || text.is_empty() {
                return String::new();
            }
            append_part(&mut key, &text);
        }
        key
    })
}

pub(super) fn append_part(key: &mut String, part: &str) {
    key.extend((!key.is_empty()).then_some(':'));
    for c in part.chars() {
        key.extend(matches!(c, ':' | '\\').then_some('\\'));
        key.push(c);
    }
}

#[diagnostic::on_unimplemented(message = "`parts` takes a tuple of `Display` values, not `{Self}`")]
pub trait Tuple {
    fn with_parts(&self, join: impl FnOnce(&[&dyn Display]) -> String) -> String;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$first: Display, $($rest: Display),*> Tuple for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "each part is named after its type")]
            fn with_parts(&self, join: impl FnOnce(&[&dyn Display]) -> String) -> String {
                let ($first, $($rest),*) = self;
                join(&[$first, $($rest),*])
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
