//! Qualifiers, macros and names round the function.

use std::panic::Location;

use lock_runtime::business_lock;

use crate::probe::{Outcome, is_held, run};

#[test]
fn made_by_macro_rules() {
    macro_rules! locked {
        ($name:ident($id:ident: $ty:ty) -> $output:ty, $kind:literal, $key:expr, $wait:expr, $body:block) => {
            #[business_lock(type = $kind, key = $key, timeout = $wait)]
            async fn $name($id: $ty) -> $output $body
        };
    }

    macro_rules! attributed {
        ($item:item) => {
            #[business_lock(type = "T", key = 1)]
            $item
        };
    }

    locked!(parts(id: &str) -> Outcome<bool>, "T", (id, 2), "1s", { Ok(is_held("a:2")) });
    locked!(sum(id: u32) -> Outcome<bool>, "T", id + 1, 1, { Ok(is_held(id + 1)) });
    attributed!(
        fn whole() -> Outcome<bool> {
            Ok(is_held(1))
        }
    );

    run(async {
        assert!(parts("a").await.unwrap());
        assert!(sum(1).await.unwrap());
        assert!(whole().unwrap());
    });
}

#[test]
fn unsafe_and_extern() {
    #[business_lock(type = "T", key = id, or_else = |_| false)]
    unsafe extern "C" fn now(id: u32) -> bool {
        is_held(id)
    }

    #[business_lock(type = "T", key = unsafe { *id })]
    async unsafe fn later(id: *const u32) -> Outcome<bool> {
        Ok(is_held(unsafe { *id }))
    }

    let id = 1;
    // SAFETY: `id` outlives the call.
    assert!(run(async { unsafe { now(id) && later(&raw const id).await.unwrap() } }));
}

#[test]
fn track_caller() {
    #[track_caller]
    #[business_lock(type = "T", key = 1)]
    fn above() -> Outcome<(bool, u32)> {
        Ok((is_held(1), Location::caller().line()))
    }

    #[business_lock(type = "T", key = 1)]
    #[track_caller]
    fn below() -> Outcome<(bool, u32)> {
        Ok((is_held(1), Location::caller().line()))
    }

    run(async {
        assert_eq!(above().unwrap(), (true, line!()));
        assert_eq!(below().unwrap(), (true, line!()));
    });
}

#[test]
fn inner_attributes_and_items() {
    #[business_lock(type = "T", key = 1)]
    async fn work() -> Outcome<bool> {
        //! Documented from the inside.
        #![expect(non_snake_case)]
        use crate::probe::is_held as held;
        const KEY: u32 = 1;

        let Held = held(KEY);
        Ok(Held)
    }

    assert!(run(work()).unwrap());
}

#[test]
fn variables_named_as_the_expansions_are() {
    #[business_lock(type = "T", key = __request)]
    async fn work(__request: u32, __guard: u32, __exit: u32, __output: u32) -> Outcome<u32> {
        #![allow(clippy::used_underscore_binding)]
        Ok(u32::from(is_held(__request)) + __guard + __exit + __output)
    }

    assert_eq!(run(work(1, 2, 3, 4)).unwrap(), 10);
}

#[no_implicit_prelude]
mod shadowed {
    #![allow(dead_code)]

    struct Ok;
    struct Err;
    struct Some;
    struct Box;
    struct Result;
    mod core {}
    mod lock_runtime {}

    #[::lock_runtime::business_lock(type = "T", key = (1, 2), ttl = 5, permits = 2, guard = lease)]
    pub async fn later() -> crate::probe::Outcome<bool> {
        ::core::result::Result::Ok(lease.is_held())
    }

    #[::lock_runtime::business_lock(type = "T", keys = 1..3, or_else = |_| false, guard = lease)]
    pub fn now() -> bool {
        lease.is_held()
    }
}

#[test]
fn shadowed_names() {
    assert!(run(async { shadowed::later().await.unwrap() && shadowed::now() }));
}
