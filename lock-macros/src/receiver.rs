//! Renames `self`, for code that runs after `self` was moved into a variable.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};

pub const RENAMED: &str = "__self";

/// Leaves alone `self::` paths, `{self}` in a `use`, and nested functions, which have their own.
pub fn rename(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut renamed = TokenStream::new();
    let mut in_item = false;
    while let Some(mut token) = tokens.next() {
        let next = tokens.peek();
        let starts_path = matches!(next, Some(TokenTree::Punct(p)) if p.as_char() == ':');
        match &token {
            TokenTree::Ident(word) if word == "use" || word == "fn" => {
                in_item |= !matches!(next, Some(TokenTree::Group(_))) || word == "use";
            }
            TokenTree::Ident(word) if word == "self" && !in_item && !starts_path => {
                token = Ident::new(RENAMED, word.span()).into();
            }
            TokenTree::Group(group) if in_item => {
                in_item = group.delimiter() != proc_macro2::Delimiter::Brace
            }
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), rename(group.stream()));
                inner.set_span(group.span());
                token = inner.into();
            }
            TokenTree::Punct(p) if p.as_char() == ';' => in_item = false,
            _ => {}
        }
        renamed.extend([token]);
    }
    renamed
}
