//! `ferryline copy` when it is repeated after a change, stopped, or given credentials in its environment.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::copy::{assert_copy, open_sqlite, run_copy_with_env};
use crate::support::{get_binary_path, servers, wait_until};
use crate::transfer_run::fixture::{Database, DatabaseKind};

#[tokio::test]
async fn an_edited_file_without_a_key_needs_a_flag() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let destination = open_sqlite(directory, "out.db");
    let copy_rows = |rows: &str, flags: &[&str], expected_status: i32, expected_text: &str| {
        std::fs::write(directory.join("people.csv"), rows).unwrap();
        assert_copy(directory, &[&["people.csv", "out.db"], flags].concat(), expected_status, expected_text);
    };
    copy_rows("id,name\n1,Ada\n", &[], 0, "1 inserted.");
    copy_rows("id,name\n1,Ada\n2,Bob\n", &[], 0, "1 inserted, 1 unchanged.");
    let remedies = "Set --delete to remove those rows, name a key in --key, or set --append";
    copy_rows("id,name\n1,Ada\n2,Rob\n", &[], 1, remedies);
    assert_eq!(destination.dump_table("people").await, "1|Ada 2|Bob");
    copy_rows(
        "id,name\n1,Ada\n2,Rob\n",
        &["--key", "people=typo"],
        1,
        "--key: Table \"people.csv\": There is no field",
    );
    copy_rows("id,name\n1,Ada\n2,Rob\n", &["--key", "people=id"], 0, "1 updated, 1 unchanged.");
    copy_rows("id,name\n3,Eve\n", &["--append"], 0, "1 inserted.");
    let flags = ["--delete", "--continue-on-error"];
    copy_rows("id,name\n1,Ida\n2,Rob,extra\n3,Eve\n", &flags, 1, "Correct the rejected rows");
    assert_eq!(destination.dump_table("people").await, "1|Ada 2|Rob 3|Eve");

    let flags = ["--to", "names", "--source-option", "header=false", "--key", "column1"];
    copy_rows("Ada\nBob\n", &flags, 0, "2 inserted.");
}

#[tokio::test]
async fn created_tables_show_a_changed_type_and_a_changed_key() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let source = open_sqlite(directory, "in.db");
    let args = ["in.db", "out.db"];
    source.execute("CREATE TABLE t (id int PRIMARY KEY, code int); INSERT INTO t VALUES (1, 7)").await;
    assert_copy(directory, &args, 0, "1 inserted.");

    let recreate =
        |columns: &str, rows: &str| format!("DROP TABLE t; CREATE TABLE t ({columns}); INSERT INTO t VALUES {rows}");
    source.execute(&recreate("id int PRIMARY KEY, code text", "(1, '7'), (2, '007')")).await;
    assert_copy(directory, &args, 0, "1 inserted, 1 unchanged.");
    source.execute(&recreate("id int, code text, PRIMARY KEY (id, code)", "(1, '8')")).await;
    let (status, text) = run_copy_with_env(directory, &args, &[]);
    assert!(status == 1 && text.contains("from (id) to (id, code)") && !text.contains("acceptSchema"), "{text}");
    assert_eq!(open_sqlite(directory, "out.db").dump_table("t").await, "1|7 2|007");
}

#[tokio::test]
#[ignore = "needs S3"]
async fn s3_takes_its_credentials_from_the_environment() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    open_sqlite(directory, "in.db").execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    let prefix = format!("s3://{}/exports", servers::create_bucket());
    let [url, key_id, secret] = ["TEST_S3_URL", "TEST_S3_KEY", "TEST_S3_SECRET"].map(servers::get_required_env);
    let file = format!("{prefix}/t.parquet");
    for (args, secret, expected_status, expected_text) in [
        (["in.db", prefix.as_str()], "", 1, "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        (["in.db", prefix.as_str()], secret.as_str(), 0, "2 inserted."),
        ([file.as_str(), "out.db"], secret.as_str(), 0, "2 inserted."),
    ] {
        let env = [
            ("AWS_ENDPOINT_URL_S3", url.as_str()),
            ("AWS_ACCESS_KEY_ID", key_id.as_str()),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("AWS_SESSION_TOKEN", ""),
        ];
        let (status, text) = run_copy_with_env(directory, &args, &env);
        assert!(status == expected_status && text.contains(expected_text), "{args:?}: {text}");
    }
    assert_eq!(open_sqlite(directory, "out.db").dump_table("t").await, "1 2");
}

/// Reads the length and the body of a message of PostgreSQL's protocol, and returns the body.
fn read_message_body(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize - length.len()];
    socket.read_exact(&mut body)?;
    Ok(body)
}

/// The shared server trusts every user, so this mock asks for the password.
fn request_password(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    read_message_body(socket)?;
    // AuthenticationCleartextPassword.
    socket.write_all(b"R\0\0\0\x08\0\0\0\x03")?;
    socket.read_exact(&mut [0])?;
    read_message_body(socket)
}

#[test]
fn the_postgres_password_comes_from_the_environment_unless_the_url_has_one() {
    let directory = tempfile::tempdir().unwrap();
    for (user, expected_password) in [("me", "hunter2\0"), ("me:hunter3", "hunter3\0")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("postgres://{user}@{}/shop?sslmode=disable", listener.local_addr().unwrap());
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(request_password(&mut listener.accept().unwrap().0).unwrap()));
        let (status, text) = run_copy_with_env(directory.path(), &[&url, "out.db"], &[("PGPASSWORD", "hunter2")]);
        assert!(status == 1 && !text.contains("hunter"), "{text}");
        assert_eq!(receiver.recv_timeout(crate::support::TEST_TIMEOUT).unwrap(), expected_password.as_bytes());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_signal_rolls_the_copy_back_and_removes_its_temporary_files() {
    let directory = tempfile::tempdir().unwrap();
    let temp_directory = tempfile::tempdir().unwrap();
    let create = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);";
    let rows = "INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)";
    open_sqlite(directory.path(), "in.db").execute(&[create, rows].concat()).await;
    let destination = Database { kind: DatabaseKind::Postgres, url: servers::create_postgres_database().await };
    let trigger = "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
        CREATE TRIGGER wait AFTER INSERT ON b FOR EACH ROW EXECUTE FUNCTION wait()";
    destination.execute(&[create, trigger].concat()).await;
    let lock_holder = servers::connect_postgres(&destination.url).await;
    lock_holder.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";

    for signal in [Signal::INT, Signal::TERM] {
        let mut command = Command::new(get_binary_path());
        command.args(["copy", "in.db", destination.url.as_str()]).current_dir(directory.path());
        let child =
            command.env("TMPDIR", temp_directory.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the copy to wait", async || destination.query_rows(waiting).await.pop()).await;
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(1) && text.contains("Copy stopped"), "{}: {text}", output.status);
        wait_until("the statement to end", async || destination.query_rows(waiting).await.is_empty().then_some(()))
            .await;
        assert_eq!(destination.dump_table("a").await, "");
        assert_eq!(temp_directory.path().read_dir().unwrap().count(), 0);
    }
}
