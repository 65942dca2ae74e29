//! Bounds the memory that all GraphQL requests of this process take together. A request that needs more than is free
//! waits. Permits are always acquired in the order parser, request pool, size class, which prevents deadlock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_graphql::Value;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Result};
use crate::limits::{
    MAX_RESPONSE_MEMORY_BYTES, MAX_RESPONSE_OBJECTS, MAX_SUBSCRIPTION_BYTES, MAX_SUBSCRIPTION_POOL_BYTES,
    MEMORY_WAIT_TIMEOUT,
};

pub(super) type Permit = SemaphorePermit<'static>;

/// A request or a response may take this much without a permit.
const UNMETERED_BYTES: usize = 512 << 10;
const REQUEST_POOL_BYTES: usize = 128 << 20;
const MIN_PURGED_BYTES: usize = 32 << 20;
/// The estimated memory of an object and of a field in a response, with the spare capacity of the object's map.
pub(super) const OBJECT_BYTES: usize = 300;
pub(super) const FIELD_BYTES: usize = 200;
/// The future of a field is as large as that of the largest resolver of its type. Those of `Query` take about this
/// much.
pub(super) const FIELD_FUTURE_BYTES: usize = 32 << 10;
/// The future of a list item, or of a field of a transfer, whose resolvers are boxed.
pub(super) const SMALL_FUTURE_BYTES: usize = 2 << 10;

/// The memory of a parsed document of transfers, as a multiple of its text length.
pub(super) const DOCUMENT_MEMORY_FACTOR: usize = 16;

/// The cost of a large request is unknown until it is parsed, so one is parsed at a time.
static PARSER_PERMIT: Semaphore = Semaphore::const_new(1);
static REQUEST_POOL: Semaphore = Semaphore::const_new(REQUEST_POOL_BYTES);
static SUBSCRIPTION_POOL: Semaphore = Semaphore::const_new(MAX_SUBSCRIPTION_POOL_BYTES);
/// The size of a response is unknown until it is built. As it grows it moves to a larger size class, each of which has
/// a capacity in bytes and permits for a few responses.
static SIZE_CLASSES: [(usize, Semaphore); 3] = [
    (4 << 20, Semaphore::const_new(8)),
    (16 << 20, Semaphore::const_new(2)),
    (MAX_RESPONSE_MEMORY_BYTES, Semaphore::const_new(1)),
];

async fn acquire_permits(semaphore: &'static Semaphore, count: usize) -> Result<Permit> {
    let permit = tokio::time::timeout(MEMORY_WAIT_TIMEOUT, semaphore.acquire_many(count as u32)).await;
    permit.map_err(|_| make_busy_error())?.map_err(Error::internal)
}

fn make_busy_error() -> Error {
    Error::unavailable("Other large requests are using the server's memory. Try again later.")
}

pub(super) async fn acquire_parser() -> Result<Permit> {
    acquire_permits(&PARSER_PERMIT, 1).await
}

/// Returns None if a request that takes `bytes` needs no permit.
pub(super) async fn reserve_request(bytes: usize) -> Result<Option<Permit>> {
    if bytes <= UNMETERED_BYTES {
        return Ok(None);
    }
    acquire_permits(&REQUEST_POOL, bytes.min(REQUEST_POOL_BYTES)).await.map(Some)
}

/// Never waits, since subscriptions hold their permits indefinitely.
pub(super) fn reserve_subscription(bytes: usize) -> Result<Permit> {
    let permit = (bytes <= MAX_SUBSCRIPTION_BYTES).then(|| SUBSCRIPTION_POOL.try_acquire_many(bytes as u32).ok());
    permit.flatten().ok_or_else(|| {
        Error::LimitExceeded(format!(
            "A subscription may take at most {} KiB of memory, and all subscriptions of a node {} MiB. \
             Select fewer fields, or end other subscriptions.",
            MAX_SUBSCRIPTION_BYTES >> 10,
            MAX_SUBSCRIPTION_POOL_BYTES >> 20
        ))
    })
}

/// Call it before the permit for `freed_bytes` is released. The allocator returns freed memory to the system only after
/// seconds, and the next large request may not be able to reuse it.
pub(super) fn purge_allocator(freed_bytes: usize) {
    if freed_bytes > MIN_PURGED_BYTES {
        mimalloc::collect(true);
    }
}

/// Tracks the memory of one response, and holds the permit for it.
#[derive(Default)]
pub(super) struct ResponseMeter {
    /// Whether the `FieldMeter` extension measures every field. Otherwise `measured_bytes` has only large values.
    pub measures_all_fields: AtomicBool,
    /// A mutation may have committed, so it must not fail with an error that tells its client to send it again.
    pub is_mutation: AtomicBool,
    object_count: AtomicUsize,
    /// The objects and fields of lists, counted before they are resolved.
    estimated_bytes: AtomicUsize,
    measured_bytes: AtomicUsize,
    /// The capacity of the size class that `permit` belongs to, or 0.
    reserved_bytes: AtomicUsize,
    permit: Mutex<Option<Permit>>,
    /// Held while a field waits for a larger size class.
    growth_lock: tokio::sync::Mutex<()>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

impl ResponseMeter {
    pub fn add_objects(&self, object_count: usize, field_count: usize) -> Result<()> {
        self.object_count.fetch_add(object_count, Relaxed);
        self.estimated_bytes.fetch_add(object_count * OBJECT_BYTES + field_count * FIELD_BYTES, Relaxed);
        self.check_limits()
    }

    pub fn add_bytes(&self, bytes: usize) -> Result<()> {
        self.measured_bytes.fetch_add(bytes, Relaxed);
        self.check_limits()
    }

    pub fn subtract_bytes(&self, bytes: usize) {
        self.measured_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn get_capacity(&self) -> usize {
        self.reserved_bytes.load(Relaxed).max(UNMETERED_BYTES)
    }

    pub fn get_used_bytes(&self) -> usize {
        let estimated = self.estimated_bytes.load(Relaxed);
        let measured = self.measured_bytes.load(Relaxed);
        if self.measures_all_fields.load(Relaxed) { estimated.max(measured) } else { estimated + measured }
    }

    /// Returns the error that replaces the whole response, if there is one.
    pub fn get_failure(&self) -> Option<Error> {
        self.has_failed.load(Relaxed).then(|| self.failure.lock().clone()).flatten()
    }

    /// Waits until the response may grow by `extra_bytes`, or up to the limit if that is less.
    pub async fn reserve(&self, extra_bytes: usize) -> Result<()> {
        loop {
            self.check_limits()?;
            let get_needed_bytes = || (self.get_used_bytes() + extra_bytes).min(MAX_RESPONSE_MEMORY_BYTES);
            if get_needed_bytes() <= self.get_capacity() {
                return Ok(());
            }
            // Boxed, since this future is part of every field's.
            Box::pin(async {
                let _guard = self.growth_lock.lock().await;
                if get_needed_bytes() > self.get_capacity() && self.get_failure().is_none() {
                    let (capacity, class) = find_size_class(get_needed_bytes());
                    match acquire_permits(class, 1).await {
                        Ok(permit) => self.set_permit(*capacity, Some(permit)),
                        Err(_) if self.is_mutation.load(Relaxed) => self.reserved_bytes.store(*capacity, Relaxed),
                        Err(error) => drop(self.record_failure(error)),
                    }
                }
            })
            .await;
        }
    }

    /// Releases the memory, and starts the count for another response.
    pub fn reset(&self) {
        for counter in [&self.object_count, &self.estimated_bytes, &self.measured_bytes] {
            counter.store(0, Relaxed);
        }
        self.has_failed.store(false, Relaxed);
        *self.failure.lock() = None;
        self.set_permit(0, None);
    }

    fn check_limits(&self) -> Result<()> {
        if let Some(error) = self.get_failure() {
            return Err(error);
        }
        let used_bytes = self.get_used_bytes();
        if used_bytes > MAX_RESPONSE_MEMORY_BYTES || self.object_count.load(Relaxed) > MAX_RESPONSE_OBJECTS {
            return Err(self.record_failure(Error::LimitExceeded(format!(
                "A response may hold at most {MAX_RESPONSE_OBJECTS} objects, and take at most {} MiB of memory. \
                 Ask for smaller pages, fewer levels or fewer fields.",
                MAX_RESPONSE_MEMORY_BYTES >> 20
            ))));
        }
        // Only the extension can wait between fields.
        if used_bytes > self.get_capacity() && !self.measures_all_fields.load(Relaxed) {
            let (capacity, class) = find_size_class(used_bytes);
            self.set_permit(*capacity, Some(class.try_acquire().map_err(|_| self.record_failure(make_busy_error()))?));
        }
        Ok(())
    }

    fn set_permit(&self, capacity: usize, permit: Option<Permit>) {
        *self.permit.lock() = permit;
        self.reserved_bytes.store(capacity, Relaxed);
    }

    /// Stores `error` unless there is an earlier one, and returns the stored error.
    fn record_failure(&self, error: Error) -> Error {
        let error = self.failure.lock().get_or_insert(error).clone();
        self.has_failed.store(true, Relaxed);
        error
    }
}

fn find_size_class(bytes: usize) -> &'static (usize, Semaphore) {
    let [.., largest] = &SIZE_CLASSES;
    SIZE_CLASSES.iter().find(|(capacity, _)| bytes <= *capacity).unwrap_or(largest)
}

/// Estimates the heap memory of `value`.
pub(super) fn get_value_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Binary(json) => json.len(),
        Value::List(items) => items.iter().map(|item| size_of::<Value>() + get_value_bytes(item)).sum(),
        Value::Object(fields) => {
            OBJECT_BYTES
                + fields.iter().map(|(name, value)| FIELD_BYTES + name.len() + get_value_bytes(value)).sum::<usize>()
        }
        Value::Number(number) => number.as_str().len(),
        _ => 0,
    }
}
