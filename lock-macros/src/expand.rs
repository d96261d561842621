//! Replaces a function's body with calls into the runtime. Nothing here can fail.

use proc_macro2::{Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, ReturnType, Stmt, Type, parse_quote, parse_quote_spanned};

use crate::arguments::Arguments;
use crate::boxed::{self, Boxed};
use crate::function::{Function, track_caller};
use crate::options::{Exit, Finishes, Options, Replay, Response};
use crate::receiver;
use crate::request::{at, identity, request};

/// How the body is run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Async,
    Closure,
    /// For `#[track_caller]`, which does not reach into a closure.
    Inline,
}

struct Wrapper<'a> {
    locks: &'a [Options],
    function: &'a Ident,
    output: Type,
    style: Style,
}

pub fn expand(Function { mut item, locks }: Function) -> TokenStream {
    let function = item.sig.ident.clone();
    let declared = match &item.sig.output {
        ReturnType::Type(_, output) => (**output).clone(),
        ReturnType::Default => parse_quote_spanned!(at(&function)=> ()),
    };
    let mut wrapper =
        Wrapper { locks: &locks, function: &function, output: declared, style: Style::Async };

    if item.sig.asyncness.is_some() {
        wrapper.wrap(&mut item.block, &Arguments::of(&mut item.sig));
    } else if let Some(future) = boxed::future_of(&mut item.block) {
        let Boxed { output, from_async_trait } = Boxed::read(&item.sig.output);
        wrapper.output = output.unwrap_or(parse_quote!(_));
        let wrapped = from_async_trait
            && boxed::with_users_block(future, |patterns, block| {
                let mut arguments = Arguments::default();
                patterns
                    .into_iter()
                    .for_each(|(attributes, pattern)| arguments.add(&attributes, pattern));
                wrapper.wrap(block, &arguments);
            });
        if !wrapped {
            wrapper.wrap(&mut future.block, &Arguments::default());
        }
    } else {
        wrapper.style = if track_caller(&item).is_some() { Style::Inline } else { Style::Closure };
        wrapper.wrap(&mut item.block, &Arguments::of(&mut item.sig));
    }
    item.into_token_stream()
}

impl Wrapper<'_> {
    fn wrap(&self, block: &mut Block, arguments: &Arguments) {
        // The braces carry the user's edition, which decides when a block's temporaries drop.
        // An empty statement keeps `unused_braces` quiet about them.
        block.stmts.insert(0, Stmt::Expr(Expr::Verbatim(quote!(;)), None));
        let mut body = block.to_token_stream();
        // `self` cannot be rebound under its own name.
        if self.style == Style::Inline && arguments.has("self") {
            body = receiver::rename(body);
        }
        for (depth, lock) in self.locks.iter().enumerate().rev() {
            let mut request = request(lock, self.function);
            if arguments.has(receiver::RENAMED) {
                request = receiver::rename(request);
            }
            let innermost = depth + 1 == self.locks.len();
            body = self.lock(lock, &request, arguments, innermost, &body);
        }
        if let Some(Options { runtime, .. }) = self.remembering() {
            body = quote_spanned! {Span::mixed_site()=> {
                let __refusal = &<#runtime::__private::Refusal as ::core::default::Default>::default();
                #body
            }};
        }
        // A plain `fn` always finishes.
        if let Some(finishes) = Finishes::of(self.locks).filter(|_| self.style == Style::Async) {
            body = self.finish_on_cancel(finishes, arguments, &body);
        }
        block.stmts = vec![Stmt::Expr(Expr::Verbatim(body), None)];
    }

    fn remembering(&self) -> Option<&Options> {
        self.locks.iter().find(|lock| lock.replay.is_some())
    }

    /// The function's answer for `__error`. A lock above must not remember what `or_else` makes of it.
    fn fail(&self) -> TokenStream {
        match self.remembering() {
            Some(_) => quote_spanned!(Span::mixed_site()=> __exit.fail(__refusal.note(__error))),
            None => quote_spanned!(Span::mixed_site()=> __exit.fail(__error)),
        }
    }

    /// It goes round all the locks, so that a body keeps those that are stacked above it too.
    ///
    /// ```text
    /// on_cancel_finish(async move { lock; body }).await
    /// ```
    fn finish_on_cancel(
        &self,
        finishes: Finishes,
        arguments: &Arguments,
        locked: &TokenStream,
    ) -> TokenStream {
        let runtime = &self.locks[0].runtime;
        let (finish, option) = match finishes {
            Finishes::OnCancel(option) => (quote!(on_cancel_finish), option),
            Finishes::Remember(option) => (quote!(remember_finish), option),
        };
        let (support, capture) = (quote!(#runtime::__private), arguments.capture());
        let (output, _) = self.nameable_output();
        let call = quote_spanned! {Span::mixed_site().located_at(option)=>
            __finish(async move {
                if let #support::Some(__never) = #support::output::<#output>().never() {
                    return __never;
                }
                #capture
                #locked
            })
        };
        quote_spanned! {Span::mixed_site()=> {
            use #support::#finish as __finish;
            #call.await
        }}
    }

    /// ```text
    /// let exit = exit::<R>();
    /// let request = Call::new(..);
    /// let guard = match request.lock().await { Ok(guard) => guard, Err(e) => return exit.fail(e) };
    /// match Guarded::new(guard, Abort, layer, async move { body }).await { Ok(r) => r, Err(e) => exit.fail(e) }
    /// ```
    fn lock(
        &self,
        lock: &Options,
        request: &TokenStream,
        arguments: &Arguments,
        innermost: bool,
        body: &TokenStream,
    ) -> TokenStream {
        let runtime = &lock.runtime;
        let support = quote!(#runtime::__private);
        let (exit, fail) = (self.exit(lock, &support), self.fail());
        let (acquire, store) = match &lock.replay {
            None => self.acquire(&support),
            Some(replay) => self.acquire_once(replay, arguments, &support),
        };
        let lease = lock
            .guard
            .iter()
            .map(|name| quote_spanned!(Span::mixed_site()=> let #name = __guard.lease();));
        let (capture, warning) = (arguments.capture(), lock.warning.iter());
        let rebind = innermost.then(|| match self.style {
            Style::Async | Style::Closure => arguments.rebind_mutable(),
            Style::Inline => arguments.rebind_all(),
        });
        let may_diverge = matches!(self.output, Type::Never(_))
            .then(|| quote!(#[allow(unreachable_code, clippy::diverging_sub_expression)]));

        let run = match self.style {
            Style::Async => {
                let on_lost = match lock.response_to_loss(self.locks) {
                    Response::Finish => quote!(Finish),
                    Response::Abort => quote!(Abort),
                };
                let above = Literal::usize_unsuffixed(self.locks.len() - 1);
                let layer = if innermost { quote!(Innermost(#above)) } else { quote!(Outer) };
                quote_spanned! {Span::mixed_site()=>
                    let __body = async move {
                        if let #support::Some(__never) = __output.never() {
                            #may_diverge
                            return __never;
                        }
                        #capture
                        #rebind
                        #body
                    };
                    match #support::Guarded::new(__guard, #support::OnLost::#on_lost, #support::Layer::#layer, __body).await {
                        #support::Ok(__result) => #store,
                        #support::Err(__error) => #fail,
                    }
                }
            }
            Style::Closure if lock.replay.is_some() => quote_spanned! {Span::mixed_site()=>
                let __result = __output.call(move || { #capture #rebind #body });
                #store
            },
            Style::Closure => {
                quote_spanned!(Span::mixed_site()=> __output.call(move || { #capture #rebind #body }))
            }
            Style::Inline => quote!(#rebind #body),
        };
        // These braces are of edition 2024, so the body's temporaries drop before the guard.
        quote_spanned! {Span::mixed_site()=> {
            #(#warning;)*
            #exit
            let __request = #request;
            #may_diverge
            #acquire
            #(#lease)*
            #run
        }}
    }

    /// The statement that binds the guard, and the expression that turns `__result` into the answer.
    fn acquire(&self, support: &TokenStream) -> (TokenStream, TokenStream) {
        let lock = if self.style == Style::Async { quote!(lock().await) } else { quote!(enter()) };
        let fail = self.fail();
        let acquire = quote_spanned! {Span::mixed_site()=>
            let __guard = match __request.#lock {
                #support::Ok(__guard) => __guard,
                #support::Err(__error) => return #fail,
            };
        };
        (acquire, quote_spanned!(Span::mixed_site()=> __result))
    }

    /// As [`acquire`](Self::acquire), with `remember` or `cache`.
    fn acquire_once(
        &self,
        Replay { keeping, span, on_replay, .. }: &Replay,
        arguments: &Arguments,
        support: &TokenStream,
    ) -> (TokenStream, TokenStream) {
        let (lock, store, wait) = match self.style {
            Style::Async => (quote!(lock_once), quote!(store), quote!(.await)),
            _ => (quote!(enter_once), quote!(store_blocking), quote!()),
        };
        let (function, (output, _)) = (identity(self.function), self.nameable_output());
        let fail = self.fail();
        let once = Ident::new(keeping.name(), Span::mixed_site());
        let mut replayed = quote_spanned!(Span::mixed_site()=> __result);
        if let Some(mark) = on_replay {
            replayed = quote!(#support::on_replay(#replayed, #mark));
        }
        if arguments.has(receiver::RENAMED) {
            replayed = receiver::rename(replayed);
        }
        let acquire = quote_spanned! {Span::mixed_site()=>
            let (__guard, __memo) = match __request.#lock(#support::codec::<#output>().#once(#span), #function)#wait {
                #support::Ok(#support::Turn::Run(__guard, __memo)) => (__guard, __memo),
                #support::Ok(#support::Turn::Replay(__result)) => return #replayed,
                #support::Err(__error) => return #fail,
            };
        };
        (acquire, quote_spanned!(Span::mixed_site()=> __memo.#store(__result, __refusal)#wait))
    }

    /// The return type with `_` for what cannot be named, and whether there was any such.
    fn nameable_output(&self) -> (Type, bool) {
        let (mut output, mut unnameable) = (self.output.clone(), InferUnnameable::default());
        unnameable.visit_type_mut(&mut output);
        (output, unnameable.found)
    }

    fn exit(&self, lock: &Options, support: &TokenStream) -> TokenStream {
        let (output, has_unnameable) = self.nameable_output();
        let exit = match &lock.exit {
            Exit::From => quote!(exit::<#output>()),
            Exit::MapErr(map) => quote!(map_err::<#output, _, _>(#map)),
            Exit::OrElse(fallback) => quote!(or_else::<#output, _>(#fallback)),
        };
        // Only `or_else` lets a plain function return a future. The compiler can be asked whether
        // a type is one, unless it has yet to infer a part of it.
        let may_be_future = self.style != Style::Async && matches!(lock.exit, Exit::OrElse(_));
        let refuse_future = (may_be_future && !has_unnameable).then(|| {
            quote_spanned!(at(&output)=> {
                use #support::{IfFuture as _, Otherwise as _};
                #support::refuse_future(__output.kind());
            })
        });
        quote_spanned!(Span::mixed_site()=> let (__exit, __output) = #support::#exit; #refuse_future)
    }
}

/// Replaces with `_` the types that can be written only in a signature.
#[derive(Default)]
struct InferUnnameable {
    found: bool,
}

impl VisitMut for InferUnnameable {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if matches!(ty, Type::ImplTrait(_) | Type::Never(_)) {
            *ty = parse_quote_spanned!(at(ty)=> _);
            self.found = true;
        } else {
            visit_mut::visit_type_mut(self, ty);
        }
    }
}
