use std::fmt;

/// A Redis user and its password. `Debug` does not show the password.
///
/// ```
/// use lock_runtime::{Credentials, LockService};
///
/// let builder = LockService::builder("redis+sentinel://127.0.0.1:26379/main")
///     .sentinel_credentials(Credentials::new("watcher", "secret"));
/// ```
#[derive(Clone, Default)]
pub struct Credentials {
    pub(super) username: String,
    pub(super) password: String,
}

impl Credentials {
    /// For an ACL user. The user that `requirepass` protects is called `"default"`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: password.into() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.username.is_empty() && self.password.is_empty()
    }

    pub(super) fn user(&self) -> &str {
        if self.username.is_empty() { "default" } else { &self.username }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With the `:` forgotten, a URL's password stands where the user should.
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
