//! Parses and checks what stands between the attribute's parentheses.

use std::collections::HashMap;
use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Result, Token, parse_quote};

use crate::duration::DurationArg;

const NAMES: [&str; 24] = [
    "type",
    "key",
    "keys",
    "timeout",
    "ttl",
    "max_hold",
    "min_hold",
    "desc",
    "service",
    "guard",
    "map_err",
    "or_else",
    "on_lost",
    "on_cancel",
    "remember",
    "cache",
    "fingerprint",
    "on_replay",
    "release",
    "fail_open",
    "max_waiters",
    "shared",
    "permits",
    "crate",
];

/// Two options that exclude each other, and how to choose.
const CONFLICTS: [(&str, &str, &str); 10] = [
    ("key", "keys", "put every key in `keys = [a, b]`"),
    ("map_err", "or_else", "`map_err` makes the error, and `or_else` the whole return value"),
    ("shared", "permits", "readers are unlimited, and permit holders are counted"),
    ("remember", "keys", "a value belongs to one key"),
    ("remember", "shared", "only a holder that is alone can do the work once"),
    ("remember", "permits", "only a holder that is alone can do the work once"),
    (
        "remember",
        "cache",
        "`cache` is for work that is safe to repeat, and `remember` for the rest",
    ),
    ("cache", "keys", "a value belongs to one key"),
    ("cache", "shared", "only a holder that is alone can fill it"),
    ("cache", "permits", "only a holder that is alone can fill it"),
];

const RESPONSES: [(&str, Response); 2] = [("abort", Response::Abort), ("finish", Response::Finish)];
const RELEASES: [(&str, Release); 2] =
    [("wait", Release::Wait), ("background", Release::Background)];

pub struct Options {
    pub lock_type: TypeArg,
    pub keys: Keys,
    pub timeout: Option<DurationArg>,
    pub ttl: Option<DurationArg>,
    pub max_hold: Option<DurationArg>,
    pub min_hold: Option<DurationArg>,
    pub desc: Option<Expr>,
    pub service: Option<Expr>,
    pub guard: Option<Ident>,
    pub exit: Exit,
    pub on_lost: Option<(Response, Span)>,
    pub on_cancel: Option<(Response, Span)>,
    pub replay: Option<Replay>,
    pub release: Release,
    pub fail_open: Option<Expr>,
    pub max_waiters: Option<Expr>,
    pub mode: Mode,
    pub runtime: Path,
    /// An expression that draws a warning about the function as a whole.
    pub warning: Option<Expr>,
}

/// How a function's value is kept, and given to later calls.
pub struct Replay {
    pub keeping: Keeping,
    /// Where the option's name is written.
    pub option: Span,
    pub span: DurationArg,
    pub fingerprint: Option<Expr>,
    pub on_replay: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeping {
    Remember,
    Cache,
}

impl Keeping {
    pub fn name(self) -> &'static str {
        match self {
            Self::Remember => "remember",
            Self::Cache => "cache",
        }
    }
}

pub enum TypeArg {
    Name(LitStr),
    Value(Box<Expr>),
}

pub enum Keys {
    Listed(Vec<Key>),
    Iterated(Box<Expr>),
}

pub enum Key {
    Whole(Box<Expr>),
    Parts(Vec<Expr>),
}

pub enum Exit {
    From,
    MapErr(Expr),
    OrElse(Expr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Wait,
    Background,
}

/// What becomes of a body when its lease is lost, or its caller is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Response {
    Abort,
    Finish,
}

pub enum Mode {
    Exclusive,
    Shared,
    Permits(Box<Expr>),
}

/// The options by name, before their values are understood.
struct Given(HashMap<&'static str, (Span, Expr)>);

impl Given {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut given = HashMap::new();
        while !input.is_empty() {
            let legal =
                || format!("the options are {}", NAMES.map(|name| format!("`{name}`")).join(", "));
            let ident = Ident::parse_any(input).map_err(|error| {
                Error::new(error.span(), format!("expected `name = value`; {}", legal()))
            })?;
            let fail = |message: String| Err(Error::new(ident.span(), message));
            let Some(name) = NAMES.into_iter().find(|name| ident.unraw() == name) else {
                return fail(format!("unknown option `{ident}`; {}", legal()));
            };
            if given.contains_key(name) {
                return fail(format!("`{name}` is given twice; remove one"));
            }
            for (a, b, advice) in CONFLICTS {
                if name == a && given.contains_key(b) || name == b && given.contains_key(a) {
                    return fail(format!("`{a}` and `{b}` cannot be used together; {advice}"));
                }
            }
            let has_value = input.parse::<Option<Token![=]>>()?.is_some()
                && !input.is_empty()
                && !input.peek(Token![,]);
            let value = match (name, has_value) {
                ("shared", true) => {
                    return fail("`shared` takes no value; write it alone, or leave it out".into());
                }
                ("shared" | "fail_open", false) => parse_quote!(true),
                (_, false) => return fail(format!("`{name}` needs a value; write `{name} = ..`")),
                (_, true) => input.parse()?,
            };
            given.insert(name, (ident.span(), value));
            if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                return Err(input.error("expected `,` between options"));
            }
        }
        Ok(Self(given))
    }

    fn take(&mut self, name: &str) -> Option<Expr> {
        self.0.remove(name).map(|(_, value)| ungroup(value))
    }

    /// A duration, which if it is a literal must not be less than `least`.
    fn duration(&mut self, name: &str, least: Duration, rule: &str) -> Result<Option<DurationArg>> {
        let Some(expr) = self.take(name) else { return Ok(None) };
        let duration = DurationArg::parse(&expr)?;
        if duration.is_below(least) {
            return Err(Error::new_spanned(expr, format!("`{name}` must be {rule}")));
        }
        Ok(Some(duration))
    }

    fn replay(&mut self) -> Result<Option<Replay>> {
        let (fingerprint, on_replay) = (self.take("fingerprint"), self.take("on_replay"));
        for keeping in [Keeping::Remember, Keeping::Cache] {
            if let Some(&(option, _)) = self.0.get(keeping.name())
                && let Some(span) =
                    self.duration(keeping.name(), Duration::from_millis(1), r#"at least `"1ms"`"#)?
            {
                return Ok(Some(Replay { keeping, option, span, fingerprint, on_replay }));
            }
        }
        let stray =
            fingerprint.map(|it| ("fingerprint", it)).or(on_replay.map(|it| ("on_replay", it)));
        let Some((name, expr)) = stray else { return Ok(None) };
        Err(Error::new_spanned(
            expr,
            format!(r#"`{name}` needs a value to replay; add `remember = "24h"`"#),
        ))
    }

    /// One of two strings.
    fn choice<T>(&mut self, name: &str, choices: [(&str, T); 2]) -> Result<Option<(T, Span)>> {
        let Some(expr) = self.take(name) else { return Ok(None) };
        let message = format!("`{name}` is `{:?}` or `{:?}`", choices[0].0, choices[1].0);
        let chosen = string_literal(&expr).and_then(|text| {
            let (_, choice) = choices.into_iter().find(|(word, _)| text.value() == *word)?;
            Some((choice, text.span()))
        });
        chosen.map(Some).ok_or_else(|| Error::new_spanned(expr, message))
    }

    fn count(&mut self, name: &str, least: i128) -> Result<Option<Expr>> {
        let Some(expr) = self.take(name) else { return Ok(None) };
        let allowed = match &expr {
            Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => {
                number.base10_parse::<i128>()? >= least
            }
            Expr::Lit(_) | Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), .. }) => false,
            _ => true,
        };
        if !allowed {
            return Err(Error::new_spanned(
                expr,
                format!("`{name}` must be a whole number of at least {least}"),
            ));
        }
        Ok(Some(expr))
    }
}

/// Why a function's body outlives its caller, and where that is written.
#[derive(Clone, Copy)]
pub enum Finishes {
    OnCancel(Span),
    Remember(Span),
}

impl Finishes {
    /// Stacked locks share one body, so what one of them says holds for all.
    pub fn of(locks: &[Options]) -> Option<Self> {
        let written = |response| {
            locks.iter().find_map(|lock| lock.on_cancel.filter(|(given, _)| *given == response))
        };
        match (written(Response::Finish), written(Response::Abort)) {
            (Some((_, option)), _) => Some(Self::OnCancel(option)),
            (None, Some(_)) => None,
            (None, None) => locks.iter().find_map(Options::remembers).map(Self::Remember),
        }
    }
}

impl Options {
    fn remembers(&self) -> Option<Span> {
        self.replay.as_ref().filter(|it| it.keeping == Keeping::Remember).map(|it| it.option)
    }

    /// `stack` is all the function's locks. The loss of any would stop a body that is to run once.
    pub fn response_to_loss(&self, stack: &[Self]) -> Response {
        let runs_once = |lock: &Self| {
            lock.remembers().is_some() && !matches!(lock.on_lost, Some((Response::Abort, _)))
        };
        match self.on_lost {
            Some((written, _)) => written,
            None if self.replay.is_some() || stack.iter().any(runs_once) => Response::Finish,
            None => Response::Abort,
        }
    }

    /// `attribute` is where a missing option is reported.
    pub fn parse(tokens: TokenStream, attribute: Span) -> Result<Self> {
        let mut given = Given::parse.parse2(tokens)?;
        let missing = |message| Error::new(attribute, message);
        let lock_type = given.take("type").ok_or_else(|| {
            missing(r#"missing `type`; name what is locked, as in `type = "ORDER"`"#)
        })?;
        let keys = match (given.take("key"), given.take("keys")) {
            (Some(key), _) => Keys::Listed(vec![parse_key(key)?]),
            (_, Some(keys)) => parse_keys(keys)?,
            _ => {
                return Err(missing(
                    "missing `key`; say which one is locked, as in `key = order.id` or `keys = [from, to]`",
                ));
            }
        };
        Ok(Self {
            lock_type: parse_type(lock_type)?,
            keys,
            timeout: given.duration("timeout", Duration::ZERO, "")?,
            ttl: given.duration(
                "ttl",
                Duration::from_millis(100),
                r#"at least `"100ms"`, or there is no time to renew it"#,
            )?,
            max_hold: given.duration(
                "max_hold",
                Duration::from_nanos(1),
                "more than zero; leave it out for no limit",
            )?,
            min_hold: given.duration("min_hold", Duration::ZERO, "")?,
            desc: given.take("desc"),
            service: given.take("service"),
            guard: given.take("guard").map(parse_guard).transpose()?,
            exit: given
                .take("map_err")
                .map(Exit::MapErr)
                .or(given.take("or_else").map(Exit::OrElse))
                .unwrap_or(Exit::From),
            on_lost: given.choice("on_lost", RESPONSES)?,
            on_cancel: given.choice("on_cancel", RESPONSES)?,
            replay: given.replay()?,
            release: given
                .choice("release", RELEASES)?
                .map_or(Release::Wait, |(release, _)| release),
            fail_open: given.take("fail_open"),
            max_waiters: given.count("max_waiters", 0)?,
            mode: match (given.count("permits", 1)?, given.take("shared")) {
                (Some(permits), _) => Mode::Permits(Box::new(permits)),
                (_, Some(_)) => Mode::Shared,
                _ => Mode::Exclusive,
            },
            runtime: given.take("crate").map_or(Ok(parse_quote!(::lock_runtime)), parse_crate)?,
            warning: None,
        })
    }
}

/// Looks through the invisible brackets that `macro_rules!` puts round a fragment.
fn ungroup(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungroup(*group.expr),
        other => other,
    }
}

pub fn string_literal(expr: &Expr) -> Option<&LitStr> {
    match expr {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}

fn parse_type(expr: Expr) -> Result<TypeArg> {
    let Some(literal) = string_literal(&expr) else { return Ok(TypeArg::Value(Box::new(expr))) };
    let name = literal.value();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        let message = "a type's name is made of ASCII letters, digits, `_`, `-` and `.`; \
                       for another key prefix, use `LockType::new(\"NAME\").prefix(\"..\")`";
        return Err(Error::new_spanned(literal, message));
    }
    Ok(TypeArg::Name(literal.clone()))
}

const LIST_OR_PARTS: &str =
    "write `keys = [a, b]` for several locks, or `key = (a, b)` for one key of several parts";

fn parse_keys(expr: Expr) -> Result<Keys> {
    match expr {
        Expr::Array(list) => {
            list.elems.into_iter().map(parse_key).collect::<Result<_>>().map(Keys::Listed)
        }
        Expr::Reference(list) if matches!(*list.expr, Expr::Array(_)) => parse_keys(*list.expr),
        Expr::Tuple(parts) => Err(Error::new_spanned(parts, LIST_OR_PARTS)),
        iterable => Ok(Keys::Iterated(Box::new(iterable))),
    }
}

fn parse_key(expr: Expr) -> Result<Key> {
    let empty = |at: &dyn quote::ToTokens| {
        Error::new_spanned(
            at,
            "a key cannot be empty; for one lock over the whole type, write `key = \"all\"`",
        )
    };
    let filled = |expr: Expr| match ungroup(expr) {
        expr if string_literal(&expr).is_some_and(|text| text.value().is_empty()) => {
            Err(empty(&expr))
        }
        expr => Ok(expr),
    };
    match ungroup(expr) {
        Expr::Tuple(parts) if parts.elems.is_empty() => Err(empty(&parts)),
        Expr::Tuple(parts) => {
            parts.elems.into_iter().map(filled).collect::<Result<_>>().map(Key::Parts)
        }
        list @ Expr::Array(_) => Err(Error::new_spanned(list, LIST_OR_PARTS)),
        whole => filled(whole).map(Box::new).map(Key::Whole),
    }
}

fn parse_guard(expr: Expr) -> Result<Ident> {
    match &expr {
        Expr::Path(path) => path.path.get_ident().filter(|name| *name != "self").cloned(),
        _ => None,
    }
    .ok_or_else(|| Error::new_spanned(&expr, "`guard` names a variable, as in `guard = lease`"))
}

fn parse_crate(expr: Expr) -> Result<Path> {
    match expr {
        Expr::Path(path) => Ok(path.path),
        other => Err(Error::new_spanned(
            other,
            "`crate` is a path without quotes, as in `crate = my_locks`",
        )),
    }
}
