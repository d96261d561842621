//! One replica of a service that is made of the manual's recipes.
//!
//! `replica NAME REDIS_URL JOURNAL VERSION` obeys these lines:
//!
//! | Line | Does |
//! |---|---|
//! | `call RECIPE ARGUMENTS` | starts a call, and prints `done OUTCOME` at its end |
//! | `watch STOP` | has the next call print `at ..` for each await, and wait for SIGUSR1 at this one |
//! | `hang-up` | drops it, as a server does when its client has gone |
//! | `fail EFFECT` | makes that outside call fail once |

mod outside;
mod stops;

use std::sync::OnceLock;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use lock_recipes::{TTL, Version};
use lock_runtime::LockService;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use outside::AppError;

/// The recipes that serve no request, and so are not drained.
const JOBS: [&str; 3] = ["send_digest", "relay", "consume"];

struct Settings {
    name: String,
    journal: String,
    version: Version,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().unwrap()
}

macro_rules! recipes {
    ($version:ident) => {
        mod $version {
            use crate::outside::{AppError, broker, db, gateway, mail};
            use crate::stops::watched_tokio as tokio;
            use crate::{download, serve};

            include!(concat!(env!("OUT_DIR"), "/", stringify!($version), ".rs"));

            pub async fn call(locks: &LockService, words: &[&str]) -> Result<String, AppError> {
                let done = |()| String::new();
                let number = |word: &str| word.parse::<u64>().unwrap();
                match *words {
                    ["submit"] => submit(1).await.map(done),
                    ["pay", cents] => pay(7, "key".into(), number(cents)).await,
                    ["buy", order] => buy(number(order), "lamp").await.map(done),
                    ["buy", order, "finishing"] => {
                        finishing(buy(number(order), "lamp")).await.map(done)
                    }
                    ["transfer", "out"] => transfer(1, 1, 2, 10).await.map(done),
                    ["transfer", "back"] => transfer(2, 2, 1, 3).await.map(done),
                    ["sales_report"] => Ok(sales_report("north").await?.to_string()),
                    ["add_sale"] => add_sale(locks.clone(), 1, "north".into(), 5).await.map(done),
                    ["reserve", buyer, ref seats @ ..] => {
                        let seats = seats.iter().map(|seat| seat.to_string()).collect();
                        let reserving = reserve(locks.clone(), number(buyer), "id".into(), seats);
                        Ok(reserving.await?.to_string())
                    }
                    ["check_out", reservation, payment] => {
                        check_out(locks.clone(), reservation.parse()?, payment.into()).await
                    }
                    ["ping"] => Ok(locks.ping().await.map(done)?),
                    ["export"] => download(export(7).await?).await,
                    ["serve"] => {
                        let endless = axum::routing::get(|| export(lock_recipes::ENDLESS_TENANT));
                        Ok(serve(survive_hang_ups(Router::new().route("/", endless))).await)
                    }
                    ["send_digest"] => send_digest(9).await.map(done),
                    ["relay"] => Ok(relay(locks).await.map(done)?),
                    ["consume"] => Ok(consume(locks, &crate::settings().name).await.map(done)?),
                    _ => panic!("there is no recipe {words:?}"),
                }
            }
        }
    };
}

recipes!(written);
recipes!(short);
recipes!(weakened);

async fn download(body: Body) -> Result<String, AppError> {
    let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(|_| AppError::Failed)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Gives the address.
async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address.to_string()
}

async fn answer(locks: LockService, call: String) {
    let words: Vec<_> = call.split(' ').collect();
    let outcome = match settings().version {
        Version::Written => stops::watched(written::call(&locks, &words)).await,
        Version::Short | Version::ShortWithNoDelay => {
            stops::watched(short::call(&locks, &words)).await
        }
        Version::Weakened => stops::watched(weakened::call(&locks, &words)).await,
    };
    match outcome {
        Ok(text) => println!("done Ok {text}"),
        Err(AppError::Lock(error)) => println!("done {error:?}"),
        Err(error) => println!("done {error:?}"),
    }
}

fn commands() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let _ = std::io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.send(it));
        // The test has gone.
        std::process::exit(1);
    });
    receiver
}

async fn obey(locks: LockService, calls: mpsc::UnboundedSender<JoinHandle<()>>) {
    let (mut commands, mut latest) = (commands(), None);
    while let Some(line) = commands.recv().await {
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("call", call) => {
                let task = tokio::spawn(answer(locks.clone(), call.into()));
                latest = Some(task.abort_handle());
                if !JOBS.contains(&call) {
                    calls.send(task).unwrap();
                }
            }
            ("watch", stop) => stops::watch(stop),
            ("hang-up", _) => {
                let task = latest.take().unwrap();
                task.abort();
                while !task.is_finished() {
                    tokio::task::yield_now().await;
                }
                println!("done HungUp");
            }
            ("fail", effect) => outside::fail_once(effect),
            _ => panic!("there is no command {line:?}"),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, name, url, journal, version] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let version = Version::named(&version);
    SETTINGS.get_or_init(|| Settings { name, journal, version });
    let mut builder = LockService::builder(url).default_ttl(TTL).io_timeout(TTL);
    if version == Version::ShortWithNoDelay {
        builder = builder.cancel_delay(Duration::ZERO);
    }
    let locks = builder.connect().await.unwrap();
    locks.install().unwrap();
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let (calls, mut requests) = mpsc::unbounded_channel();
    tokio::spawn(obey(locks.clone(), calls));
    let mut go = signal(SignalKind::user_defined1()).unwrap();
    tokio::spawn(async move { go.recv().await.map(|()| stops::go()) });
    println!("ready");

    // The order that the manual gives for a deploy.
    terminate.recv().await;
    println!("draining");
    while let Ok(request) = requests.try_recv() {
        let _ = request.await;
    }
    locks.shutdown().await;
    outside::settle().await;
}
