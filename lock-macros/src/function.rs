//! Checks that the item can be locked, and gathers its attributes.

use proc_macro2::{Span, TokenStream};
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, GenericArgument, ItemFn, Meta, PathArguments, Result, ReturnType,
    TraitItemFn, Type, TypeParamBound,
};

use crate::borrows::first_borrowed;
use crate::options::{Finishes, Options, Response};
use crate::{boxed, unchecked};

pub struct Function {
    pub item: ItemFn,
    /// From the top down.
    pub locks: Vec<Options>,
}

impl Function {
    pub fn parse(arguments: TokenStream, tokens: &TokenStream) -> Result<Self> {
        let mut item = parse_item(tokens)?;
        let mut locks = vec![Options::parse(arguments, Span::call_site())?];
        for (arguments, span) in take_stacked(&mut item) {
            locks.push(Options::parse(arguments, span)?);
        }
        if let Some(constness) = item.sig.constness {
            return Err(Error::new_spanned(
                constness,
                "a `const fn` cannot take a lock; remove `const`",
            ));
        }
        if item.sig.asyncness.is_none() && boxed::future_of(&mut item.block).is_none() {
            check_synchronous(&item, &locks)?;
        } else if let Some(finishes) = Finishes::of(&locks)
            && let Some(argument) = first_borrowed(&item.sig)
        {
            return Err(Error::new_spanned(argument, why_it_cannot_borrow(finishes)));
        }
        locks.iter().try_for_each(|lock| unchecked::refuse(&item, lock))?;
        Ok(Self { item, locks })
    }
}

fn why_it_cannot_borrow(finishes: Finishes) -> String {
    let (cause, instead) = match finishes {
        Finishes::OnCancel(_) => (r#"on_cancel = "finish""#, "remove `on_cancel`"),
        Finishes::Remember(_) => ("remember", r#"write `on_cancel = "abort"`"#),
    };
    format!(
        "with `{cause}` the body may outlive its caller, so it cannot borrow; take this by value, or in an \
         `Arc`; or {instead}, and put `lock_runtime::finishing` round the whole request"
    )
}

/// Removes the function's other `business_lock` attributes, and gives their arguments. Left there,
/// each would wrap this one's work, and they would lock from the bottom up.
pub fn take_stacked(item: &mut ItemFn) -> Vec<(TokenStream, Span)> {
    let is_lock = |attribute: &mut Attribute| {
        attribute.path().segments.last().is_some_and(|last| last.ident == "business_lock")
    };
    let arguments = |attribute: Attribute| match attribute.meta {
        Meta::List(list) => (list.tokens, list.path.span()),
        other => (TokenStream::new(), other.path().span()),
    };
    item.attrs.extract_if(.., is_lock).map(arguments).collect()
}

fn parse_item(tokens: &TokenStream) -> Result<ItemFn> {
    syn::parse2(tokens.clone()).map_err(|error| match syn::parse2::<TraitItemFn>(tokens.clone()) {
        Ok(TraitItemFn { sig, default: None, .. }) => Error::new_spanned(
            sig.ident,
            "this method has no body to lock; put the attribute on each implementation",
        ),
        _ if syn::parse2::<syn::Item>(tokens.clone()).is_ok() => Error::new(
            Span::call_site(),
            "`#[business_lock]` goes on a function or a method; move it to one",
        ),
        _ => error,
    })
}

fn check_synchronous(item: &ItemFn, locks: &[Options]) -> Result<()> {
    if let ReturnType::Type(_, output) = &item.sig.output
        && names_a_future(output)
    {
        let message = "this `fn` returns a future, so its lock would end before its work began; make it an `async fn`";
        return Err(Error::new_spanned(output, message));
    }
    for lock in locks {
        for (name, response) in [("on_lost", lock.on_lost), ("on_cancel", lock.on_cancel)] {
            if let Some((Response::Abort, span)) = response {
                let message = format!(
                    "a plain `fn` cannot be aborted; remove `{name}`, or make it an `async fn`"
                );
                return Err(Error::new(span, message));
            }
        }
    }
    if let Some(attribute) = track_caller(item)
        && let Some(replay) = locks.iter().find_map(|lock| lock.replay.as_ref())
    {
        let message = format!(
            "`{}` runs the body in a closure, which `#[track_caller]` does not reach; remove one",
            replay.keeping.name()
        );
        return Err(Error::new_spanned(attribute, message));
    }
    Ok(())
}

pub fn track_caller(item: &ItemFn) -> Option<&Attribute> {
    item.attrs.iter().find(|attribute| attribute.path().is_ident("track_caller"))
}

/// Catches what the compiler cannot be asked about, such as `impl Future`. The expansion has it
/// check the rest.
fn names_a_future(ty: &Type) -> bool {
    let is_future = |bound: &TypeParamBound| {
        let TypeParamBound::Trait(bound) = bound else { return false };
        bound.path.segments.last().is_some_and(|last| {
            last.ident == "Future" || last.ident == "IntoFuture" || last.ident == "TryFuture"
        })
    };
    match ty {
        Type::ImplTrait(opaque) => opaque.bounds.iter().any(is_future),
        Type::TraitObject(object) => object.bounds.iter().any(is_future),
        Type::Group(group) => names_a_future(&group.elem),
        Type::Paren(paren) => names_a_future(&paren.elem),
        Type::Path(path) => path.path.segments.last().is_some_and(|last| {
            match (last.ident.to_string().as_str(), &last.arguments) {
                ("BoxFuture" | "LocalBoxFuture", _) => true,
                ("Pin" | "Box" | "Result" | "Option", PathArguments::AngleBracketed(generics)) => {
                    matches!(generics.args.first(), Some(GenericArgument::Type(inner)) if names_a_future(inner))
                }
                _ => false,
            }
        }),
        _ => false,
    }
}
