//! The data store `tables`, through its connector.

use std::assert_matches;
use std::sync::Arc;

use ferryline::app::StorageConfig;
use ferryline::connector::{Connector, OrderBy, Reader, Select, Table, WriteTarget};
use ferryline::data::{Batch, BatchBuilder, Column, DataType, Filter, Value as Data};
use ferryline::operator::{Aggregate, AggregateFunction};
use ferryline::run::RunService;
use ferryline::script::WorkerPool;
use ferryline::transform::TransformServices;
use futures::TryStreamExt;

use super::*;
use crate::support::{Catalog, Server, get_binary_path};

on_both_catalogs!(writes_run_the_steps, reads_are_typed_and_pushed_down);

pub async fn open_connector(server: &Server) -> Arc<dyn Connector> {
    let storage = StorageConfig { data_dir: server.data_dir(), database_url: server.builder.database_url.clone() };
    let (catalog, workers) = (storage.open_catalog().await.unwrap(), WorkerPool::new(get_binary_path()));
    TransformServices::open(catalog.clone(), RunService::new(catalog), workers, storage.data_dir)
        .await
        .unwrap()
        .create_connector()
}

pub fn get_columns(table: &Table, names: &str) -> Vec<Column> {
    names.split_whitespace().map(|name| table.get_column(name).unwrap().clone()).collect()
}

pub fn build_batch(target: &WriteTarget, values: Value) -> Batch {
    let mut batch = BatchBuilder::default();
    for row in values.as_array().unwrap() {
        for (json, column) in row.as_array().unwrap().iter().zip(&target.columns) {
            let value = Data::from_api_json(json, column.data_type, ferryline::data::Rounding::Never).unwrap();
            batch.push_value(&value, column.data_type);
        }
        batch.end_row();
    }
    batch.finish()
}

async fn read_rows(reader: &mut dyn Reader, select: &Select) -> Value {
    let batches: Vec<Batch> = reader.select(select).await.unwrap().try_collect().await.unwrap();
    batches
        .iter()
        .flat_map(Batch::rows)
        .map(|row| row.to_api_json(&select.get_output_columns()).into_iter().map(|(_, value)| value).collect::<Value>())
        .collect()
}

async fn writes_run_the_steps(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let store = open_connector(&server).await;
    let input_columns = [Column::new("code", DataType::TEXT), Column::new("n", DataType::Int32)];
    let table = store.plan_table_schema("t", &input_columns, &["code".into()], false).await.unwrap();
    store.create_table(&table).await.unwrap();
    alter_table(&server, "t", json!({ "transformSteps": [build_script_step("record.twice = 2 * record.n")] })).await;

    let (plain, with_payload) =
        ["code n", "code n source_payload"].map(|names| WriteTarget::new(&table, get_columns(&table, names))).into();
    let mut writer = store.begin_write().await.unwrap();
    writer.insert(&plain, build_batch(&plain, json!([["a", 1], ["b", 2]])).into_stream()).await.unwrap();
    writer.set_savepoint().await.unwrap();
    writer.insert(&plain, build_batch(&plain, json!([["undone", 0]])).into_stream()).await.unwrap();
    writer.roll_back_to_savepoint().await.unwrap();
    let keys = writer
        .insert_returning(&plain, build_batch(&plain, json!([["c", 3]])), &get_columns(&table, "id"))
        .await
        .unwrap();
    assert_eq!(keys.rows().next().unwrap().cell(0).decode(DataType::Int64), Data::Int(3));
    writer.update(&plain, 1, build_batch(&plain, json!([["a", 10]])).into_stream()).await.unwrap();
    for n in [20, 30] {
        writer
            .update(&with_payload, 1, build_batch(&with_payload, json!([["c", n, { "p": 1 }]])).into_stream())
            .await
            .unwrap();
    }
    let by_code = WriteTarget::new(&table, get_columns(&table, "code"));
    assert_eq!(writer.delete(&by_code, build_batch(&by_code, json!([["b"]])).into_stream()).await.unwrap(), 1);
    assert_eq!(list_records(&server, "t").await, json!([]));
    writer.commit().await.unwrap();

    let mut writer = store.begin_write().await.unwrap();
    let changed =
        writer.update(&with_payload, 1, build_batch(&with_payload, json!([["c", 1, { "p": 2 }]])).into_stream()).await;
    assert_matches!(changed, Err(ferryline::error::Error::BadRows { .. }));
    writer.close().await;
    let records = list_records(&server, "t").await;
    assert_eq!(
        pluck(&records, "/fields"),
        json!([{ "code": "a", "n": 10, "twice": 20 }, { "code": "c", "n": 30, "twice": 60 }])
    );
    assert_eq!(pluck(&records, "/sourcePayloadText"), json!([null, r#"{"p":1}"#]));
    assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], 2);
}

async fn reads_are_typed_and_pushed_down(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let code = "[record.kind, record.price] = record.source_payload; record.costly = record.price > 0.15";
    create_table(&server, "t", "kind:TEXT price:DECIMAL", json!([build_script_step(code)])).await;
    insert_payloads(&server, "t", json!([["b", 0.1], ["a", 5], ["b", 0.2]])).await;
    let store = open_connector(&server).await;
    let table = store.describe_table("T").await.unwrap().unwrap();
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    assert_eq!(names, ["id", "create_ts", "source_payload", "error", "log", "update_ts", "kind", "price", "costly"]);
    let mut reader = store.begin_read().await.unwrap();
    insert_payloads(&server, "t", json!([["late", 1]])).await;

    let mut sums = Select::new(&table, get_columns(&table, "kind"));
    sums.aggregates.push(Aggregate {
        function: AggregateFunction::Sum,
        column: get_columns(&table, "price").pop(),
        name: "sum".into(),
    });
    sums.order.push(OrderBy::ascending("kind"));
    assert_eq!(read_rows(&mut *reader, &sums).await, json!([["a", "5"], ["b", "0.3"]]));

    let filters: Vec<Filter> =
        serde_json::from_value(json!([{ "field": "costly", "operator": "EQ", "value": true }])).unwrap();
    let mut costly = Select::new(&table, get_columns(&table, "costly id"))
        .filter(Filter::bind_to_columns(&filters, &table.columns).unwrap());
    (costly.order, costly.limit) = (vec![OrderBy::ascending("id")], Some(1));
    assert_eq!(read_rows(&mut *reader, &costly).await, json!([[true, 2]]));
    reader.close().await;

    server.execute(DELETE_TABLE, json!({ "table": "t" })).await;
    create_table(&server, "t", "", json!([])).await;
    assert_ne!(store.describe_table("t").await.unwrap().unwrap().identity, table.identity);
}
