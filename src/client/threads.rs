//! Runs work whose cost a tenant decides away from the threads that serve the Lease and the health checks.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Parses an object. The runtime has two threads, so for a large one it first hands its other tasks to a new one.
pub fn parse_without_blocking<T>(json: &[u8], parse: impl FnOnce() -> T) -> T {
    const LARGE_BYTES: usize = 256 << 10;
    if json.len() > LARGE_BYTES { tokio::task::block_in_place(parse) } else { parse() }
}

/// A share of the runtime's threads for blocking work.
#[derive(Clone)]
pub enum Threads {
    /// Work waits for a permit, and not in the runtime's queue, so that it never starts if its caller gives up.
    Limited(Arc<Semaphore>),
    /// The simulator runs with no runtime.
    #[cfg(test)]
    Inline,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self::Limited(Arc::new(Semaphore::new(count)))
    }

    /// Waits for a free thread, and then for the result.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = match self {
            Self::Limited(free) => free.clone().acquire_owned().await,
            #[cfg(test)]
            Self::Inline => return work(),
        };
        // The permit goes with the work, which runs on even if its caller gives up.
        let done = tokio::task::spawn_blocking(move || (work(), permit)).await;
        match done.map_err(tokio::task::JoinError::try_into_panic) {
            Ok((result, _)) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_beyond_the_limit_waits_and_never_runs_if_it_is_given_up() {
        let threads = Threads::new(1);
        let ((release, released), (report, reported)) = (mpsc::channel(), mpsc::channel());
        let mut first = Box::pin(threads.run(move || released.recv().unwrap()));
        assert_eq!(first.as_mut().now_or_never(), None);
        assert_eq!(threads.run(move || report.send("it ran").unwrap()).now_or_never(), None);
        release.send(()).unwrap();
        first.await;
        assert_eq!(reported.recv().ok(), None);
    }
}
