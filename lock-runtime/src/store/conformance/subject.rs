//! The stores that the suite runs on. A new store adds a function here, and a line to `suite!`.

use std::sync::Arc;
use std::time::Duration;

use lock_harness::{PATIENCE, Server};
use tokio::sync::oneshot;

use crate::model::{Identity, Time};
use crate::store::memory::MemoryStore;
use crate::store::{
    Answer, Fault, Job, Message, Page, Reply, ReplyTo, Request, Step, Store, Token,
};

pub const KEY: &str = "T:a";
pub const GRACE: Duration = Duration::from_secs(3);

pub struct Subject {
    pub store: Arc<dyn Store>,
    /// `None` for a store that has a clock of its own.
    clock: Option<Time>,
    /// Takes the store away for good.
    pub stop: Box<dyn FnMut()>,
    forget: Box<dyn Fn(Time)>,
}

pub fn memory() -> Subject {
    let store =
        Arc::new(MemoryStore::new(Identity { client: 1, host: "host".into(), pid: 7 }, GRACE));
    let clock = Some(Time::ZERO + Duration::from_secs(1_700_000_000));
    let forgetful = store.clone();
    let forget = Box::new(move |now| drop(forgetful.forget(now)));
    Subject {
        store: store.clone(),
        clock,
        forget,
        stop: Box::new(move || store.set_unavailable(true)),
    }
}

pub fn redis() -> Subject {
    let mut server = Server::start();
    let builder = crate::LockService::builder(server.url()).io_timeout(Duration::from_secs(10));
    let redis = redis::Client::open(server.url()).unwrap();
    let forget =
        move |_| redis::cmd("FLUSHALL").exec(&mut redis.get_connection().unwrap()).unwrap();
    let (service, store) = builder.recovery_grace(GRACE).build_with_store().unwrap();
    let stop = move || {
        // The service is the store's host, so it must last as long as the subject.
        let _ = &service;
        server.process.kill();
    };
    Subject { store, clock: None, forget: Box::new(forget), stop: Box::new(stop) }
}

impl Subject {
    pub fn forget(&self) {
        (self.forget)(self.clock.unwrap_or(Time::ZERO));
    }

    pub async fn pass(&mut self, time: Duration) {
        match &mut self.clock {
            Some(now) => *now = *now + time,
            None => tokio::time::sleep(time).await,
        }
    }

    pub async fn submit(&self, requests: Vec<Request>) -> Vec<Result<Reply, Fault>> {
        let job = |request| {
            let (sender, receiver) = oneshot::channel();
            (Job { request, reply_to: ReplyTo::Caller(sender) }, receiver)
        };
        let (jobs, receivers): (Vec<_>, Vec<_>) = requests.into_iter().map(job).unzip();
        for message in self.store.submit(jobs, self.clock.unwrap_or(Time::ZERO)) {
            if let Message::Reply(Job { reply_to: ReplyTo::Caller(sender), .. }, result) = message {
                sender.send(result).unwrap();
            }
        }
        let replies = futures_util::future::try_join_all(receivers);
        tokio::time::timeout(PATIENCE, replies).await.unwrap().unwrap()
    }

    pub async fn ask(&self, steps: impl IntoIterator<Item = Step>) -> Reply {
        let request = Request {
            key: KEY.into(),
            steps: steps.into_iter().collect(),
            contended: true,
            holds: Vec::new(),
        };
        self.submit(vec![request]).await.remove(0).unwrap()
    }

    pub async fn answer(&self, step: Step) -> Answer {
        self.ask([step]).await.answers.remove(0)
    }

    async fn page(&self, after: Option<Token>) -> Page {
        let Answer::Page(page) = self.answer(Step::Look(after)).await else { panic!("no page") };
        *page
    }

    /// With the holders of every page.
    pub async fn look(&self) -> Page {
        let mut all = self.page(None).await;
        while all.more_after.is_some() {
            let page = self.page(all.more_after).await;
            all.holders.extend(page.holders);
            all.more_after = page.more_after;
        }
        all
    }

    pub async fn last_expiry(&self) -> Duration {
        self.ask([Step::Look(None)]).await.snapshot.unwrap().last_expiry
    }

    /// The descriptions of the holders, and of the queue.
    pub async fn who(&self) -> [String; 2] {
        let Page { holders, queue, .. } = self.look().await;
        let holders: Vec<_> = holders.iter().map(|holder| holder.description()).collect();
        let queue: Vec<_> = queue.iter().map(|waiter| waiter.description()).collect();
        [holders.join(" "), queue.join(" ")]
    }
}
