//! Warns of what is legal but seldom meant: the habits of a Java annotation, and a stream that
//! outlives its lock.
//!
//! A macro can warn only by using something deprecated, so a suspect literal becomes
//! `{ #[deprecated(note = "..")] const NAME: () = (); let () = NAME; literal }`.

use proc_macro2::Span;
use quote::{ToTokens, quote};
use syn::{Expr, Ident};

use crate::duration::DurationArg;
use crate::function::Function;
use crate::options::{Key, Keys, Options, string_literal};
use crate::{arguments, streams};

pub fn warn(mut function: Function) -> Function {
    let receiver = function.item.sig.receiver().map(|_| "self".to_owned());
    let named = arguments::named(function.item.clone());
    let arguments = Vec::from_iter(receiver.into_iter().chain(named.iter().map(Ident::to_string)));
    for Options { keys, timeout, ttl, min_hold, max_hold, replay, .. } in &mut function.locks {
        for key in if let Keys::Listed(keys) = keys { &mut keys[..] } else { &mut [] } {
            match key {
                Key::Whole(key) => check_key(key, &arguments),
                Key::Parts(parts) => parts.iter_mut().for_each(|part| check_key(part, &arguments)),
            }
        }
        let span = replay.as_mut().map(|replay| &mut replay.span);
        [timeout, ttl, min_hold, max_hold]
            .into_iter()
            .flatten()
            .chain(span)
            .for_each(check_duration);
    }
    if function.locks.iter().all(|lock| lock.guard.is_none())
        && let Some(stream) = streams::named_in(&function.item.sig.output)
    {
        let note = "the lock ends when this function returns, before its stream begins; \
                    add `guard = lease`, and return `lease.keep_for(stream)`";
        function.locks[0].warning =
            Some(with_warning("STREAM_OUTLIVES_LOCK", stream, note, &quote!()));
    }
    function
}

fn with_warning(name: &str, at: Span, note: &str, value: &dyn ToTokens) -> Expr {
    let name = Ident::new(name, at);
    Expr::Verbatim(quote!(::core::convert::identity({
        #[deprecated(note = #note)]
        const #name: () = ();
        let () = #name;
        #value
    })))
}

fn check_duration(duration: &mut DurationArg) {
    let &mut DurationArg::Seconds(number, at) = duration else { return };
    if looks_like_milliseconds(number) {
        let meant = humantime::format_duration(std::time::Duration::from_millis(number));
        let read = humantime::format_duration(std::time::Duration::from_secs(number));
        let note = format!(
            "a bare number is seconds, so this is {read}; for milliseconds write \"{meant}\", or else \"{number}s\""
        );
        let warned = with_warning("SECONDS_NOT_MILLISECONDS", at, &note, duration);
        *duration = DurationArg::Computed(Box::new(warned));
    }
}

/// People count seconds in minutes, hours and days, and milliseconds in halves of a second.
fn looks_like_milliseconds(number: u64) -> bool {
    const DAY: u64 = 86_400;
    let whole_hours = number.is_multiple_of(3600) && number <= DAY;
    let whole_days = number.is_multiple_of(DAY) && number <= 366 * DAY;
    let round = number.is_multiple_of(500) || number > 1000 && !number.is_multiple_of(60);
    round && !whole_hours && !whole_days
}

fn check_key(key: &mut Expr, arguments: &[String]) {
    let Some(literal) = string_literal(key) else { return };
    if let Some(advice) = advice(&literal.value(), arguments) {
        let note = format!("this key is plain text, so every call takes the same lock; {advice}");
        *key = with_warning("KEY_IS_PLAIN_TEXT", literal.span(), &note, key);
    }
}

/// What to write instead, if the text seems meant to be filled in.
fn advice(text: &str, arguments: &[String]) -> Option<String> {
    text.match_indices(['#', '{']).find_map(|(start, mark)| {
        let rest = text[start + 1..].trim_start_matches(['#', '{']);
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let (path, after) = rest.split_at(end.unwrap_or(rest.len()));
        let head = path.split('.').next().unwrap_or_default();
        let argument = arguments.iter().find(|name| folded(name) == folded(head));
        let positional = matches!(head.as_bytes(), [b'p' | b'a', b'0'..=b'9']);
        let dotted =
            path.trim_end_matches('.').contains('.') && head.starts_with(char::is_alphabetic);
        // A Cluster hash tag, as in "{shop}:all", comes first.
        let placeholder =
            mark == "{" && after.starts_with(['}', ':']) && start > 0 && !arguments.is_empty();
        let expr = match argument {
            Some(name) => format!("{name}{}", &path[head.len()..]),
            None if dotted => path.to_owned(),
            None if positional || placeholder => arguments.first()?.clone(),
            None => return None,
        };
        Some(if text.len() - path.len() <= "#{}".len() {
            format!("write the expression without quotes, as in `key = {expr}`")
        } else {
            format!("write its parts, as in `key = (\"text\", {expr})`, or use `format!`")
        })
    })
}

/// Java's `userId` is Rust's `user_id`.
fn folded(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_java_would_write_are_suspect() {
        let suspect = [500, 1000, 1500, 3000, 5000, 30_000, 60_000, 900_000, 3_600_000, 86_400_000];
        let ordinary = [0, 5, 30, 100, 300, 600, 900, 1200, 1800, 3600, 18_000, 86_400, 432_000];
        assert!(suspect.into_iter().all(looks_like_milliseconds));
        assert!(!ordinary.into_iter().any(looks_like_milliseconds));
    }

    #[test]
    fn keys_that_expect_to_be_filled_in_are_suspect() {
        let arguments = ["user".to_owned(), "order_id".to_owned()];
        for (key, expr) in [
            ("#user.id", "`key = user.id`"),
            ("#orderId", "`key = order_id`"),
            ("#{user.id}", "`key = user.id`"),
            ("${orderId}", "`key = order_id`"),
            ("#entity.code", "`key = entity.code`"),
            ("#p0", "`key = user`"),
            ("{user}", "`key = user`"),
            ("order:{user}", "(\"text\", user)"),
            ("order:{}", "format!"),
            ("'order:' + #orderId", "(\"text\", order_id)"),
        ] {
            assert!(advice(key, &arguments).is_some_and(|advice| advice.contains(expr)), "{key}");
        }
        for key in ["all", "user", "#general", "issue#42", "#1.5", "C#", "{shop}:all", "a{", "锁#"]
        {
            assert_eq!(advice(key, &arguments), None, "{key}");
        }
        assert_eq!(advice("job:{nightly}", &[]), None);
    }
}
