//! A duration as the attribute takes it: seconds, a string, or any `Duration`.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, Result, UnOp};

pub enum DurationArg {
    /// A bare number, and where it stands.
    Seconds(u64, Span),
    Literal(Duration),
    Computed(Box<Expr>),
}

impl DurationArg {
    pub fn parse(expr: &Expr) -> Result<Self> {
        let fail = |message: &str| Error::new_spanned(expr, message);
        let forms = r#"write whole seconds such as `5`, a string such as `"250ms"` or `"1m 30s"`, or a `Duration`"#;
        let negative =
            || fail("a duration cannot be negative; to wait for ever, write `Duration::MAX`");
        let literal = match expr {
            Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }) => return Err(negative()),
            Expr::Lit(ExprLit { lit, .. }) => lit,
            _ => return Ok(Self::Computed(Box::new(expr.clone()))),
        };
        let duration = match literal {
            Lit::Int(number) if number.base10_digits().starts_with('-') => return Err(negative()),
            Lit::Int(number)
                if number.suffix().is_empty() || number.suffix().starts_with(['u', 'i']) =>
            {
                let too_long = |_| fail("this is too long; for no limit, write `Duration::MAX`");
                return Ok(Self::Seconds(number.base10_parse().map_err(too_long)?, number.span()));
            }
            Lit::Str(text) if text.value().trim_start().starts_with('-') => return Err(negative()),
            Lit::Str(text) => humantime::parse_duration(&text.value())
                .map_err(|_| fail(&format!("cannot read this duration; {forms}")))?,
            _ => return Err(fail(&format!("this is not a duration; {forms}"))),
        };
        Ok(Self::Literal(duration))
    }

    pub fn is_below(&self, limit: Duration) -> bool {
        match *self {
            Self::Seconds(seconds, _) => Duration::from_secs(seconds) < limit,
            Self::Literal(duration) => duration < limit,
            Self::Computed(_) => false,
        }
    }
}

impl ToTokens for DurationArg {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Computed(expr) => expr.to_tokens(tokens),
            Self::Seconds(seconds, _) => {
                Self::Literal(Duration::from_secs(*seconds)).to_tokens(tokens)
            }
            Self::Literal(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                tokens.extend(quote!(::core::time::Duration::new(#seconds, #nanos)));
            }
        }
    }
}
