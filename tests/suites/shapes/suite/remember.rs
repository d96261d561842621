//! `remember`, `on_cancel`, `release` and `parts` on several shapes of function.

use std::sync::Arc;

use lock_runtime::{LockError, LockService, business_lock, parts};

struct Shop {
    locks: LockService,
}

impl Shop {
    #[business_lock(type = "A", key = (id, name), service = self.locks, remember = 60, on_cancel = "abort", guard = lease)]
    async fn borrowing(&self, id: u32, name: &str) -> anyhow::Result<(String, i64)> {
        Ok((name.to_owned(), lease.fence()))
    }

    #[business_lock(
        type = "B",
        key = id.ok_or(LockError::ShutDown)?,
        service = self.locks,
        remember = std::time::Duration::new(60, 0),
        fingerprint = (),
        release = "background"
    )]
    async fn owning(
        self: Arc<Self>,
        id: Option<u32>,
        mut text: String,
        (_, end): (u8, &'static str),
    ) -> Result<String, LockError> {
        text.push_str(end);
        Ok(text)
    }
}

#[async_trait::async_trait]
trait Job {
    async fn run(self: Arc<Self>, value: u32) -> std::io::Result<u32>;

    async fn unpack(self: Arc<Self>, pair: (u32, u32), unused: u8) -> Result<u32, LockError>;
}

#[async_trait::async_trait]
impl Job for Shop {
    #[business_lock(type = "C", key = 1, service = self.locks, remember = 60, fingerprint = (), map_err = std::io::Error::other)]
    async fn run(self: Arc<Self>, value: u32) -> std::io::Result<u32> {
        Ok(value)
    }

    #[business_lock(type = "F", key = format!("{left}+{right}"), service = self.locks, remember = 60)]
    async fn unpack(self: Arc<Self>, (left, right): (u32, u32), _: u8) -> Result<u32, LockError> {
        Ok(left + right)
    }
}

#[business_lock(type = "D", key = 1, on_cancel = "finish", or_else = |_| ())]
async fn unit(callback: fn(&str), boxed: Box<dyn Fn(&str) + Send>) {
    callback("a");
    boxed("b");
}

#[business_lock(type = "E", key = 1, remember = 60, fingerprint = (), on_cancel = "finish", release = "wait", or_else = |_| Err(0))]
fn plain(value: &mut u32) -> Result<u32, u8> {
    *value += 1;
    Ok(*value)
}

#[business_lock(type = "STOCK", keys = skus.iter().map(|sku| parts((7, sku))), guard = lease)]
fn pick(skus: &[&str]) -> Result<Vec<String>, LockError> {
    assert_eq!(count(skus[0])?, lease.fence_for(parts((7, skus[0]))).unwrap());
    Ok(lease.fences().map(|(key, _)| key.to_owned()).collect())
}

#[business_lock(type = "STOCK", key = (7, sku), guard = lease)]
fn count(sku: &str) -> Result<i64, LockError> {
    Ok(lease.fence())
}

#[test]
fn each_shape_replays_its_first_value() {
    let shop = Arc::new(Shop { locks: LockService::in_memory() });
    pollster::block_on(shop.locks.scope(async {
        assert_eq!(shop.borrowing(1, "a").await.unwrap(), shop.borrowing(1, "a").await.unwrap());
        for value in 1..3 {
            let text = shop.clone().owning(Some(1), value.to_string(), (0, "!"));
            assert_eq!(text.await.unwrap(), "1!");
            assert_eq!(shop.clone().run(value).await.unwrap(), 1);
            assert_eq!(shop.clone().unpack((1, value), 0).await.unwrap(), 1 + value);
            assert_eq!(plain(&mut { value }), Ok(2));
        }
        unit(|_| (), Box::new(|_| ())).await;
    }));
}

#[test]
fn parts_names_the_same_lock_as_a_tuple() {
    LockService::in_memory().scope_blocking(|| {
        assert_eq!(pick(&["b:c", "a\\"]).unwrap(), [r"7:a\\", r"7:b\:c"]);
        assert!(matches!(pick(&[""]), Err(LockError::InvalidKey { .. })));
    });
}
