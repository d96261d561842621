//! Makes the body own every argument, so that all of them drop before the release, and in the
//! order in which they would have.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, FnArg, Ident, ItemFn, Pat, PatIdent, ReceiverKind, Signature, Type, parse_quote,
};

use crate::boxed::{self, Boxed};
use crate::receiver;

/// In the order of their declaration, so they drop last to first.
#[derive(Default)]
pub struct Arguments(Vec<Variable>);

struct Variable {
    cfgs: Vec<Attribute>,
    name: Ident,
    mutable: bool,
}

impl Arguments {
    /// Also names the arguments that have no name, since only a name can be moved.
    pub fn of(signature: &mut Signature) -> Self {
        let mut arguments = Self::default();
        for input in &mut signature.inputs {
            match input {
                FnArg::Receiver(receiver)
                    if matches!(receiver.kind, ReceiverKind::Reference(..)) => {}
                FnArg::Receiver(receiver) => arguments.0.push(Variable {
                    cfgs: Vec::new(),
                    name: receiver.self_token.into(),
                    mutable: receiver.mutability.is_some(),
                }),
                FnArg::Typed(typed) if matches!(*typed.ty, Type::Reference(_)) => {}
                FnArg::Typed(typed) => arguments.add(&typed.attrs, &mut typed.pat),
            }
        }
        arguments
    }

    pub fn add(&mut self, attributes: &[Attribute], pattern: &mut Pat) {
        let cfgs: Vec<_> = attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("cfg"))
            .cloned()
            .collect();
        let named = bindings(pattern);
        // What a pattern leaves unbound drops after its bindings, first to last.
        let mut unnamed = Vec::new();
        name_the_unbound(pattern, self.0.len(), &mut unnamed);
        let unnamed = unnamed.into_iter().rev().map(|name| (name, false));
        let variable = |(name, mutable)| Variable { cfgs: cfgs.clone(), name, mutable };
        self.0.extend(unnamed.chain(named).map(variable));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|variable| variable.name == name)
    }

    /// For a `move` closure or async block, which drops its captures in the order of first mention.
    pub fn capture(&self) -> TokenStream {
        let mentions = self.0.iter().rev().map(|Variable { cfgs, name, .. }| {
            quote!(#(#cfgs)* #[allow(clippy::used_underscore_binding)] let _ = &#name;)
        });
        mentions.collect()
    }

    /// For a body that stays inline.
    pub fn rebind_all(&self) -> TokenStream {
        self.0.iter().map(Variable::rebind).collect()
    }

    /// A write to a capture that only its destructor reads is reported as unused, and one to a
    /// local is not. Later arguments become locals too, which keeps the order.
    pub fn rebind_mutable(&self) -> TokenStream {
        let stays_captured = |variable: &&Variable| !variable.mutable || variable.name == "self";
        self.0.iter().skip_while(stays_captured).map(Variable::rebind).collect()
    }
}

impl Variable {
    fn rebind(&self) -> TokenStream {
        let Self { cfgs, name, mutable } = self;
        let new_name =
            if name == "self" { Ident::new(receiver::RENAMED, name.span()) } else { name.clone() };
        let mutability = mutable.then(|| quote!(mut));
        // The borrows keep `unused_mut` and `unused_variables` quiet about either binding.
        quote! {
            #(#cfgs)*
            #[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
            let #mutability #new_name = {
                let _ = &#mutability #name;
                #name
            };
            #(#cfgs)*
            #[allow(clippy::used_underscore_binding)]
            let _ = &#mutability #new_name;
        }
    }
}

/// The variables that the user's patterns bind. `#[async_trait]` moves some into the body.
pub fn named(mut item: ItemFn) -> Vec<Ident> {
    let mut bound = Vec::new();
    for input in &mut item.sig.inputs {
        if let FnArg::Typed(typed) = input {
            bound.extend(bindings(&mut typed.pat));
        }
    }
    if Boxed::read(&item.sig.output).from_async_trait
        && let Some(future) = boxed::future_of(&mut item.block)
    {
        boxed::with_users_block(future, |patterns, _| {
            bound.extend(patterns.into_iter().flat_map(|(_, pattern)| bindings(pattern)));
        });
    }
    let mut arguments = Vec::new();
    for (name, _) in bound {
        let text = name.to_string();
        let is_generated = text == "__self" || text.starts_with("__arg");
        // A unit struct's pattern looks like a variable's.
        if !is_generated && !text.starts_with(char::is_uppercase) && !arguments.contains(&name) {
            arguments.push(name);
        }
    }
    arguments
}

/// Each variable that a pattern binds, and whether it is `mut`.
fn bindings(pattern: &mut Pat) -> Vec<(Ident, bool)> {
    struct Bindings(Vec<(Ident, bool)>);

    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            let mutable = binding.mutability.is_some() && binding.by_ref.is_none();
            self.0.push((binding.ident.clone(), mutable));
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    let mut found = Bindings(Vec::new());
    found.visit_pat_mut(pattern);
    found.0
}

/// A field of a struct cannot always be moved out, so only whole values and tuples' are named.
fn name_the_unbound(pattern: &mut Pat, offset: usize, names: &mut Vec<Ident>) {
    if !matches!(pattern, Pat::Rest(_)) && bindings(pattern).is_empty() {
        let name = format_ident!("unnamed{}", offset + names.len(), span = Span::mixed_site());
        // In parentheses, `#[instrument]` does not take it for an argument to record.
        *pattern = parse_quote!((#name));
        names.push(name);
    } else if let Pat::Tuple(tuple) = pattern {
        tuple.elems.iter_mut().for_each(|element| name_the_unbound(element, offset, names));
    }
}
