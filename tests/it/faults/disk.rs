use std::io::Write;

use super::fixture::{ALL_WORKLOADS, FaultFixture, wait_until_idle};
use crate::support::*;

/// Each iteration leaves more space free, so that the disk fills up at a later point of the workloads.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and a mount namespace"]
async fn a_full_disk_loses_nothing_and_needs_no_restart() {
    let mut fixture = FaultFixture::new().await;
    let server = fixture.create_server_builder(Catalog::Sqlite).await.with_disk_size(64).start().await;
    fixture.create_definitions(&server).await;
    for free_kilobytes in [0, 32, 128, 512] {
        fixture.change_sources().await;
        let path = server.data_dir().join("filler");
        let mut filler = std::fs::File::create(&path).unwrap();
        while filler.write_all(&[1; 1 << 16]).is_ok() {}
        filler.set_len(filler.metadata().unwrap().len() - free_kilobytes * 1024).unwrap();
        drop(filler);

        futures::future::join_all(ALL_WORKLOADS.map(|workload| fixture.start_workload(&server, workload))).await;
        if free_kilobytes == 0 {
            let (status, response) = server
                .upload_records("uploads", "application/json", json!(vec!["x".repeat(1000); 8000]).to_string())
                .await;
            assert!(
                status == 503 && response["errors"][0]["message"].as_str().unwrap().contains("disk is full"),
                "{status} {response}"
            );
        }
        // Runs cannot store their final status until space is freed.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        fixture.assert_no_partial_runs().await;
        std::fs::remove_file(path).unwrap();
        wait_until_idle(&server).await;
        fixture.assert_no_partial_runs().await;
    }
    fixture.assert_converges(&server).await;
}
