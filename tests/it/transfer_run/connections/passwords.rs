//! A server that declines TLS gets no clear-text password, unless it is on a loopback address or `sslmode` was given.

use ferryline::connector::mysql::MySqlConnector;
use ferryline::connector::postgres::PostgresConnector;
use ferryline::connector::{Connector, Endpoint};
use ferryline::error::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::servers;

const PASSWORD: &str = "the-password";
/// Not a loopback address, but connections to it arrive at 127.0.0.1.
const REMOTE_HOST: &str = "0.0.0.0";

/// Connects to a mock server that calls `serve` per connection. Returns whether it got the password, and the error.
async fn connect_to_mock<C: Connector>(
    url: &str,
    open: fn(&Endpoint) -> Result<C>,
    serve: impl AsyncFn(&mut TcpStream) -> std::io::Result<Vec<u8>>,
) -> (bool, Error) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut endpoint = Endpoint::from_url(url.replace("PORT", &listener.local_addr().unwrap().port().to_string()));
    endpoint.secrets.insert("password".into(), PASSWORD.into());
    let (store, mut received) = (open(&endpoint).unwrap(), Vec::new());
    let accept = async {
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            received.extend(serve(&mut socket).await.into_iter().flatten());
        }
    };
    let error = tokio::select! {
        result = store.list_table_names() => result.unwrap_err(),
        never = accept => never,
    };
    (memchr::memmem::find(&received, PASSWORD.as_bytes()).is_some(), error)
}

async fn read_message(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut message = Vec::with_capacity(4096);
    socket.read_buf(&mut message).await?;
    Ok(message)
}

async fn serve_postgres(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    const SSL_REQUEST_BYTES: usize = 8;
    if read_message(socket).await?.len() == SSL_REQUEST_BYTES {
        socket.write_all(b"N").await?;
        read_message(socket).await?;
    }
    // AuthenticationCleartextPassword, in two packets.
    socket.set_nodelay(true)?;
    socket.write_all(b"R\0\0\0\x08\0").await?;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    socket.write_all(b"\0\0\x03").await?;
    read_message(socket).await
}

#[tokio::test]
async fn postgres_withholds_a_clear_text_password_from_a_remote_host() {
    for (address, expects_password) in [
        (format!("{REMOTE_HOST}:PORT/db"), false),
        (format!("localhost:PORT/db?hostaddr={REMOTE_HOST}"), false),
        (format!("{REMOTE_HOST}:PORT/db?sslmode=prefer"), true),
        (format!("{REMOTE_HOST}:PORT/db?sslmode=disable"), true),
        ("127.0.0.1:PORT/db".into(), true),
    ] {
        let (has_password, error) =
            connect_to_mock(&format!("postgres://user@{address}"), PostgresConnector::new, serve_postgres).await;
        assert_eq!(has_password, expects_password, "{address}: {error}");
        let is_explained = matches!(&error, Error::Failed(message) if message.contains("set sslmode"));
        assert_eq!(is_explained, !expects_password, "{address}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_on_a_remote_host_works_with_and_without_tls() {
    let url = servers::create_postgres_database().await;
    let target = url::Url::parse(&url).unwrap().socket_addrs(|| None).unwrap()[0];
    let store = PostgresConnector::new(&Endpoint::from_url(url.replace("127.0.0.1", REMOTE_HOST))).unwrap();
    assert!(store.list_table_names().await.unwrap().is_empty());

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("{REMOTE_HOST}:{}", listener.local_addr().unwrap().port());
    let store = PostgresConnector::new(&Endpoint::from_url(url.replace(&target.to_string(), &address))).unwrap();
    let decline_tls = async {
        let (mut socket, _) = listener.accept().await?;
        read_message(&mut socket).await?;
        socket.write_all(b"N").await?;
        tokio::io::copy_bidirectional(&mut socket, &mut TcpStream::connect(target).await?).await
    };
    tokio::select! {
        names = store.list_table_names() => assert!(names.unwrap().is_empty()),
        ended = decline_tls => panic!("{ended:?}"),
    }
}

async fn serve_mysql(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let build_packet = |sequence: u8, payload: &[u8]| [&[payload.len() as u8, 0, 0, sequence], payload].concat();
    // Protocol 10, with the capabilities PROTOCOL_41, SECURE_CONNECTION and PLUGIN_AUTH, and without SSL.
    let greeting = b"\x0a8.4.0\0\x01\0\0\0salt-one\0\x08\x82\x2d\x02\0\x08\0\x15\0\0\0\0\0\0\0\0\0\0\
        salt-two-abc\0mysql_native_password\0";
    socket.write_all(&build_packet(0, greeting)).await?;
    let response = read_message(socket).await?;
    socket.write_all(&build_packet(2, b"\xfemysql_clear_password\0")).await?;
    Ok([response, read_message(socket).await?].concat())
}

#[tokio::test]
async fn mysql_withholds_a_clear_text_password() {
    let url = format!("mysql://user@{REMOTE_HOST}:PORT/db?sslmode=disable");
    let (has_password, error) = connect_to_mock(&url, MySqlConnector::new, serve_mysql).await;
    assert!(!has_password);
    assert!(matches!(&error, Error::Failed(message) if message.contains("clear-text password")), "{error}");
}

#[tokio::test]
async fn mysql_does_not_log_in_to_a_remote_host_without_tls() {
    for (address, expects_login) in [
        (format!("{REMOTE_HOST}:PORT/db"), false),
        (format!("{REMOTE_HOST}:PORT/db?sslmode=prefer"), true),
        (format!("{REMOTE_HOST}:PORT/db?sslmode=disable"), true),
        ("127.0.0.1:PORT/db".into(), true),
    ] {
        let (_, error) = connect_to_mock(&format!("mysql://user@{address}"), MySqlConnector::new, serve_mysql).await;
        // The mock answers a login with a request for the clear-text password.
        let expected_text = if expects_login { "clear-text password" } else { "declined TLS" };
        assert!(matches!(&error, Error::Failed(message) if message.contains(expected_text)), "{address}: {error}");
    }
}
