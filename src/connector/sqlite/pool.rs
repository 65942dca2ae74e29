//! Idle connections to one of the server's own files. A new connection must parse the whole schema, and closing the
//! last one would checkpoint the write-ahead log.

use parking_lot::Mutex;
use rusqlite::Connection;

const MAX_IDLE_CONNECTIONS: usize = 4;

#[derive(Default)]
pub struct ConnectionPool(Mutex<Vec<Connection>>);

impl ConnectionPool {
    pub fn take_connection(&self) -> Option<Connection> {
        self.0.lock().pop()
    }

    /// Rolls back, and closes `connection` if it is not reusable or the pool is full.
    pub fn return_connection(&self, connection: Connection) {
        if reset_connection(&connection) == Ok(true) {
            let mut idle_connections = self.0.lock();
            if idle_connections.len() < MAX_IDLE_CONNECTIONS {
                idle_connections.push(connection);
            }
        }
    }
}

/// Returns false if `connection` has temporary tables, whose space is freed only by closing it.
fn reset_connection(connection: &Connection) -> rusqlite::Result<bool> {
    if !connection.is_autocommit() {
        connection.execute_batch("ROLLBACK")?;
    }
    connection.execute_batch("PRAGMA query_only = OFF; PRAGMA cache_size = -2000")?;
    connection.query_row("PRAGMA temp.page_count", [], |row| row.get(0)).map(|page_count: i64| page_count <= 1)
}
