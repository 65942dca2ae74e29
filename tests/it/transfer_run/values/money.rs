//! PostgreSQL's `money` under locales with another scale or decimal point. The shared server has only the C locale.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::set_up_items;
use crate::support::{json, servers, wait_until};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

/// A temporary PostgreSQL server that has the locales `ja_JP` and `de_DE`.
struct LocalizedPostgres {
    process: Child,
    url: String,
    _directory: TempDir,
}

/// PostgreSQL does not run as root.
fn build_command(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "setpriv" } else { "env" });
    if rustix::process::geteuid().is_root() {
        command.args(["--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]);
    }
    command.arg(program).current_dir(directory).env("LOCPATH", directory).env("LC_ALL", "C");
    command
}

fn run_command(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl LocalizedPostgres {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path();
        if path.metadata().unwrap().uid() == 0 {
            run_command(Command::new("chown").arg("nobody").arg(path));
        }
        for (locale, charset) in [("ja_JP", "EUC-JP"), ("de_DE", "ISO-8859-15")] {
            run_command(build_command("localedef", path).args(["-i", locale, "-f", charset, &format!("./{locale}")]));
        }
        run_command(build_command("initdb", path).args(["--no-sync", "-D", "data", "-U", "postgres", "-E", "UTF8"]));
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut postgres = build_command("postgres", path);
        postgres.args(["-D", "data", "-p", &port, "-h", "127.0.0.1", "-k", "", "-c", "fsync=off"]);
        let process = postgres.stderr(Stdio::null()).spawn().unwrap();
        let server = Self { process, url: format!("postgres://postgres@127.0.0.1:{port}"), _directory: directory };
        let url = format!("{}/postgres", server.url);
        wait_until("PostgreSQL to start", async || {
            tokio_postgres::connect(&url, tokio_postgres::NoTls).await.ok().map(drop)
        })
        .await;
        server
    }

    /// Creates a database with this `lc_monetary`, and saves it as the data store `name`.
    async fn create_store(&self, fixture: &TransferFixture, name: &str, locale: &str) -> Database {
        let admin = servers::connect_postgres(&format!("{}/postgres", self.url)).await;
        admin.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        admin.batch_execute(&format!("ALTER DATABASE {name} SET lc_monetary = '{locale}'")).await.unwrap();
        let url = format!("{}/{name}", self.url);
        fixture.server.save_data_store(json!({ "name": name, "url": url })).await;
        Database { kind: DatabaseKind::Postgres, url }
    }
}

impl Drop for LocalizedPostgres {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn money_is_a_decimal_under_any_locale() {
    let postgres = LocalizedPostgres::start().await;
    let mut fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source = postgres.create_store(&fixture, "source", "ja_JP").await;
    fixture.destination = postgres.create_store(&fixture, "destination", "de_DE").await;
    set_up_items(&fixture, "price money", "(1, 1000), (2, -5)", "", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|1000 2|-5");

    fixture.destination.execute("DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, price money)").await;
    let halved = json!({ "fieldMappings": [{ "destination": "price", "expression": "row.price / 2" }] });
    let amounts = "SELECT price::numeric FROM items";
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.destination.query_text(amounts).await, "-5.00 1000.00");
    fixture.update_transfer("items", halved).await;
    assert_eq!(
        [fixture.dry_run_then_run("items").await, fixture.dry_run_then_run("items").await],
        ["2 updated", "2 unchanged"]
    );
    assert_eq!(fixture.destination.query_text(amounts).await, "-2.50 500.00");

    let back = json!({ "source": "destination", "destination": "source", "code": "back", "continueOnError": true });
    fixture.create_copy_transfer("items", back).await;
    assert_eq!(fixture.dry_run_then_run("back").await, "1 updated, 1 rejected");
    assert_eq!(fixture.source.query_text(amounts).await, "-5 500");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_money_array_is_an_array_of_decimals_under_any_locale() {
    let postgres = LocalizedPostgres::start().await;
    let mut fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source = postgres.create_store(&fixture, "source", "C").await;
    fixture.destination = postgres.create_store(&fixture, "destination", "de_DE").await;
    set_up_items(&fixture, "prices money[]", "(1, '{1234.50,NULL,-0.05}'), (2, '{{1},{2}}')", "", json!({})).await;
    let expected = "{1234.50,NULL,-0.05} {{1.00},{2.00}}";
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    let column_type = "SELECT DISTINCT pg_typeof(prices) FROM items";
    assert_eq!(fixture.destination.query_text(column_type).await, "numeric[]");
    assert_eq!(fixture.destination.query_text("SELECT prices FROM items").await, expected);

    fixture.destination.execute("DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, prices money[])").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.destination.query_text("SELECT prices::numeric[] FROM items").await, expected);
    fixture.source.execute("UPDATE items SET prices = '{7.25}' WHERE id = 2").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.dry_run_then_run("items").await, "2 unchanged");
}
