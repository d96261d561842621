//! Finds the arguments that keep a body from outliving its caller.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, Lifetime, Signature, Type};

/// The first argument that is seen to borrow. The compiler finds those whose lifetime is hidden.
pub fn first_borrowed(signature: &Signature) -> Option<&FnArg> {
    signature.inputs.iter().find(|argument| match argument {
        FnArg::Receiver(receiver) => has_short_reference(receiver.to_token_stream()),
        FnArg::Typed(typed) => {
            let mut search = Search::default();
            search.visit_type_mut(&mut typed.ty.clone());
            search.found
        }
    })
}

fn has_short_reference(receiver: TokenStream) -> bool {
    let has = |test: &dyn Fn(TokenTree) -> bool| receiver.clone().into_iter().any(test);
    has(&|token| matches!(token, TokenTree::Punct(sign) if sign.as_char() == '&'))
        && !has(&|token| matches!(token, TokenTree::Ident(word) if word == "static"))
}

#[derive(Default)]
struct Search {
    found: bool,
}

impl VisitMut for Search {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::Reference(reference) if reference.lifetime.is_none() => self.found = true,
            // What a callback borrows is its own business.
            Type::Reference(_)
            | Type::Tuple(_)
            | Type::Array(_)
            | Type::Path(_)
            | Type::Group(_) => {
                visit_mut::visit_type_mut(self, ty);
            }
            _ => {}
        }
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        self.found |= lifetime.ident != "static";
    }
}
