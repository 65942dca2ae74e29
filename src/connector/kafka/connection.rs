//! One connection to one broker, and the classification of its errors.

use std::io;
use std::time::Duration;

use rskafka::SaslError;
use rskafka::messenger::{Messenger, RequestError, SyncVersionsError};
use rskafka::protocol::frame;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Kafka;
use crate::error::{Error, Result};
use crate::limits::MAX_KAFKA_RESPONSE_BYTES;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub type Connection = Messenger<Box<dyn Transport>>;

impl Kafka {
    /// Connects to `host:port`, negotiates protocol versions and authenticates.
    /// No message has been sent by then, so a timeout may be retried.
    pub(super) async fn connect(&self, address: &str) -> Result<Connection> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.open_connection(address)).await;
        connected.map_err(|elapsed| map_io_error(&elapsed.into()))?
    }

    async fn open_connection(&self, address: &str) -> Result<Connection> {
        let transport = self.open_transport(address).await.map_err(|error| map_io_error(&error))?;
        let mut connection = Messenger::new(transport, MAX_KAFKA_RESPONSE_BYTES, "ferryline".into());
        connection.sync_versions().await.map_err(|error| match error {
            SyncVersionsError::RequestError(error) => map_request_error(&error),
            other => configuration_error(other),
        })?;
        if let Some(sasl) = &self.sasl {
            connection.do_sasl(sasl.clone()).await.map_err(|error| match error {
                SaslError::RequestError(error) => map_request_error(&error),
                other => Error::denied(format!(
                    "Kafka rejected the SASL login: {other}. Check username, password and saslMechanism."
                )),
            })?;
        }
        Ok(connection)
    }

    async fn open_transport(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(config) = &self.tls else { return Ok(Box::new(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let server_name =
            ServerName::try_from(host.to_owned()).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(server_name, socket).await?))
    }
}

pub fn map_request_error(error: &RequestError) -> Error {
    match error {
        RequestError::Poisoned(cause) => map_request_error(cause),
        RequestError::IO(cause)
        | RequestError::ReadFramedMessageError(frame::ReadError::IO(cause))
        | RequestError::WriteMessageError(frame::WriteError::IO(cause)) => map_io_error(cause),
        other => configuration_error(other),
    }
}

/// rustls reports a rejected certificate as `InvalidData`, which a retry cannot cure.
fn map_io_error(error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => configuration_error(error),
        _ => Error::unavailable(format!("The connection to Kafka failed: {error}. Check that its brokers are up.")),
    }
}

fn configuration_error(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("Kafka failed: {cause}. Check the data store's URL, options and secrets."))
}
