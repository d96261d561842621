//! Each function is compared with the same one without the attribute.

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_runtime::business_lock;

use crate::probe::{Noisy, Outcome, is_held, locks, pause, run, take_drops};

struct Wrapped(Noisy);

struct Pair {
    bound: Noisy,
    _unbound: Noisy,
}

macro_rules! methods {
    ($(#[$attribute:meta])* $($async:ident)?) => {
        $(#[$attribute])*
        $($async)? fn call(
            self,
            first: Noisy,
            _: Noisy,
            (_left, _, _right, _): (Noisy, Noisy, Noisy, Noisy),
            Wrapped(_inner): Wrapped,
            Wrapped(_): Wrapped,
            mut last: Wrapped,
        ) -> Outcome {
            let _local = Noisy("local");
            last.0.0 = "last";
            self.0.outcome().and(first.outcome())?;
            Noisy("temporary").outcome()
        }
    };
}

macro_rules! call {
    ($receiver:ident) => {
        $receiver(Noisy("self")).call(
            Noisy("first"),
            Noisy("unnamed"),
            (Noisy("left"), Noisy("second"), Noisy("right"), Noisy("fourth")),
            Wrapped(Noisy("inner")),
            Wrapped(Noisy("unnamed inner")),
            Wrapped(Noisy("renamed")),
        )
    };
}

#[track_caller]
fn assert_same_order_under_the_lock(without: impl FnOnce(), with: impl FnOnce()) {
    without();
    let expected: Vec<_> = take_drops().into_iter().map(|(name, _)| (name, true)).collect();
    assert!(!expected.is_empty());
    locks().scope_blocking(with);
    assert_eq!(take_drops(), expected);
    assert!(!is_held(1));
}

macro_rules! compare {
    ($test:ident, [$($attributes:tt)*], [$($qualifiers:tt)*], $finish:expr) => {
        #[test]
        fn $test() {
            struct Without(Noisy);
            struct With(Noisy);

            #[allow(clippy::unused_async, clippy::needless_pass_by_value)]
            impl Without {
                methods!($($qualifiers)*);
            }

            impl With {
                methods!($($attributes)* $($qualifiers)*);
            }

            assert_same_order_under_the_lock(
                || $finish(call!(Without)).unwrap(),
                || $finish(call!(With)).unwrap(),
            );
        }
    };
}

compare!(asynchronous, [#[business_lock(type = "T", key = 1)]], [async], run);
compare!(plain, [#[business_lock(type = "T", key = 1)]], [], std::convert::identity);
compare!(inline, [#[business_lock(type = "T", key = 1)]], [#[track_caller]], std::convert::identity);
compare!(
    stacked,
    [#[business_lock(type = "T", key = 2)] #[business_lock(type = "T", key = 1)]],
    [async],
    run
);
compare!(
    stacked_inline,
    [#[business_lock(type = "T", key = 2)] #[business_lock(type = "T", key = 1)]],
    [#[track_caller]],
    std::convert::identity
);

#[test]
fn under_async_trait() {
    #[async_trait]
    trait Calls: Sized {
        async fn without(self, first: Noisy, _: Noisy, Wrapped(_inner): Wrapped) -> Outcome {
            let _local = Noisy("local");
            first.outcome()
        }

        #[business_lock(type = "T", key = 1)]
        async fn with(self, first: Noisy, _: Noisy, Wrapped(_inner): Wrapped) -> Outcome {
            let _local = Noisy("local");
            first.outcome()
        }
    }

    impl Calls for Noisy {}

    assert_same_order_under_the_lock(
        || run(Noisy("self").without(Noisy("a"), Noisy("b"), Wrapped(Noisy("c")))).unwrap(),
        || run(Noisy("self").with(Noisy("a"), Noisy("b"), Wrapped(Noisy("c")))).unwrap(),
    );
}

#[test]
fn when_cancelled() {
    async fn without(_first: Noisy, _: Noisy) -> Outcome {
        let _local = Noisy("local");
        pause().await;
        Ok(())
    }

    #[business_lock(type = "T", key = 1)]
    async fn with(_first: Noisy, _: Noisy) -> Outcome {
        let _local = Noisy("local");
        pause().await;
        Ok(())
    }

    assert_same_order_under_the_lock(
        || assert!(without(Noisy("a"), Noisy("b")).now_or_never().is_none()),
        || {
            assert!(with(Noisy("a"), Noisy("b")).now_or_never().is_none());
            assert!(is_held(1), "the cancel delay keeps it");
            locks().advance(std::time::Duration::from_secs(2));
        },
    );
}

#[test]
fn what_a_struct_pattern_leaves_unbound_drops_after_the_release() {
    #[business_lock(type = "T", key = 1)]
    async fn take(Pair { bound, .. }: Pair) -> Outcome {
        bound.outcome()
    }

    run(take(Pair { bound: Noisy("bound"), _unbound: Noisy("unbound") })).unwrap();
    assert_eq!(take_drops(), [("bound", true), ("unbound", false)]);
}
