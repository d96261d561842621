//! Refuses an argument that could change a kept answer, and that nothing compares.
//!
//! A value belongs to its key. So with such an argument, a call could get another request's answer.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Error, Ident, ItemFn, LitStr, Result};

use crate::arguments;
use crate::options::{Keeping, Key, Keys, Options, Replay};

pub fn refuse(item: &ItemFn, lock: &Options) -> Result<()> {
    let (Some(Replay { keeping, fingerprint: None, .. }), Keys::Listed(keys)) =
        (&lock.replay, &lock.keys)
    else {
        return Ok(());
    };
    let mut checked = variables(lock.service.to_token_stream(), false);
    checked.extend(keys.iter().flat_map(|key| match key {
        Key::Whole(key) => variables(key.to_token_stream(), false),
        Key::Parts(parts) => variables(quote!(#(#parts),*), false),
    }));
    let mut unchecked = arguments::named(item.clone());
    unchecked.retain(|argument| !checked.contains(&argument.unraw().to_string()));
    let Some(first) = unchecked.first() else { return Ok(()) };

    let names = Vec::from_iter(unchecked.iter().map(Ident::to_string));
    // Of several, some are usually a pool or a client, which cannot be compared.
    let (them, none_does) = match &names[..] {
        [_] => ("it", "it does not change"),
        _ => ("those that change the answer", "none changes"),
    };
    let fix = match (keeping, &names[..]) {
        (Keeping::Remember, [name]) => {
            format!("write `fingerprint = {name}` to refuse such a call, or put it in `key`")
        }
        (Keeping::Remember, _) => {
            format!("list {them} in `fingerprint = (..)`, or put them in `key`")
        }
        (Keeping::Cache, _) => format!("put {them} in `key`"),
    };
    let message = format!(
        "nothing checks `{}`, so with `{}` a call could get the answer to another request; {fix}; \
         if {none_does} the answer, write `fingerprint = ()`",
        names.join("`, `"),
        keeping.name(),
    );
    Err(Error::new(first.span(), message))
}

/// The names that an expression reads as variables, and not as fields, methods or parts of a path.
fn variables(expr: TokenStream, in_macro: bool) -> Vec<String> {
    let tokens = Vec::from_iter(expr);
    let sign = |at: Option<usize>| match tokens.get(at?)? {
        TokenTree::Punct(sign) => Some((sign.as_char(), sign.spacing())),
        _ => None,
    };
    let names = tokens.iter().enumerate().flat_map(|(at, token)| {
        let before = (sign(at.checked_sub(2)), sign(at.checked_sub(1)));
        match token {
            TokenTree::Group(group) => {
                variables(group.stream(), in_macro || matches!(before, (None, Some(('!', _)))))
            }
            TokenTree::Ident(name) => match (before, sign(Some(at + 1))) {
                ((Some(('.', Spacing::Joint)), Some(('.', _))), _) => {
                    vec![name.unraw().to_string()]
                }
                ((_, Some(('.', _))) | (Some((':', _)), Some((':', _))), _) => Vec::new(),
                (_, Some((':', _))) => Vec::new(),
                _ => vec![name.unraw().to_string()],
            },
            TokenTree::Literal(text) if in_macro => syn::parse2::<LitStr>(text.to_token_stream())
                .map_or_else(|_| Vec::new(), |text| placeholders(&text.value())),
            _ => Vec::new(),
        }
    });
    names.collect()
}

/// The names in a format string's braces.
fn placeholders(format: &str) -> Vec<String> {
    let name = |rest: &str| Some(rest[..rest.find(['}', ':'])?].trim_end().to_owned());
    format.replace("{{", "").split('{').skip(1).filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_year(expr: &str) -> bool {
        variables(expr.parse().unwrap(), false).contains(&"year".to_owned())
    }

    #[test]
    fn only_a_use_of_the_variable_counts() {
        for expr in [
            "year",
            "&r#year.0",
            "f(a, [year])",
            "sum(0..year)",
            "Span { end: year }",
            "Span { year }",
            r#"format!("{a}:{year:04}")"#,
            r#"format!("{{{year}}}")"#,
        ] {
            assert!(reads_year(expr), "{expr}");
        }
        for expr in [
            "years",
            "order.year",
            "now()?.year()",
            "dates::year()",
            "year::FIRST",
            "Span { year: 1 }",
            r#""{year}""#,
            r#"format!("year {{year}}")"#,
        ] {
            assert!(!reads_year(expr), "{expr}");
        }
    }
}
