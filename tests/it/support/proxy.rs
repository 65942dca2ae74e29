//! A TCP proxy in front of a database server, which counts connections and injects network faults.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::TEST_TIMEOUT;

/// When the proxy closes a connection, relative to a PostgreSQL `COMMIT`.
#[derive(Clone, Copy, Debug)]
pub enum DisconnectPoint {
    /// The database never receives the `COMMIT`.
    BeforeCommit,
    /// The database receives the `COMMIT`, and the connection closes while it executes.
    DuringCommit,
    /// The database commits, and its response is lost.
    AfterResponse,
}

struct ScheduledDisconnect {
    point: DisconnectPoint,
    commits_to_skip: usize,
}

#[derive(Default)]
struct ConnectionCounts {
    open: usize,
    peak: usize,
}

#[derive(Default)]
struct State {
    /// All connections stall at the first request that contains this text.
    stall_trigger: Mutex<Option<&'static str>>,
    stalled: CancellationToken,
    disconnect: Mutex<Option<ScheduledDisconnect>>,
    /// Whether the scheduled disconnect starts an outage.
    is_outage_scheduled: AtomicBool,
    /// During an outage, every connection closes at its next request.
    is_down: AtomicBool,
    counts: Mutex<ConnectionCounts>,
}

impl State {
    fn triggers_stall(&self, request: &[u8]) -> bool {
        self.stall_trigger.lock().is_some_and(|text| memchr::memmem::find(request, text.as_bytes()).is_some())
    }

    /// Counts `request` if it is a `COMMIT`, and consumes the scheduled disconnect if it applies to this one.
    fn take_due_disconnect(&self, request: &[u8]) -> Option<DisconnectPoint> {
        memchr::memmem::find(request, b"COMMIT\0")?;
        let mut disconnect = self.disconnect.lock();
        let scheduled = disconnect.as_mut()?;
        if scheduled.commits_to_skip > 0 {
            scheduled.commits_to_skip -= 1;
            return None;
        }
        self.is_down.store(self.is_outage_scheduled.load(Ordering::SeqCst), Ordering::SeqCst);
        disconnect.take().map(|scheduled| scheduled.point)
    }
}

/// Dropping it closes the port and all connections.
pub struct DatabaseProxy {
    /// The database URL with the proxy's port. TLS is disabled, so that the proxy can inspect requests.
    pub url: String,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

impl DatabaseProxy {
    pub async fn start(database_url: &str) -> Self {
        let mut url = url::Url::parse(database_url).unwrap();
        let target = url.socket_addrs(|| None).unwrap()[0];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let state = Arc::new(State::default());
        let task_state = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let database = TcpStream::connect(target).await.unwrap();
                connections.spawn(serve_connection(client, database, task_state.clone()));
            }
        });
        Self { url: url.into(), state, _task: AbortOnDropHandle::new(task) }
    }

    /// Stops forwarding on all connections, without closing them, at the first request that contains `request_text`.
    pub fn stall_at(&self, request_text: &'static str) {
        *self.state.stall_trigger.lock() = Some(request_text);
    }

    pub async fn wait_until_stalled(&self) {
        tokio::time::timeout(TEST_TIMEOUT, self.state.stalled.cancelled()).await.unwrap();
    }

    /// Forwards `commits_to_skip` commits, then closes the connection that sends the next one.
    pub fn schedule_disconnect(&self, point: DisconnectPoint, commits_to_skip: usize) {
        *self.state.disconnect.lock() = Some(ScheduledDisconnect { point, commits_to_skip });
    }

    /// As `schedule_disconnect`, but the database then stays unreachable until `end_outage`.
    pub fn schedule_outage(&self, point: DisconnectPoint, commits_to_skip: usize) {
        self.state.is_outage_scheduled.store(true, Ordering::SeqCst);
        self.schedule_disconnect(point, commits_to_skip);
    }

    /// Returns false if the scheduled outage has not started.
    pub fn end_outage(&self) -> bool {
        self.cancel_disconnect();
        self.state.is_outage_scheduled.store(false, Ordering::SeqCst);
        self.state.is_down.swap(false, Ordering::SeqCst)
    }

    /// Cancels the scheduled disconnect. Returns false if it has already happened.
    pub fn cancel_disconnect(&self) -> bool {
        self.state.disconnect.lock().take().is_some()
    }

    pub fn get_peak_connection_count(&self) -> usize {
        self.state.counts.lock().peak
    }
}

async fn serve_connection(mut client: TcpStream, mut database: TcpStream, state: Arc<State>) {
    {
        let mut counts = state.counts.lock();
        counts.open += 1;
        counts.peak = counts.peak.max(counts.open);
    }
    // An I/O error means that one side has closed the connection.
    let _ = forward_traffic(&mut client, &mut database, &state).await;
    if state.stalled.is_cancelled() {
        std::future::pending::<()>().await;
    }
    state.counts.lock().open -= 1;
}

/// Returns when either side closes, the proxy stalls, or a scheduled disconnect is due.
async fn forward_traffic(client: &mut TcpStream, database: &mut TcpStream, state: &State) -> io::Result<()> {
    client.set_nodelay(true)?;
    database.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_database, mut to_database) = database.split();
    let forward_requests = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let request = &buffer[..length];
            if state.is_down.load(Ordering::SeqCst) {
                break;
            }
            if state.triggers_stall(request) {
                state.stalled.cancel();
                break;
            }
            if let Some(point) = state.take_due_disconnect(request) {
                return Ok(Some((point, request.to_vec())));
            }
            to_database.write_all(request).await?;
        }
        io::Result::Ok(None)
    };
    let intercepted_commit = tokio::select! {
        biased;
        () = state.stalled.cancelled() => None,
        intercepted_commit = forward_requests => intercepted_commit?,
        _ = tokio::io::copy(&mut from_database, &mut to_client) => None,
    };
    // Responses are no longer forwarded, so the client cannot learn the outcome of the commit.
    match intercepted_commit {
        None | Some((DisconnectPoint::BeforeCommit, _)) => {}
        Some((DisconnectPoint::DuringCommit, request)) => to_database.write_all(&request).await?,
        Some((DisconnectPoint::AfterResponse, request)) => {
            to_database.write_all(&request).await?;
            from_database.read_u8().await?;
        }
    }
    Ok(())
}
