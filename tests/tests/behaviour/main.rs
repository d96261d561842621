//! One suite, run unchanged in memory and on each kind of Redis deployment.

/// Makes four tests of each `async fn(backend)`, and checks that it leaves no key behind.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        on_every_store!(@store memory Memory $($test)*);
        on_every_store!(@store standalone Standalone $($test)*);
        on_every_store!(@store sentinel Sentinel $($test)*);
        on_every_store!(@store cluster Cluster $($test)*);
    };
    (@store $module:ident $kind:ident $($test:ident)*) => {
        mod $module {
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $test() {
                    let backend = lock_tests::Backend::new(lock_tests::Kind::$kind);
                    lock_tests::soon(super::$test(&backend)).await;
                    backend.assert_clean().await;
                }
            )*
        }
    };
}

mod exclusion;
mod lease;
mod modes;
mod queue;
mod reentry;
mod release;
mod several_keys;
