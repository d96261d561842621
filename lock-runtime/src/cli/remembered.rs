//! The value that is remembered or cached for a key.

use std::time::Duration;

use super::exit::Failure;
use super::show::rounded;
use super::target::Target;
use crate::MutexElement;
use crate::store::redis::Layout;

/// The lock's key goes first, since a proxy routes a script by that.
const TIME_LEFT: &str = "return redis.call('PTTL', KEYS[2])";

pub struct Remembered {
    bytes: usize,
    /// `None` if it has no expiry, or its slot is moving.
    pub left: Option<Duration>,
}

impl Remembered {
    pub async fn find(
        target: &Target,
        mutex: &MutexElement,
        redis_key: &str,
    ) -> Result<Option<Self>, Failure> {
        let Some(bytes) = target.service.remembered_bytes(mutex).await? else { return Ok(None) };
        let layout = Layout::new(target.namespace(), false)?;
        let ask = |layout: Layout| {
            let mut name = Vec::new();
            layout.memo(redis_key, &mut name);
            redis::cmd("EVAL").arg(TIME_LEFT).arg(2).arg(redis_key).arg(name).take()
        };
        // The wrong name, and a primary that lacks the key's slot, give no time.
        let under_each_name = [layout.by_slot(), layout].map(ask);
        for mut primary in target.primaries() {
            let replies = primary.connection.exchange(&under_each_name).await.unwrap_or_default();
            for reply in replies {
                if let redis::Value::Int(millis @ 0..) = reply {
                    let left = Some(Duration::from_millis(millis.unsigned_abs()));
                    return Ok(Some(Self { bytes, left }));
                }
            }
        }
        Ok(Some(Self { bytes, left: None }))
    }

    pub fn describe(&self) -> String {
        let end = self.left.map(|left| format!(", which runs out in {}", rounded(left)));
        format!("a remembered value, of {} bytes{}", self.bytes, end.unwrap_or_default())
    }
}
