//! `newFilesOnly` and `archiveDirectory`. `crashes` has their recovery.

use std::path::Path;

use super::fixture::{DatabaseKind, TransferFixture, merge_json, write_settled_file};
use crate::support::servers::{create_bucket, get_required_env};
use crate::support::{Value, json, pluck};

on_each_database!(each_file_is_appended_once_and_archived);

/// Creates the transfer `orders`, which loads the new files of `inbox` into the table `orders`.
async fn create_inbox_transfer(fixture: &TransferFixture, overrides: Value) {
    let defaults = json!({ "source": "files", "sourceTable": "inbox", "newFilesOnly": true });
    fixture.create_copy_transfer("orders", merge_json(defaults, overrides)).await;
}

/// Returns the sorted names of the files directly in `directory`, separated by spaces.
fn list_files(directory: &Path) -> String {
    let entries = std::fs::read_dir(directory).unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.path().is_file());
    let mut names: Vec<_> = files.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names.join(" ")
}

async fn each_file_is_appended_once_and_archived(fixture: TransferFixture) {
    let inbox = fixture.server.files_dir().join("inbox");
    let archive = fixture.server.files_dir().join("archive");
    create_inbox_transfer(&fixture, json!({ "disableDestLookup": true, "archiveDirectory": "archive" })).await;
    assert_eq!(fixture.get_transfer_field("orders", "problems { message }").await, json!([]));
    fixture.run_transfer("orders").await.expect_warning("No file matches \"inbox\" yet");

    fixture.drop_file("inbox/a.csv", "id\n1\n");
    fixture.drop_file("inbox/late/b.csv", "id\n1\n");
    assert_eq!(fixture.dry_run_then_run("orders").await, "2 inserted");
    assert_eq!([&inbox, &archive, &archive.join("late")].map(|path| list_files(path)), ["", "a.csv", "b.csv"]);
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "");

    fixture.drop_file("inbox/a.csv", "id\n1\n");
    let repeated = fixture.run_transfer("orders").await;
    assert_eq!(repeated.expect_warning("loaded with the same content").expect_success(), "");
    assert_eq!([list_files(&inbox), list_files(&archive)], ["", "a.csv"]);

    fixture.drop_file("inbox/a.csv", "id\n2\n");
    let changed = fixture.run_transfer("orders").await;
    assert_eq!(changed.expect_success(), "1 inserted");
    let run_number = changed.0["id"].as_str().unwrap().trim_start_matches("run_");
    assert_eq!(list_files(&archive), format!("a.csv a_run{run_number}.csv"));
    assert_eq!(fixture.read_file("archive/a.csv"), "id\n1\n");
    assert_eq!(fixture.destination.dump_table("orders").await, "1 1 2");

    fixture.destination.execute("DELETE FROM _ferryline_commits").await;
    fixture.drop_file("inbox/c.csv", "id\n3\n");
    fixture.run_transfer("orders").await.expect_failure("the destination has no record of the last run");
    fixture.set_cursor("orders", Value::Null).await;
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "1 inserted");
}

#[tokio::test]
async fn files_that_fail_have_rejected_rows_or_are_being_written_stay_in_the_inbox() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let inbox = fixture.server.files_dir().join("inbox");
    fixture.destination.execute("CREATE TABLE orders (id INTEGER)").await;
    create_inbox_transfer(&fixture, json!({ "disableDestLookup": true, "archiveDirectory": "inbox/_done" })).await;
    fixture.drop_file("inbox/a.csv", "id\n1\n");
    fixture.drop_file("inbox/b.csv", "id\n2\nx\n");
    fixture.drop_file("inbox/c.csv.gz", [0x1F_u8, 0x8B, 8, 0]);
    fixture.run_transfer("orders").await.expect_failure("inbox/c.csv.gz: ");
    std::fs::remove_file(inbox.join("c.csv.gz")).unwrap();
    fixture.run_transfer("orders").await.expect_failure("inbox/b.csv: Line 3");
    assert_eq!([list_files(&inbox), fixture.destination.dump_table("orders").await], ["a.csv b.csv", ""]);

    // The archive cannot be created while a file has its name.
    fixture.drop_file("inbox/_done", "");
    fixture.drop_file("inbox/c.csv", "id,note\n3,a\n4,b,c\n5,d\n");
    fixture.update_transfer("orders", json!({ "continueOnError": true })).await;
    fixture
        .run_transfer("orders")
        .await
        .expect_failure("The destination has committed, but the files could not be archived");
    std::fs::remove_file(inbox.join("_done")).unwrap();
    let run = fixture.run_transfer("orders").await;
    assert_eq!(run.expect_warning("Rows of \"inbox/b.csv\", \"inbox/c.csv\" were rejected").expect_success(), "");
    assert_eq!([list_files(&inbox), list_files(&inbox.join("_done"))], ["b.csv c.csv", "a.csv"]);
    assert_eq!(fixture.destination.dump_table("orders").await, "1 2 3 5");

    let write_until_run_ends = async {
        loop {
            fixture.write_file("inbox/d.csv", "id\n6\n");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let run = tokio::select! {
        biased;
        run = write_until_run_ends => run,
        run = fixture.run_transfer("orders") => run,
    };
    assert_eq!(run.expect_warning("A later run loads \"inbox/d.csv\"").expect_success(), "");
}

#[tokio::test]
async fn a_file_that_is_overwritten_in_place_is_upserted_whenever_its_content_changes() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let key = json!([{ "destination": "id" }]);
    create_inbox_transfer(&fixture, json!({ "sourceTable": "stock.csv", "tableLinks": key })).await;
    for (quantity, expected_counts) in [(1, "1 inserted"), (2, "1 updated"), (2, ""), (1, "1 updated")] {
        fixture.drop_file("stock.csv", format!("id,quantity\n7,{quantity}\n"));
        assert_eq!(fixture.run_transfer("orders").await.expect_success(), expected_counts);
    }
    for statement in ["DELETE FROM orders", "DROP TABLE orders"] {
        fixture.destination.execute(statement).await;
        let run = fixture.run_transfer("orders").await;
        assert_eq!(run.expect_warning("loaded all files again").expect_success(), "1 inserted");
    }
    fixture.drop_file("stock.csv", "id,quantity,price\n7,1,5\n");
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "1 updated");
    assert_eq!(fixture.destination.dump_table("orders").await, "7|1|5");

    let defaults = json!({
        "source": "files", "sourceTable": "inbox", "newFilesOnly": true, "delete": false, "cursorField": null, "archiveDirectory": null,
    });
    for (patch, expected_field) in [
        (json!({ "delete": true }), "delete"),
        (json!({ "cursorField": "id" }), "newFilesOnly"),
        (json!({ "source": "source" }), "newFilesOnly"),
        (json!({ "sourceTable": "../inbox" }), "sourceTable"),
        (json!({ "archiveDirectory": "inbox/done" }), "archiveDirectory"),
        (json!({ "archiveDirectory": "../done" }), "archiveDirectory"),
        (json!({ "archiveDirectory": "done", "newFilesOnly": false, "sourceTable": "stock.csv" }), "archiveDirectory"),
    ] {
        fixture.update_transfer("orders", merge_json(defaults.clone(), patch.clone())).await;
        let problems = fixture.get_transfer_field("orders", "problems { field }").await;
        assert_eq!(pluck(&problems, "/field"), json!([expected_field]), "{patch}");
    }
}

#[tokio::test]
#[ignore = "needs S3"]
async fn files_in_s3_are_loaded_once_and_archived() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let bucket = create_bucket();
    let options = json!({ "endpoint": get_required_env("TEST_S3_URL"), "allowHttp": true });
    let [key, secret] = ["TEST_S3_KEY", "TEST_S3_SECRET"].map(get_required_env);
    let secrets = json!({ "accessKeyId": key, "secretAccessKey": secret });
    let store = json!({ "name": "s3", "url": format!("s3://{bucket}/drop"), "options": options, "secrets": secrets });
    fixture.server.save_data_store(store).await;
    let root = Path::new(&get_required_env("TEST_S3_ROOT")).join(bucket).join("drop");
    create_inbox_transfer(&fixture, json!({ "source": "s3", "disableDestLookup": true, "archiveDirectory": "done" }))
        .await;

    write_settled_file(&root.join("inbox/day=1/a b.csv"), "id\n1\n");
    write_settled_file(&root.join("inbox/day=2/c.csv"), "id\n2\n");
    write_settled_file(&root.join("inbox2/other.csv"), "id\n9\n");
    // As after a crash between the copy and the delete of a move, and a name that another file has.
    write_settled_file(&root.join("done/day=1/a b.csv"), "id\n1\n");
    write_settled_file(&root.join("done/day=2/c.csv"), "id\n8\n");
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "2 inserted");
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "");
    assert_eq!(fixture.destination.dump_table("orders").await, "1|1 2|2");
    assert_eq!(["done/day=1", "done/day=2"].map(|name| list_files(&root.join(name))), ["a b.csv", "c.csv c_run1.csv"]);
    assert!(!root.join("inbox/day=1/a b.csv").exists() && !root.join("inbox/day=2/c.csv").exists());

    fixture
        .create_copy_transfer(
            "other",
            json!({ "source": "s3", "sourceTable": "inbox2/*.csv", "disableDestLookup": true }),
        )
        .await;
    assert_eq!(fixture.run_transfer("other").await.expect_success(), "1 inserted");
}
