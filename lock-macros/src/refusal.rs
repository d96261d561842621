//! What is emitted after a mistake: its error, and enough of the item that no other follows.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Error, ItemFn, parse_quote};

use crate::function::take_stacked;

pub fn refuse(error: Error, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let error = error.into_compile_error();
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else { return quote!(#error #item) };
    let stacked = take_stacked(&mut function).into_iter().map(|(arguments, _)| arguments);
    let guards = stacked.chain([arguments]).filter_map(guard_name);
    // The compiler accepts any use of a variable that is bound to an error.
    function.block.stmts.insert(0, parse_quote!(let (#(#guards,)*) = #error;));
    function.into_token_stream()
}

fn guard_name(arguments: TokenStream) -> Option<Ident> {
    let tokens: Vec<_> = arguments.into_iter().collect();
    tokens.windows(3).find_map(|window| match window {
        [TokenTree::Ident(option), TokenTree::Punct(sign), TokenTree::Ident(name)]
            if option == "guard" && sign.as_char() == '=' =>
        {
            syn::parse2(name.to_token_stream()).ok()
        }
        _ => None,
    })
}
