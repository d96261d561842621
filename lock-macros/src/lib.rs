//! The `#[business_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

mod arguments;
mod boxed;
mod duration;
mod expand;
mod function;
mod options;
mod receiver;
mod request;

use proc_macro::TokenStream;

#[doc = include_str!("business_lock.md")]
#[proc_macro_attribute]
pub fn business_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = proc_macro2::TokenStream::from(item);
    let expanded = function::Function::parse(arguments.into(), &mut item).map(expand::expand);
    // With the item still there, its callers and the IDE see no follow-on errors.
    let with_item = |error: syn::Error| [error.into_compile_error(), item].into_iter().collect();
    expanded.unwrap_or_else(with_item).into()
}
