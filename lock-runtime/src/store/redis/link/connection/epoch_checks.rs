//! A connection's checks of its epoch, and the calls that wait for one.

use redis::Value;

use super::{Connection, Owed};
use crate::store::Fault;
use crate::store::redis::call::EpochArgs;
use crate::store::redis::net::fault::{self, Meaning};

impl Connection {
    pub(super) fn epoch_args(&self) -> EpochArgs {
        self.epoch.as_ref().map(|epoch| epoch.args(self.capabilities.keyspace)).unwrap_or_default()
    }

    /// Checks the epoch if the service holds a lease, or has asked for one with no guard.
    pub fn watch_epoch(&mut self) {
        let (holds, has_sent) =
            (self.context.outlet.holds_a_lease(), std::mem::take(&mut self.has_sent));
        if holds || has_sent && self.epoch_args().guard.is_none() {
            self.check_epoch();
        }
    }

    /// One that is under way was sent after every call that has been answered, so it will do.
    pub(super) fn check_epoch(&mut self) {
        if !self.is_checking_epoch {
            self.send_epoch_check(true);
        }
    }

    fn send_epoch_check(&mut self, is_loaded: bool) {
        if let Some(epoch) = &self.epoch {
            self.queue(&epoch.check(&self.context, is_loaded), Owed::Epoch);
            self.is_checking_epoch = true;
        }
    }

    pub(super) fn on_epoch(&mut self, value: &Value) -> Result<(), Fault> {
        self.is_checking_epoch = false;
        let Some(epoch) = &mut self.epoch else { return Ok(()) };
        match value {
            Value::ServerError(error) if epoch.on_redirection(&self.context, error) => {}
            Value::ServerError(error) => {
                match Meaning::of(error) {
                    Meaning::NoScript => self.send_epoch_check(false),
                    Meaning::Replica => {
                        self.context.recheck.notify_one();
                        return Err(fault::of_reply(error, &self.wire.address));
                    }
                    _ => {
                        while let Some(call) = self.stopped.pop() {
                            self.on_error(call, error)?;
                        }
                    }
                }
                return Ok(());
            }
            value if epoch.read(value).is_none() => return Err(self.out_of_step()),
            _ => self.results.extend(epoch.news(&self.context, &self.wire)),
        }
        self.stopped.iter().for_each(|call| epoch.on_stopped(&call.epoch));
        self.again.append(&mut self.stopped);
        Ok(())
    }
}
