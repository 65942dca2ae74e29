//! The tables and code packages of a definitions document. They are applied together, since steps refer to packages.

use futures::future::BoxFuture;

use super::code_packages::{self, CodePackageInput, CodePackages};
use crate::catalog::{Conn, Tx};
use crate::connector::Table;
use crate::data::AppliedDefinition;
use crate::error::{Problems, Result};
use crate::integration_table::{IntegrationTableInput, PreparedTables, RecordStore, export_tables};

pub(super) async fn export_definitions(
    conn: &mut Conn,
    warnings: &mut Vec<String>,
) -> Result<(Vec<IntegrationTableInput>, Vec<CodePackageInput>)> {
    let tables = export_tables(conn, warnings).await?;
    let packages = code_packages::list_latest_versions(conn).await?;
    Ok((tables, packages.into_iter().map(CodePackageInput::from).collect()))
}

/// Validated tables and packages. Call `write` in the document's catalog transaction, and always `finish` after it.
pub struct PreparedApply {
    tables: PreparedTables,
    packages: Vec<CodePackageInput>,
}

impl PreparedApply {
    pub(super) fn prepare<'a>(
        records: &'a RecordStore,
        code_packages: &'a CodePackages,
        tables: Vec<IntegrationTableInput>,
        packages: Vec<CodePackageInput>,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let mut problems = Problems::default();
            for (index, package) in packages.iter().enumerate() {
                let result = code_packages.validate_package(package).await;
                problems.collect_errors(&format!("codePackages[{index}]"), result)?;
            }
            let package_names: Vec<_> = packages.iter().map(|package| package.name.clone()).collect();
            let tables = PreparedTables::prepare(records, tables, &package_names, problems).await?;
            Ok(Self { tables, packages })
        })
    }

    /// Stores the definitions. Also returns the tables as the data store `tables` will describe them after the commit.
    pub async fn write(&mut self, tx: &mut Tx, author: &str) -> Result<(Vec<AppliedDefinition>, Vec<Table>)> {
        let mut applied = Vec::new();
        for package in &self.packages {
            let input = code_packages::inherit_description(tx, package.clone()).await?;
            applied.push(code_packages::save_version(tx, input, None, author).await?.1);
        }
        applied.extend(self.tables.write_definitions(tx, author).await?);
        Ok((applied, self.tables.describe_tables()))
    }

    /// Commits or discards the prepared storage, depending on whether the catalog transaction committed.
    pub async fn finish(self) -> Result<()> {
        self.tables.finish().await
    }
}
