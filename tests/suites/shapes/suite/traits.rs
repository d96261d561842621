use std::fmt::Display;
use std::future::Future;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::Path;
use lock_runtime::{LockService, business_lock};

use crate::probe::{Outcome, assert_busy, assert_held, holders, is_held, mutex, occupy};
use crate::probe::{pause, run, send};

struct Shop {
    id: u32,
    locks: LockService,
}

fn shop() -> Shop {
    Shop { id: 1, locks: LockService::in_memory() }
}

#[test]
fn native() {
    trait Orders {
        fn place(&self, id: u32) -> impl Future<Output = Outcome<bool>> + Send;

        #[business_lock(type = "T", key = id)]
        async fn by_default(&self, id: u32) -> Outcome<bool> {
            Ok(is_held(id))
        }

        #[business_lock(type = "T", key = id)]
        fn plain(&self, id: u32) -> Outcome<bool> {
            Ok(is_held(id))
        }
    }

    impl Orders for Shop {
        #[business_lock(type = "T", key = (self.id, id))]
        async fn place(&self, id: u32) -> Outcome<bool> {
            pause().await;
            Ok(is_held("1:7"))
        }
    }

    run(async {
        assert!(send(shop().place(7)).await.unwrap());
        assert!(shop().by_default(7).await.unwrap());
        assert!(shop().plain(7).unwrap());
    });
}

#[async_trait]
trait Orders: Sync {
    async fn own_service(&self, name: &str) -> Outcome<usize>;
    async fn destructured(&self, id: Path<u32>, step: u32) -> Outcome<Box<dyn Display + Send>>;
    async fn unit(&mut self);
    async fn counted(self: Arc<Self>) -> Outcome<bool>;
    async fn traced(&self, id: u32) -> Outcome<bool>;

    #[business_lock(type = "T", key = name)]
    async fn provided<'a>(&self, name: &'a str) -> Outcome<&'a str> {
        assert_held(name);
        Ok(name)
    }
}

#[async_trait]
impl Orders for Shop {
    #[business_lock(type = "T", key = name, service = self.locks, desc = format!("shop {}", self.id))]
    async fn own_service(&self, name: &str) -> Outcome<usize> {
        pause().await;
        Ok(holders(&self.locks, &mutex(name)).len())
    }

    #[business_lock(type = "T", key = id)]
    #[business_lock(type = "T", key = self.id, guard = lease)]
    async fn destructured(
        &self,
        Path(id): Path<u32>,
        mut step: u32,
    ) -> Outcome<Box<dyn Display + Send>> {
        lease.verify().await?;
        assert!(is_held(id) && is_held(1));
        step += id;
        Ok(Box::new(step))
    }

    #[business_lock(type = "T", key = self.id, or_else = drop)]
    async fn unit(&mut self) {
        assert_held(self.id);
        self.id += 1;
    }

    #[business_lock(type = "T", key = self.id)]
    async fn counted(self: Arc<Self>) -> Outcome<bool> {
        Ok(is_held(1))
    }

    #[tracing::instrument(skip(self))]
    #[business_lock(type = "T", key = (self.id, id))]
    async fn traced(&self, id: u32) -> Outcome<bool> {
        Ok(is_held("1:7"))
    }
}

#[test]
fn with_async_trait() {
    run(async {
        let mut orders: Box<dyn Orders> = Box::new(shop());
        assert_eq!(orders.own_service("a").await.unwrap(), 1);
        assert_eq!(orders.destructured(Path(7), 2).await.unwrap().to_string(), "9");
        assert_eq!(orders.provided("a").await.unwrap(), "a");
        assert!(orders.traced(7).await.unwrap());
        assert!(Arc::new(shop()).counted().await.unwrap());
        orders.unit().await;
        let _other = occupy(2);
        assert_busy(&orders.destructured(Path(7), 2).await);
    });
}

#[test]
fn with_async_trait_that_is_not_send() {
    #[async_trait(?Send)]
    trait Local {
        #[business_lock(type = "T", key = id)]
        #[tracing::instrument(skip(self))]
        async fn work(&self, id: Rc<u32>) -> Outcome<bool> {
            pause().await;
            Ok(is_held(id))
        }
    }

    impl Local for Shop {}

    assert!(run(shop().work(Rc::new(7))).unwrap());
}
