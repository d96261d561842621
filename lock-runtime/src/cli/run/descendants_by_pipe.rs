//! What the command has started, where orphans cannot be adopted: as with `flock`, whatever still
//! has a file descriptor that it inherited. They cannot be listed, so only the command is signalled.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use nix::unistd::Pid;
use rustix::io::{FdFlags, fcntl_setfd};

pub struct Descendants {
    watched: UnixStream,
    inherited: Option<UnixStream>,
}

impl Descendants {
    /// Call it in the keeper, before the command is forked.
    pub fn adopt() -> io::Result<Self> {
        let (watched, inherited) = UnixStream::pair()?;
        watched.set_nonblocking(true)?;
        fcntl_setfd(&inherited, FdFlags::empty())?;
        Ok(Self { watched, inherited: Some(inherited) })
    }

    pub fn in_keeper(mut self) -> Self {
        drop(self.inherited.take());
        self
    }

    pub fn have_ended(&self, _keeper_has_children: bool) -> bool {
        matches!((&self.watched).read(&mut [0]), Ok(0))
    }

    pub fn list(&self) -> Vec<Pid> {
        Vec::new()
    }
}
