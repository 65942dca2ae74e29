//! The servers that `scripts/with-servers` starts. Each test gets a database or bucket of its own.

use mysql_async::prelude::Queryable;

/// Reads an environment variable that `scripts/with-servers` sets.
pub fn get_required_env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test through scripts/test"))
}

/// For a program that cannot report the port that it has chosen.
pub fn find_free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn generate_unique_name() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

pub async fn connect_postgres(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Creates an empty PostgreSQL database, and returns its URL.
pub async fn create_postgres_database() -> String {
    let (server, name) = (get_required_env("TEST_POSTGRES_URL"), generate_unique_name());
    let admin = connect_postgres(&format!("{server}/postgres")).await;
    admin.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0 STRATEGY FILE_COPY")).await.unwrap();
    format!("{server}/{name}")
}

pub async fn connect_mysql(url: &str) -> mysql_async::Conn {
    mysql_async::Conn::from_url(url).await.unwrap()
}

/// Creates an empty MySQL or MariaDB database, and returns its URL.
pub async fn create_mysql_database() -> String {
    let (server, name) = (get_required_env("TEST_MYSQL_URL"), generate_unique_name());
    connect_mysql(&server).await.query_drop(format!("CREATE DATABASE {name}")).await.unwrap();
    format!("{server}/{name}")
}

/// Creates an empty S3 bucket, and returns its name.
pub fn create_bucket() -> String {
    let name = generate_unique_name();
    std::fs::create_dir(format!("{}/{name}", get_required_env("TEST_S3_ROOT"))).unwrap();
    name
}
