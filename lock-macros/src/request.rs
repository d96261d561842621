//! Turns the options into the expression that builds a call's request.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use crate::options::{Key, Keys, Mode, Options, Release, TypeArg, string_literal};

/// A span that errors point at as they would at `tokens`, but that lints know to be a macro's.
pub fn at(tokens: &impl Spanned) -> Span {
    Span::mixed_site().located_at(tokens.span())
}

/// A span covers one token only, so an error about all of `expr` needs its first and its last.
fn borrowed(expr: &Expr) -> TokenStream {
    let last = expr.to_token_stream().into_iter().last();
    let operand = quote_spanned!(at(&last)=> (#expr));
    quote_spanned!(at(expr)=> &#operand)
}

pub fn request(options: &Options, function: &Ident) -> TokenStream {
    let Options { runtime, timeout, .. } = options;
    let support = quote!(#runtime::__private);
    let mut element = element(options, &support);

    let path = format!("::{}", function.unraw());
    element = match &options.desc {
        None => {
            quote!(#support::static_desc(#element, ::core::concat!(::core::module_path!(), #path)))
        }
        Some(desc) if string_literal(desc).is_some() => {
            quote!(#support::static_desc(#element, #desc))
        }
        Some(desc) => {
            let desc = borrowed(desc);
            quote!(#element.desc(#desc))
        }
    };
    if let Some(fingerprint) = options.replay.as_ref().and_then(|it| it.fingerprint.as_ref())
        && !matches!(fingerprint, Expr::Tuple(parts) if parts.elems.is_empty())
    {
        let fingerprint = borrowed(fingerprint);
        element = quote!(#support::fingerprint(#element, #fingerprint));
    }
    let count = |count: &Expr| quote!(#support::count(#count));
    let settings = [
        (quote!(ttl), options.ttl.as_ref().map(ToTokens::to_token_stream)),
        (quote!(max_hold), options.max_hold.as_ref().map(ToTokens::to_token_stream)),
        (quote!(min_hold), options.min_hold.as_ref().map(ToTokens::to_token_stream)),
        (quote!(fail_open), options.fail_open.as_ref().map(ToTokens::to_token_stream)),
        (quote!(max_waiters), options.max_waiters.as_ref().map(count)),
        match &options.mode {
            Mode::Exclusive => (quote!(), None),
            Mode::Shared => (quote!(shared), Some(quote!())),
            Mode::Permits(permits) => (quote!(permits), Some(count(permits))),
        },
    ];
    element.extend(
        settings
            .into_iter()
            .filter_map(|(method, value)| value.map(|value| quote!(.#method(#value)))),
    );

    let timeout = match timeout {
        Some(timeout) => quote!(#support::timeout(#timeout)),
        None => quote!(#support::None),
    };
    let call = match options.service.as_ref().map(borrowed) {
        Some(service) => quote!(#support::Call::on(#element, #timeout, #service)),
        None => quote!(#support::Call::new(#element, #timeout)),
    };
    match options.release {
        Release::Wait => call,
        Release::Background => quote!(#call.released_in_background()),
    }
}

/// Text that names a function, and tells it from another of its name in its module.
pub fn identity(function: &Ident) -> TokenStream {
    let name = format!("::{} (line ", function.unraw());
    quote_spanned!(at(function)=> ::core::concat!(::core::module_path!(), #name, ::core::line!(), ")"))
}

fn element(options: &Options, support: &TokenStream) -> TokenStream {
    let runtime = &options.runtime;
    let lock_type = match &options.lock_type {
        TypeArg::Name(name) => quote!(&#runtime::LockType::new(#name)),
        TypeArg::Value(value) => borrowed(value),
    };
    let empty = quote!(#support::element(#lock_type));
    let add = |function: TokenStream, element: TokenStream, text: &Expr| {
        let text = borrowed(text);
        quote!(#support::#function(#element, #text))
    };
    match &options.keys {
        Keys::Iterated(keys) => quote!(#support::keys(#empty, #keys)),
        Keys::Listed(keys) => keys.iter().fold(empty, |element, key| match key {
            Key::Whole(key) => add(quote!(key), element, key),
            Key::Parts(parts) => {
                let begun = quote!(#support::begin_key(#element));
                parts.iter().fold(begun, |element, part| add(quote!(part), element, part))
            }
        }),
    }
}
