use std::borrow::Cow;

use async_graphql::parser::types::Field;
use async_graphql::registry::Registry;
use async_graphql::{ContextSelectionSet, OutputType, Positioned, ServerResult, Value};
use futures::future::try_join_all;

const MAX_CONCURRENT_ITEMS: usize = 1_000;

/// A list that may be longer than a page. For a `Vec`, async-graphql creates the futures of all items at once, and
/// they take far more memory than the values.
pub struct LongList<T>(pub Vec<T>);

impl<T: OutputType> OutputType for LongList<T> {
    fn type_name() -> Cow<'static, str> {
        Vec::<T>::type_name()
    }

    fn qualified_type_name() -> String {
        Vec::<T>::qualified_type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        Vec::<T>::create_type_info(registry)
    }

    async fn resolve(&self, ctx: &ContextSelectionSet<'_>, field: &Positioned<Field>) -> ServerResult<Value> {
        let mut values = Vec::with_capacity(self.0.len());
        while values.len() < self.0.len() {
            let mut chunk = Vec::new();
            for (index, item) in self.0.iter().enumerate().skip(values.len()).take(MAX_CONCURRENT_ITEMS) {
                let ctx = ctx.with_index(index);
                chunk.push(async move { item.resolve(&ctx, field).await.map_err(|error| ctx.set_error_path(error)) });
            }
            values.extend(try_join_all(chunk).await?);
        }
        Ok(Value::List(values))
    }
}
