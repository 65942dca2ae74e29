//! The table that an extract reads.

use std::sync::Arc;

use crate::auth::{Scope, Scopes};
use crate::connector::{Capabilities, Connector, Table};
use crate::data_store::{StoreClient, TABLES_STORE_NAME, is_tables_store};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub store_name: String,
    pub table_name: String,
}

/// The result of describing a source. It is loaded apart from the validation that uses it, so that a slow data store
/// need not hold a catalog transaction open.
pub struct SourceSchema {
    pub source: Source,
    /// The problems in an error have the paths `namespace` and `entity`.
    pub description: Result<(&'static Capabilities, Table)>,
}

impl Source {
    pub fn new(namespace: Option<&str>, entity: &str) -> Self {
        Self { store_name: namespace.unwrap_or(TABLES_STORE_NAME).into(), table_name: entity.into() }
    }

    pub fn is_integration_table(&self) -> bool {
        is_tables_store(&self.store_name)
    }

    /// Returns the additional scopes that a caller needs to save or run an extract of this table, or to see its rows.
    pub fn get_row_scopes(&self) -> Scopes {
        if self.is_integration_table() { Scopes::from_iter([Scope::TablesRead]) } else { Scopes::default() }
    }

    /// `client` is the result of opening the data store `store_name`.
    pub async fn describe_table(&self, client: Result<StoreClient>) -> Result<(Arc<dyn Connector>, Table)> {
        let Self { store_name, table_name } = self;
        let client = client.map_err(|error| self.attribute_error("namespace", error))?;
        let Some(connector) = client.to_connector() else {
            return Err(Error::invalid_field("namespace", format!("The data store \"{store_name}\" has no tables.")));
        };
        match connector.describe_table(table_name).await.map_err(|error| self.attribute_error("entity", error))? {
            Some(table) => Ok((connector, table)),
            None => {
                let message = format!("The data store \"{store_name}\" has no table \"{table_name}\".");
                Err(Error::invalid_field("entity", message))
            }
        }
    }

    /// `client` is the result of opening the data store `store_name`.
    pub async fn load_schema(self, client: Result<StoreClient>) -> SourceSchema {
        let client = client.map(StoreClient::into_sampler);
        let description = self.describe_table(client).await.map(|(connector, table)| (connector.capabilities(), table));
        SourceSchema { source: self, description }
    }

    /// Turns `error` into a problem of `field`, unless the definition cannot be its cause.
    fn attribute_error(&self, field: &str, error: Error) -> Error {
        match error {
            Error::Internal(_) | Error::Stopped | Error::Unavailable(_) => error.with_store_name(&self.store_name),
            error => Error::invalid_field(field, error.to_string()),
        }
    }
}
