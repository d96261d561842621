//! Runs the user's functions on threads of their own, where one that blocks or panics holds up no
//! renewal. They are dropped there too.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use super::address::Address;
use super::credentials::Credentials;
use crate::store::{Fault, FaultKind};

/// Calls beyond this many wait for one that blocks. There is room for a service to connect to
/// every primary of a large Cluster at once, and a stuck provider cannot take threads without end.
const MOST_THREADS: usize = 32;

type Provider = dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync;
type AddressMap = dyn Fn(&str, u16) -> (String, u16) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Callbacks {
    pub credentials: Option<Arc<Provider>>,
    pub map_address: Option<Arc<AddressMap>>,
}

type Call = Box<dyn FnOnce(&Callbacks) + Send>;

/// Holds none of the user's values. The thread ends when this drops.
pub(super) struct CallbackThread {
    calls: mpsc::UnboundedSender<Call>,
    pub has_credentials: bool,
    has_map: bool,
}

impl CallbackThread {
    pub fn start(callbacks: Callbacks) -> io::Result<Self> {
        let (calls, mut queue) = mpsc::unbounded_channel::<Call>();
        let (has_credentials, has_map) =
            (callbacks.credentials.is_some(), callbacks.map_address.is_some());
        if has_credentials || has_map {
            const NAME: &str = "business-lock-callback";
            let serve = move || -> io::Result<()> {
                // It lasts, because a provider may keep tasks and sockets from call to call.
                let runtime = runtime::Builder::new_current_thread()
                    .enable_all()
                    .thread_name(NAME)
                    .max_blocking_threads(MOST_THREADS)
                    .build()?;
                runtime.block_on(async {
                    while let Some(call) = queue.recv().await {
                        let callbacks = callbacks.clone();
                        tokio::task::spawn_blocking(move || call(&callbacks));
                    }
                });
                runtime.shutdown_background();
                Ok(())
            };
            std::thread::Builder::new().name(NAME.into()).spawn(serve)?;
        }
        Ok(Self { calls, has_credentials, has_map })
    }

    /// `None` if there is no provider.
    pub async fn credentials(&self) -> Result<Option<Credentials>, Fault> {
        if !self.has_credentials {
            return Ok(None);
        }
        let (mut reply, result) = oneshot::channel();
        self.send(move |callbacks| {
            let Some(provider) = &callbacks.credentials else { return };
            // The provider's future is dropped once nobody waits for it.
            let fetched = runtime::Handle::current().block_on(async {
                tokio::select! {
                    biased;
                    () = reply.closed() => None,
                    fetched = async { provider().await } => Some(fetched),
                }
            });
            drop(fetched.map(|fetched| reply.send(fetched)));
        });
        match result.await {
            Ok(Ok(credentials)) => Ok(Some(credentials)),
            Ok(Err(error)) => Err(no_credentials(&format!("failed: {error}"))),
            Err(_) => Err(no_credentials("panicked")),
        }
    }

    pub async fn map_address(&self, announced: &Address) -> Result<Address, Fault> {
        let (true, Address::Tcp { host, port }) = (self.has_map, announced.clone()) else {
            return Ok(announced.clone());
        };
        let (reply, result) = oneshot::channel();
        self.send(move |callbacks| {
            if let Some(map) = callbacks.map_address.as_ref().filter(|_| !reply.is_closed()) {
                drop(reply.send(map(&host, port)));
            }
        });
        let panicked =
            || Fault::new(FaultKind::Config, format!("map_address panicked on {announced}"));
        let (host, port) = result.await.map_err(|_| panicked())?;
        Ok(Address::Tcp { host, port })
    }

    /// A call that is lost drops its reply, as one that panics does.
    fn send(&self, call: impl FnOnce(&Callbacks) + Send + 'static) {
        drop(self.calls.send(Box::new(call)));
    }
}

pub(super) fn no_credentials(what: &str) -> Fault {
    Fault::new(FaultKind::NoCredentials, format!("the credentials provider {what}"))
}
