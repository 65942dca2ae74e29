//! A temporary MySQL or MariaDB server, for a test that needs server-wide settings.

use std::process::{Child, Command, Stdio};

use mysql_async::prelude::Queryable;
use tempfile::TempDir;

use super::wait_until;

/// The process is killed on drop.
pub struct PrivateMySql {
    /// The URL of an empty database, for the user root.
    pub url: String,
    pub is_mariadb: bool,
    process: Child,
    _directory: TempDir,
}

impl PrivateMySql {
    /// Starts the same program as `scripts/with-servers`. With the prefix `--loose-`, an unknown option is ignored.
    pub async fn start(options: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mysqld = std::env::var("TEST_MYSQL_SERVER").ok();
        let path = directory.path().display();
        let mut common_options =
            vec!["--no-defaults".into(), format!("--datadir={path}/data"), format!("--tmpdir={path}")];
        if rustix::process::geteuid().is_root() {
            common_options.push("--user=root".to_owned());
        }
        let (installer, install_options): (_, &[&str]) = match &mysqld {
            Some(mysqld) => (mysqld.as_str(), &["--initialize-insecure", "--innodb-flush-method=nosync"]),
            None => ("mariadb-install-db", &["--skip-test-db", "--auth-root-authentication-method=normal"]),
        };
        let installed = Command::new(installer).args(&common_options).args(install_options).output().unwrap();
        assert!(installed.status.success(), "{installed:?}");

        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(mysqld.as_deref().unwrap_or("mariadbd"));
        command.args(&common_options).args([format!("--port={port}"), format!("--socket={path}/socket")]);
        command.args(["--bind-address=127.0.0.1", "--loose-mysqlx=OFF", "--performance-schema=OFF"]).args(options);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server_url = format!("mysql://root@127.0.0.1:{port}");
        let server =
            Self { url: format!("{server_url}/private"), is_mariadb: mysqld.is_none(), process, _directory: directory };
        let mut connection =
            wait_until("MySQL to start", async || mysql_async::Conn::from_url(&server_url).await.ok()).await;
        connection.query_drop("CREATE DATABASE private CHARACTER SET utf8mb4").await.unwrap();
        server
    }
}

impl Drop for PrivateMySql {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
