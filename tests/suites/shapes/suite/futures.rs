use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::rc::Rc;

use futures_util::future::BoxFuture;
use lock_runtime::{LockError, business_lock};

use crate::probe::{Outcome, assert_held, is_held, pause, run, send};

#[test]
fn send_although_the_options_borrow_what_is_not() {
    #[business_lock(type = "T", key = Rc::new(id), desc = format_args!("item {id}"), guard = lease)]
    #[business_lock(type = "U", keys = names.iter().map(Rc::new))]
    async fn work(id: u32, names: &[&str]) -> Outcome<bool> {
        pause().await;
        Ok(lease.is_held() && is_held(id))
    }

    assert!(run(send(work(1, &["a"]))).unwrap());
}

#[test]
fn neither_body_nor_result_has_to_be_send() {
    #[business_lock(type = "T", key = id)]
    async fn work(id: Rc<u32>) -> Outcome<Rc<u32>> {
        pause().await;
        assert_held(&id);
        Ok(id)
    }

    assert_eq!(*run(work(Rc::new(1))).unwrap(), 1);
}

#[test]
fn the_size_grows_by_a_constant() {
    async fn without<const N: usize>() -> Outcome<bool> {
        let buffer = [0_u8; N];
        pause().await;
        Ok(is_held(black_box(&buffer).len()))
    }

    #[business_lock(type = "T", key = N)]
    async fn with<const N: usize>() -> Outcome<bool> {
        let buffer = [0_u8; N];
        pause().await;
        Ok(is_held(black_box(&buffer).len()))
    }

    fn growth<const N: usize>() -> usize {
        size_of_val(&with::<N>()) - size_of_val(&without::<N>())
    }

    assert!(growth::<4096>() <= 128, "{}", growth::<4096>());
    assert_eq!(growth::<4096>(), growth::<8192>());
    // A small body shares its room with the wait for the lock, which sets a floor.
    assert!(size_of_val(&with::<1>()) <= 768, "{}", size_of_val(&with::<1>()));
    assert!(run(with::<4096>()).unwrap());
}

#[test]
fn boxed_by_hand() {
    #[business_lock(type = "T", key = name)]
    fn spelt_out(name: String) -> Pin<Box<dyn Future<Output = Outcome<bool>> + Send>> {
        Box::pin(async move {
            pause().await;
            Ok(is_held(name))
        })
    }

    #[business_lock(type = "T", key = depth)]
    fn recursive(depth: u32) -> BoxFuture<'static, Result<bool, LockError>> {
        Box::pin(async move {
            if depth == 0 { Ok((0..3).all(is_held)) } else { recursive(depth - 1).await }
        })
    }

    assert!(run(spelt_out("a".into())).unwrap());
    assert!(run(recursive(2)).unwrap());
}
