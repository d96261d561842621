use std::time::Duration;

use anyhow::{Context, Result};

const DAILY_LIMIT: i64 = 500;

/// Stands for an outside system that is too slow to keep a transaction open for.
#[derive(Clone, Copy)]
pub struct RiskService {
    delay: Duration,
}

impl RiskService {
    pub fn from_settings() -> Result<Self> {
        let text = lock_examples::setting("RISK_DELAY")?.unwrap_or_else(|| "300ms".to_owned());
        let delay = humantime::parse_duration(&text)
            .with_context(|| format!("RISK_DELAY must be a time such as 300ms, not {text:?}"))?;
        Ok(Self { delay })
    }

    /// Its answer is good only while the payer makes no other transfer.
    pub async fn approves(&self, paid_today: i64, amount: i64) -> bool {
        tokio::time::sleep(self.delay).await;
        amount <= DAILY_LIMIT - paid_today
    }
}
