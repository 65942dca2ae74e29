//! Fencing, which only database servers implement.

use ferryline::connector::Writer;
use tokio::time::timeout;

use super::store::{TestStore, build_full_target, parse_batch};
use crate::support::TEST_TIMEOUT;

super::on_store!(
    postgres,
    TestStore::postgres().await,
    [ignore = "needs PostgreSQL"],
    a_higher_epoch_fences_a_lower_one
);
super::on_store!(mariadb, TestStore::mysql().await, [ignore = "needs MariaDB"], a_higher_epoch_fences_a_lower_one);

async fn a_higher_epoch_fences_a_lower_one(store: TestStore) {
    let table = store.create_names_table(&[]).await;
    let begin_fenced_write = async |name: &str, epoch: i32, row: &str| -> Box<dyn Writer> {
        let (mut writer, row) = (store.begin_write().await.unwrap(), parse_batch(&table.columns, &[row]));
        writer.fence_older_sessions(name, epoch).await.unwrap();
        timeout(TEST_TIMEOUT, writer.insert(&build_full_target(&table), row.into_stream())).await.unwrap().unwrap();
        writer
    };
    begin_fenced_write("run", 1, "1|finished").await.commit().await.unwrap();
    // It takes over that connection, and must not inherit the name.
    let bystander = begin_fenced_write("other run", 1, "2|bystander").await;
    let paused = begin_fenced_write("run", 1, "3|paused").await;
    let successor = begin_fenced_write("run", 3, "3|successor").await;
    begin_fenced_write("run", 2, "0|late").await.close().await;

    paused.commit().await.unwrap_err();
    successor.commit().await.unwrap();
    bystander.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["1|finished", "2|bystander", "3|successor"]);
}
