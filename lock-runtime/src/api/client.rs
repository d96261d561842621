use std::sync::Arc;

use crate::driver::{Driver, Handle};

/// One client of the store. Services, guards and leases all keep it running.
pub(crate) struct Client {
    pub handle: Handle,
    /// For `Debug` only.
    pub store_name: &'static str,
    pub namespace: String,
    pub fail_open: bool,
    /// The key that `ping` looks at.
    pub probe: Arc<str>,
}

impl Client {
    pub fn driver(&self) -> &Arc<Driver> {
        &self.handle.driver
    }
}
