//! The `#[business_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

mod arguments;
mod borrows;
mod boxed;
mod duration;
mod expand;
mod function;
mod habits;
mod options;
mod receiver;
mod refusal;
mod request;
mod streams;
mod unchecked;

use proc_macro::TokenStream;

#[doc = include_str!("business_lock.md")]
#[proc_macro_attribute]
pub fn business_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    match function::Function::parse(arguments.clone().into(), &item.clone().into()) {
        Ok(function) => expand::expand(habits::warn(function)),
        Err(error) => refusal::refuse(error, arguments.into(), item.into()),
    }
    .into()
}
