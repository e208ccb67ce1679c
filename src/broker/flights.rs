//! The writes that this process has in flight, so that a retry can wait for one without polling.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::ledger::EffectId;

#[derive(Default)]
pub struct Flights(Mutex<HashMap<EffectId, CancellationToken>>);

/// Lands when it is dropped.
pub struct Flight {
    flights: Arc<Flights>,
    id: EffectId,
    landed: CancellationToken,
}

impl Flights {
    pub fn start(self: &Arc<Self>, id: &EffectId) -> Flight {
        let landed = CancellationToken::new();
        self.0.lock().insert(id.clone(), landed.clone());
        Flight {
            flights: self.clone(),
            id: id.clone(),
            landed,
        }
    }

    /// `None` if it is not in flight here.
    pub fn landing(&self, id: &EffectId) -> Option<impl Future<Output = ()> + use<>> {
        self.0
            .lock()
            .get(id)
            .map(|landed| landed.clone().cancelled_owned())
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub async fn all_landed(&self) {
        while let Some(landed) = self.any() {
            landed.cancelled().await;
        }
    }

    fn any(&self) -> Option<CancellationToken> {
        self.0.lock().values().next().cloned()
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut flights = self.flights.0.lock();
        // The effect may be in flight again already, under another token.
        if flights.get(&self.id) == Some(&self.landed) {
            flights.remove(&self.id);
        }
        self.landed.cancel();
    }
}
