//! Lends the controlling terminal to the command, as a shell does to a job.

use std::fs::File;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Takes the terminal back when it drops.
pub struct Terminal {
    device: File,
    lent: bool,
}

impl Terminal {
    /// `None` where there is none, as under cron.
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(|device| Self { device, lent: false })
    }

    /// Fails while `lockctl` is itself in the background.
    pub fn lend(&mut self, group: Pid) -> bool {
        let lent =
            tcgetpgrp(&self.device) == Ok(getpgrp()) && tcsetpgrp(&self.device, group).is_ok();
        self.lent |= lent;
        lent
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // From the background, only a thread that blocks TTOU may do this.
        if self.lent && SigSet::from(Signal::SIGTTOU).thread_block().is_ok() {
            // It fails only if the terminal has hung up.
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }
}
