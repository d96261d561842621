//! Functions whose body is only `Box::pin(async move { .. })`, as `#[async_trait]` leaves them.
//! The lock goes inside that future.

use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Block, Expr, ExprAsync, GenericArgument, Lifetime, Pat, PathArguments, ReturnType,
    Stmt, Type,
};

pub fn future_of(body: &mut Block) -> Option<&mut ExprAsync> {
    let [Stmt::Expr(Expr::Call(call), None)] = &mut body.stmts[..] else { return None };
    let Expr::Path(callee) = &*call.func else { return None };
    let mut names = callee.path.segments.iter().rev().map(|segment| &segment.ident);
    match call.args.first_mut()? {
        Expr::Async(future) if names.next()? == "pin" && names.next()? == "Box" => Some(future),
        _ => None,
    }
}

/// What the return type says about the boxed future.
#[derive(Default)]
pub struct Boxed {
    pub output: Option<Type>,
    pub from_async_trait: bool,
}

impl Boxed {
    pub fn read(output: &ReturnType) -> Self {
        let mut boxed = Self::default();
        boxed.visit_return_type_mut(&mut output.clone());
        boxed
    }
}

impl VisitMut for Boxed {
    fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
        if binding.ident == "Output" {
            self.output.get_or_insert_with(|| binding.ty.clone());
        }
    }

    fn visit_path_segment_mut(&mut self, segment: &mut syn::PathSegment) {
        if segment.ident.to_string().ends_with("BoxFuture")
            && let PathArguments::AngleBracketed(generics) = &segment.arguments
            && let Some(GenericArgument::Type(output)) = generics.args.last()
        {
            self.output.get_or_insert_with(|| output.clone());
        }
        visit_mut::visit_path_segment_mut(self, segment);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        self.from_async_trait |= lifetime.ident == "async_trait";
    }
}

/// Calls `wrap` with the user's own block, and the patterns that `#[async_trait]` has unpacked
/// the arguments into before it. Another attribute may have put more layers round them.
///
/// ```text
/// async move {
///     let __self = self;
///     let Path(id) = { let __arg1 = __arg1; __arg1 };
///     let __ret: R = { the user's block };
///     __ret
/// }
/// ```
pub fn with_users_block(
    future: &mut ExprAsync,
    wrap: impl FnOnce(Vec<(Vec<syn::Attribute>, &mut Pat)>, &mut Block),
) -> bool {
    let mut search = Search(Some(wrap));
    search.visit_expr_async_mut(future);
    search.0.is_none()
}

struct Search<F>(Option<F>);

impl<F: FnOnce(Vec<(Vec<syn::Attribute>, &mut Pat)>, &mut Block)> VisitMut for Search<F> {
    fn visit_expr_async_mut(&mut self, future: &mut ExprAsync) {
        self.visit_block_mut(&mut future.block);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let mut patterns = Vec::new();
        for statement in &mut block.stmts {
            let Stmt::Local(local) = statement else { continue };
            let holds_result = matches!(&local.pat, Pat::Type(typed) if match &*typed.pat {
                Pat::Ident(binding) => binding.ident == "__ret",
                other => matches!(other, Pat::Wild(_)),
            });
            match local.init.as_mut().map(|init| &mut *init.expr) {
                Some(Expr::Block(users)) if holds_result => {
                    return self.0.take().map_or((), |wrap| wrap(patterns, &mut users.block));
                }
                _ => patterns.push((local.attrs.clone(), &mut local.pat)),
            }
        }
        visit_mut::visit_block_mut(self, block);
    }
}
