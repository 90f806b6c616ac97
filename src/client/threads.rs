//! Runs work whose cost a tenant decides away from the threads that serve the Lease and the health checks.
//!
//! The allocator keeps memory for every thread, so this module starts as few as it can.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

/// Parses an object. The runtime has two threads, so for a large one it first hands its other tasks to a new one.
pub fn parse_without_blocking<T>(json: &[u8], parse: impl FnOnce() -> T) -> T {
    const LARGE_BYTES: usize = 256 << 10;
    if json.len() > LARGE_BYTES { tokio::task::block_in_place(parse) } else { parse() }
}

#[derive(Clone)]
pub enum Threads {
    Limited(Arc<Pool>),
    /// The simulator runs with no runtime.
    #[cfg(test)]
    Inline,
}

pub struct Pool {
    /// A runtime of the pool's own, of which only the blocking threads are used. The main runtime would start many
    /// more than are ever busy, since it starts one whenever none is idle yet.
    handle: Handle,
    /// This is kept only for `drop` to shut down.
    runtime: Option<Runtime>,
    /// Work waits here and not in the runtime's queue, so that it never starts if its caller gives up.
    free: Arc<Semaphore>,
}

impl Threads {
    pub fn new(count: usize) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().max_blocking_threads(count).build()?;
        let pool =
            Pool { handle: runtime.handle().clone(), runtime: Some(runtime), free: Arc::new(Semaphore::new(count)) };
        Ok(Self::Limited(Arc::new(pool)))
    }

    /// Waits for a free thread, and then for the result.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        match self {
            Self::Limited(pool) => pool.run(work).await,
            #[cfg(test)]
            Self::Inline => work(),
        }
    }
}

impl Pool {
    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The permit goes with the work, which runs on even if its caller gives up.
        let permit = self.free.clone().acquire_owned().await;
        let done = self.handle.spawn_blocking(move || (work(), permit)).await;
        match done.map_err(tokio::task::JoinError::try_into_panic) {
            Ok((result, _)) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A plain drop would wait for the threads, which tokio forbids in a task.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::mpsc;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn any_amount_of_work_uses_only_the_threads_that_were_asked_for() {
        let threads = Threads::new(2).unwrap();
        let ids = join_all((0..1000).map(|_| threads.run(|| std::thread::current().id()))).await;
        let ids = HashSet::<_>::from_iter(ids);
        assert!(ids.len() <= 2 && !ids.contains(&std::thread::current().id()), "{ids:?}");
    }

    #[tokio::test]
    async fn work_that_is_given_up_while_it_waits_never_runs() {
        let threads = Threads::new(1).unwrap();
        let ((release, released), (report, reported)) = (mpsc::channel(), mpsc::channel());
        let mut first = Box::pin(threads.run(move || released.recv().unwrap()));
        assert_eq!(first.as_mut().now_or_never(), None);
        assert_eq!(threads.run(move || report.send("it ran").unwrap()).now_or_never(), None);
        release.send(()).unwrap();
        first.await;
        assert_eq!(reported.recv().ok(), None);
    }
}
