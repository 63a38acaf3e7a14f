//! The gate's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use permitslip_core::{Closed, RequestId, Time};

use crate::{Error, Gate, Result};

/// The system's clock. Its clones move together when a test skips time.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    skipped: Arc<AtomicI64>,
}

impl Clock {
    /// The time.
    pub fn now(&self) -> Time {
        Time(Time::from(SystemTime::now()).0.saturating_add(self.skipped.load(Ordering::Relaxed)))
    }

    /// Moves the clock forward, for tests of expiry.
    pub fn skip(&self, duration: Duration) {
        self.skipped.fetch_add((Time(0) + duration).0, Ordering::Relaxed);
    }

    /// Moves the clock back, for tests of clocks that jump or disagree.
    pub fn rewind(&self, duration: Duration) {
        self.skipped.fetch_sub((Time(0) + duration).0, Ordering::Relaxed);
    }
}

impl Gate {
    /// Ends one waiting request as its deadline would, for tests of expiry that leave the clock alone.
    pub async fn expire(&self, request: RequestId) -> Result<()> {
        self.store
            .write(request, |tx, id| {
                Box::pin(async move {
                    let mut request = tx.current_request(*id).await?;
                    request.closed().map_or(Ok(()), |state| Err(Error::Closed(state)))?;
                    let reason = format!("nobody approved this call before {}", tx.now);
                    tx.close(&mut request, Closed::Expired, &reason).await
                })
            })
            .await
    }
}
