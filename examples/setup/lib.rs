//! The set-up that the examples share: settings, the lock service and SQLite.

mod database;
mod web_error;

use std::env::{self, VarError};
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result};
use lock_runtime::LockService;
use tracing_subscriber::filter::LevelFilter;

pub use database::Database;
pub use web_error::WebError;

const HANDLED: &str = "the signal can be handled";

/// Installs a lock service, runs `example`, and lets every lock go before the process ends.
pub async fn run(example: impl AsyncFnOnce(&LockService) -> Result<()>) -> ExitCode {
    let outcome = async {
        let locks = connect().await?;
        locks.install()?;
        tracing_subscriber::fmt()
            .with_max_level(LevelFilter::WARN)
            .with_writer(std::io::stderr)
            .init();
        let outcome = example(&locks).await;
        locks.shutdown().await;
        outcome
    };
    match outcome.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn connect() -> Result<LockService> {
    let Some(url) = setting("REDIS_URL")? else {
        println!("Locks are in memory, for this process only. Set REDIS_URL to share them.");
        return Ok(LockService::in_memory());
    };
    let locks = LockService::connect(url).await.context("cannot use REDIS_URL")?;
    println!("Locks are in Redis.");
    Ok(locks)
}

/// Completes on Ctrl-C or SIGTERM. It listens from the moment that it is called.
///
/// A server drains its requests on this, and [`run`] shuts the locks down afterwards. In the other
/// order, the requests that are still on their way to a lock would get 503.
pub fn stop_signal() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let [mut interrupt, mut terminate] = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).expect(HANDLED))
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_c().expect(HANDLED), ctrl_close().expect(HANDLED))
    };
    async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// For a program with no requests to drain: refuses the waiters on Ctrl-C or SIGTERM, and
/// completes once the holders have finished.
pub fn shut_down_on_signal(locks: LockService) -> impl Future<Output = ()> {
    let stop = stop_signal();
    async move {
        stop.await;
        locks.shutdown().await;
    }
}

/// Binds `PORT` on loopback. Gives the socket and its URL.
pub fn listen() -> Result<(TcpListener, String)> {
    let port = match setting("PORT")? {
        Some(text) => text
            .parse::<u16>()
            .with_context(|| format!("PORT must be a number from 0 to 65535, not {text:?}"))?,
        None => 3000,
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on PORT {port} (PORT=0 picks a free one)"))?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("Listening on {url}");
    Ok((listener, url))
}

/// An environment variable, trimmed, if it is set.
pub fn setting(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => anyhow::bail!("{name} is not valid Unicode"),
    }
}
