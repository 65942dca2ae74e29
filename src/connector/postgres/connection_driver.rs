//! Polls the future that does the I/O of a tokio-postgres connection.
//!
//! A background task polls it, except while rows are streamed: the library delivers them in chunks of 8 kB, and waking
//! another thread for each chunk costs more than reading it. The row stream then polls the future inline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// Maximum polls before yielding. When tokio's cooperative budget is spent, the socket wakes the task and returns
/// `Pending` until the task yields.
const MAX_INLINE_POLLS: usize = 64;

pub struct ConnectionDriver {
    shared: Arc<SharedConnection>,
    /// Aborted on drop, because it would otherwise wait for responses that may never arrive.
    task: Option<AbortOnDropHandle<()>>,
}

struct SharedConnection {
    future: Mutex<Fuse<BoxFuture<'static, ()>>>,
    task_waker: AtomicWaker,
}

impl SharedConnection {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut future = self.future.lock();
        if future.is_terminated() { Poll::Ready(()) } else { future.poll_unpin(cx) }
    }
}

impl ConnectionDriver {
    pub fn spawn(connection: impl Future + Send + 'static) -> Self {
        let future = Mutex::new(connection.map(drop).boxed().fuse());
        let shared = Arc::new(SharedConnection { future, task_waker: AtomicWaker::new() });
        let task_shared = shared.clone();
        let task = tokio::spawn(std::future::poll_fn(move |cx| {
            task_shared.task_waker.register(cx.waker());
            task_shared.poll(cx)
        }));
        Self { shared, task: Some(AbortOnDropHandle::new(task)) }
    }
}

impl Drop for ConnectionDriver {
    /// Gives the task time to send the Terminate message, without which the server logs a lost connection.
    fn drop(&mut self) {
        if let Some(task) = self.task.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { tokio::time::timeout(SHUTDOWN_TIMEOUT, task).await });
        }
    }
}

/// Wraps `rows` so that polling it also polls `drivers`. Nothing else may use their connections until it is dropped.
pub fn poll_connections_inline<'a, S: Stream + Unpin>(
    drivers: Vec<&'a ConnectionDriver>,
    mut rows: S,
) -> impl Stream<Item = S::Item> + use<'a, S> {
    let drivers = InlineDrivers(drivers);
    let inline_waker = Arc::new(InlineWaker::default());
    let waker = Waker::from(inline_waker.clone());
    futures::stream::poll_fn(move |consumer_cx| {
        inline_waker.consumer.register(consumer_cx.waker());
        let cx = &mut Context::from_waker(&waker);
        for _ in 0..MAX_INLINE_POLLS {
            inline_waker.state.store(POLLING, SeqCst);
            if let Poll::Ready(next) = rows.poll_next_unpin(cx) {
                return Poll::Ready(next);
            }
            drivers.poll(cx);
            if inline_waker.state.compare_exchange(POLLING, WAITING, SeqCst, SeqCst).is_ok() {
                return Poll::Pending;
            }
        }
        consumer_cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// A connection wakes only its last poller, so dropping this wakes each background task to poll it again.
struct InlineDrivers<'a>(Vec<&'a ConnectionDriver>);

impl InlineDrivers<'_> {
    fn poll(&self, cx: &mut Context<'_>) {
        for driver in &self.0 {
            let _ = driver.shared.poll(cx);
        }
    }
}

impl Drop for InlineDrivers<'_> {
    fn drop(&mut self) {
        for driver in &self.0 {
            driver.shared.task_waker.wake();
        }
    }
}

const WAITING: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Wakes the consumer only if it is waiting. A consumer that is polling sees `WOKEN`, and polls again.
#[derive(Default)]
struct InlineWaker {
    state: AtomicU8,
    consumer: AtomicWaker,
}

impl Wake for InlineWaker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == WAITING {
            self.consumer.wake();
        }
    }
}
