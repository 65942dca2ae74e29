//! An enum is ordered as it is declared, not by its labels.

use ferryline::connector::{OrderBy, Select};
use ferryline::data::Filter;
use ferryline::operator::{Aggregate, AggregateFunction};
use serde_json::json;

use super::store::{StoreKind, TestStore};

super::on_store!(postgres, TestStore::postgres().await, [ignore = "needs PostgreSQL"], enums_have_their_declared_order);
super::on_store!(mariadb, TestStore::mysql().await, [ignore = "needs MariaDB"], enums_have_their_declared_order);

async fn enums_have_their_declared_order(store: TestStore) {
    let create = match store.kind {
        StoreKind::Postgres => {
            "CREATE TYPE level AS ENUM ('low', 'élevé'); ALTER TYPE level ADD VALUE 'it''s mid' AFTER 'low';
             CREATE DOMAIN severity AS level; CREATE TABLE t (team int, level severity)"
        }
        _ => "CREATE TABLE t (team int, level enum('low', 'it''s mid', 'élevé') CHARSET utf8mb4)",
    };
    store.execute(create).await;
    let table = store.get_table("t").await;
    store.insert_rows(&table, &["1|élevé", "1|it's mid", "2|low", "2|it's mid", "2|~"]).await.unwrap();
    let levels =
        Select { order: vec![OrderBy::ascending("level")], ..Select::new(&table, table.columns[1..].to_vec()) };
    assert_eq!(store.select(&levels).await, ["low", "it's mid", "it's mid", "élevé", "~"]);

    let filters: Vec<Filter> =
        serde_json::from_value(json!([{ "field": "level", "operator": "GT", "value": "low" }])).unwrap();
    let filtered = levels.clone().filter(Filter::bind_to_columns(&filters, &table.columns).unwrap());
    assert_eq!(store.select(&filtered).await, ["it's mid", "it's mid", "élevé"]);

    let build_aggregate =
        |function, name: &str| Aggregate { function, column: Some(table.columns[1].clone()), name: name.into() };
    let counts = Select { aggregates: vec![build_aggregate(AggregateFunction::Count, "count")], ..levels };
    assert_eq!(store.select(&counts).await, ["low|1", "it's mid|2", "élevé|1", "~|0"]);

    let mut extremes = Select::new(&table, table.columns[..1].to_vec());
    extremes.aggregates =
        vec![build_aggregate(AggregateFunction::Min, "lowest"), build_aggregate(AggregateFunction::Max, "highest")];
    extremes.order = vec![OrderBy::ascending("lowest")];
    assert_eq!(store.select(&extremes).await, ["2|low|it's mid", "1|it's mid|élevé"]);
}
