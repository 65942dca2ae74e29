//! Random values of every type go from PostgreSQL through each store and come back the same.

use ferryline::connector::Table;
use ferryline::data::{BatchBuilder, Converter, Rounding};

use super::store::{TestStore, build_full_select, build_full_target};
use crate::support::Catalog;

super::on_store!(sqlite, TestStore::sqlite(), [ignore = "needs PostgreSQL"], random_values_round_trip);
super::on_store!(postgres, TestStore::postgres().await, [ignore = "needs PostgreSQL"], random_values_round_trip);
super::on_store!(
    mariadb,
    TestStore::mysql().await,
    [ignore = "needs PostgreSQL and MariaDB"],
    random_values_round_trip
);
super::on_store!(disk, TestStore::disk(), [ignore = "needs PostgreSQL"], random_values_round_trip);

const RANDOM_ROWS: &str = "SELECT setseed(0.25);
    CREATE FUNCTION signed(scale float8) RETURNS float8 RETURN (random() * 2 - 1) * scale;
    CREATE TABLE original AS SELECT id, random() < 0.5 AS flag, signed(3e4)::int2 AS small, signed(2e9)::int4 AS medium,
        signed(9e18)::int8 + id AS large, signed(10 ^ signed(30))::float4 AS single, signed(10 ^ signed(300)) AS double,
        signed(1e9)::numeric(15,5) AS short, (signed(1e19)::numeric + random()::numeric / 7)::numeric(38,18) AS long,
        round(signed(1e12)::numeric / 7, id % 25) AS free, chr(1 + id % 127) || chr(1 + (random() * 55000)::int) AS words,
        md5(random()::text)::char(40) AS padded, sha256(random()::text::bytea) AS bytes,
        date '5000-01-01' + signed(1.8e6)::int AS day, time '00:00' + random() * interval '24 hours' AS clock,
        timestamp '2000-01-01' + signed(6e10) * interval '1 second' AS wall,
        timestamptz '2000-01-01Z' + signed(6e9) * interval '1 second' AS instant, md5(random()::text)::uuid AS token,
        jsonb_build_object('n', random()::numeric) AS document, ARRAY[id, NULL] AS list,
        random() * interval '3 years' AS span, int4range(id, id + 9) AS range
    FROM generate_series(1, 300) AS id;
    INSERT INTO original (id) VALUES (0);
    CREATE TABLE returned (LIKE original)";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn random_values_round_trip_through_integration_tables() {
    for catalog in [Catalog::Sqlite, Catalog::Postgres] {
        random_values_round_trip(TestStore::open_integration_tables(catalog).await).await;
    }
}

async fn copy_table(from: &TestStore, source: &Table, to: &TestStore, destination: &Table) {
    let pairs = source.columns.iter().zip(&destination.columns);
    let converters: Vec<_> = pairs.map(|(from, to)| Converter::new(from, to, Rounding::Never)).collect();
    let mut rows = BatchBuilder::default();
    for row in from.read_batches(&build_full_select(source)).await.iter().flat_map(|batch| batch.rows()) {
        row.cells().zip(&converters).for_each(|(cell, converter)| converter.convert_into(cell, &mut rows).unwrap());
        rows.end_row();
    }
    to.insert_batch(destination, rows.finish()).await.unwrap();
}

async fn random_values_round_trip(store: TestStore) {
    let origin = TestStore::postgres().await;
    origin.execute(RANDOM_ROWS).await;
    let original = origin.get_table("original").await;
    copy_table(&origin, &original, &store, &store.create_from_columns("away", &original.columns, 1).await).await;
    copy_table(&store, &store.get_table("away").await, &origin, &origin.get_table("returned").await).await;

    origin.execute("CREATE VIEW lost AS TABLE original EXCEPT TABLE returned").await;
    assert_eq!(origin.read_sorted_rows(&origin.get_table("lost").await).await, [""; 0]);
    assert_eq!(origin.read_sorted_rows(&origin.get_table("returned").await).await.len(), 301);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn random_values_round_trip_through_small_and_large_updates() {
    let store = TestStore::postgres().await;
    store.execute(RANDOM_ROWS).await;
    store.execute("ALTER TABLE original DROP list, DROP span, DROP range").await;
    let original = store.get_table("original").await;
    for batch_size in [5, 400] {
        store.execute("DROP TABLE returned; CREATE TABLE returned (LIKE original)").await;
        store.execute("INSERT INTO returned (id) SELECT id FROM original").await;
        let (returned, mut writer) = (store.get_table("returned").await, store.begin_write().await.unwrap());
        for mut rest in store.read_batches(&build_full_select(&original)).await {
            while !rest.is_empty() {
                let (some, others) = rest.split_at(batch_size);
                writer.update(&build_full_target(&returned), 1, some.into_stream()).await.unwrap();
                rest = others;
            }
        }
        writer.commit().await.unwrap();
        assert_eq!(store.read_sorted_rows(&returned).await, store.read_sorted_rows(&original).await);
    }
}
