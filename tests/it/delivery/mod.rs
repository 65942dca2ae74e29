//! Kafka and Dynamics 365, and their mocks.

mod d365;
mod d365_mock;
mod fake_broker;
mod kafka;
mod kafka_limits;
mod kafka_mock;

pub use d365_mock::{D365Mock, Reply};
pub use fake_broker::{BrokerState, FakeBroker};
pub use kafka_mock::KafkaMock;

/// Holds a loopback port on which nothing listens.
pub fn reserve_closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}
