//! Limits how many reviews of one namespace are worked on at once, so that it can't crowd the others out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::links::Str;

pub const AT_ONCE: usize = 4;
/// This counts those that are being worked on too. Each holds up to two records of a workload.
const MOST_IN_LINE: usize = 64;

#[derive(Default)]
pub struct Turns {
    /// A namespace's semaphore lives for as long as one of its reviews does.
    by_namespace: Mutex<HashMap<Str, Weak<Semaphore>>>,
}

impl Turns {
    /// `None` if the namespace has too many reviews in line already.
    pub async fn wait(&self, namespace: &str) -> Option<OwnedSemaphorePermit> {
        let semaphore = self.semaphore_of(namespace);
        if Arc::strong_count(&semaphore) > MOST_IN_LINE {
            return None;
        }
        semaphore.acquire_owned().await.ok()
    }

    fn semaphore_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut by_namespace = self.by_namespace.lock();
        if let Some(semaphore) = by_namespace.get(namespace).and_then(Weak::upgrade) {
            return semaphore;
        }
        by_namespace.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore = Arc::new(Semaphore::new(AT_ONCE));
        by_namespace.insert(namespace.into(), Arc::downgrade(&semaphore));
        semaphore
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_busy_namespace_waits_or_is_turned_away_and_another_goes_ahead() {
        let turns = Turns::default();
        let working: Vec<_> = (0..AT_ONCE).map(|_| turns.wait("busy").now_or_never().unwrap().unwrap()).collect();
        let mut waiting: Vec<_> = (AT_ONCE..MOST_IN_LINE).map(|_| turns.wait("busy").boxed()).collect();
        assert!(waiting.iter_mut().all(|review| review.now_or_never().is_none()));
        assert!(matches!(turns.wait("busy").now_or_never(), Some(None)));
        assert!(matches!(turns.wait("other").now_or_never(), Some(Some(_))));
        drop(working);
        assert!(matches!((&mut waiting[0]).now_or_never(), Some(Some(_))));
    }
}
