use std::sync::Arc;

use crate::driver::{Driver, Handle};

/// One client of the store. Services, guards and leases all keep it running.
pub(crate) struct Session {
    pub handle: Handle,
    pub namespace: String,
    pub fail_open: bool,
    /// The key that `ping` looks at.
    pub probe: Arc<str>,
}

impl Session {
    pub fn driver(&self) -> &Arc<Driver> {
        &self.handle.driver
    }
}
