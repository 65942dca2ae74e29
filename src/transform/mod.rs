//! Transform steps: compiles and runs them (`steps`), stores their shared code (`code_packages`), tests them on stored
//! records (`step_tests`), and applies them to stored records again (`rerun`).
//!
//! The tables and their records are in `crate::integration_table`, which calls `steps` through a trait on each write.

mod code_packages;
mod context;
mod document;
mod overrides;
mod record_test;
mod rerun;
mod step_tests;
mod steps;
mod table_test;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use code_packages::delete_packages;
pub use code_packages::{CodePackageInput, CodePackages, CodeVersion};
pub use document::PreparedApply;
pub use overrides::StepOverrides;
pub use record_test::{RecordSelection, RecordTestResult};
pub use rerun::Reruns;
pub use step_tests::StepTests;

use self::context::TransformContext;
use self::rerun::RerunJob;
use self::steps::PipelineCompiler;
use self::table_test::TableTestJob;
use crate::catalog::{Catalog, Conn};
use crate::connector::Connector;
use crate::error::Result;
use crate::integration_table::{
    IntegrationTableInput, IntegrationTables, RecordStore, TablesConnector, upgrade_tables,
};
use crate::run::{Job, RunKind, RunService};
use crate::script::WorkerPool;

/// The services for integration tables and their steps. Cloning is cheap.
#[derive(Clone)]
pub struct TransformServices {
    pub tables: IntegrationTables,
    pub records: RecordStore,
    pub code_packages: CodePackages,
    pub tests: StepTests,
    pub reruns: Reruns,
    context: Arc<TransformContext>,
}

impl TransformServices {
    /// Opens the storage of the records, and upgrades tables that have an older format.
    pub async fn open(
        catalog: Catalog,
        runs: RunService,
        workers: WorkerPool,
        data_directory: PathBuf,
    ) -> Result<Self> {
        let code_packages = CodePackages::new(catalog.clone(), workers.clone());
        let compiler = Arc::new(PipelineCompiler::new(catalog.clone(), workers, code_packages.clone()));
        let records = RecordStore::open(catalog.clone(), compiler.clone(), &data_directory).await?;
        upgrade_tables(&records).await?;
        let tables = IntegrationTables::new(catalog.clone(), runs.clone(), records.clone());
        let context =
            Arc::new(TransformContext { catalog, runs, tables: tables.clone(), records: records.clone(), compiler });
        let tests = StepTests::new(context.clone());
        let reruns = Reruns::new(context.clone());
        Ok(Self { tables, records, code_packages, tests, reruns, context })
    }

    /// Returns the connector of the built-in data store `tables`.
    pub fn create_connector(&self) -> Arc<dyn Connector> {
        Arc::new(TablesConnector::new(self.tables.clone(), self.records.clone()))
    }

    /// Returns a connector for planning, which describes the tables as they will be once `inputs` are applied.
    pub fn create_pending_connector(&self, inputs: &[IntegrationTableInput]) -> Arc<dyn Connector> {
        Arc::new(TablesConnector::new(self.tables.clone(), self.records.clone()).with_pending_tables(inputs))
    }

    pub fn create_jobs(&self) -> [(RunKind, Arc<dyn Job>); 2] {
        [
            (RunKind::TransformTest, Arc::new(TableTestJob { context: self.context.clone() })),
            (RunKind::TransformRerun, Arc::new(RerunJob { context: self.context.clone() })),
        ]
    }

    /// Omits corrupt definitions, and adds a warning for each.
    pub async fn export_definitions(
        &self,
        conn: &mut Conn,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<IntegrationTableInput>, Vec<CodePackageInput>)> {
        document::export_definitions(conn, warnings).await
    }

    /// Validates part of a definitions document, and changes nothing that users can see. `PreparedApply::finish` must
    /// follow.
    pub async fn prepare_apply(
        &self,
        tables: Vec<IntegrationTableInput>,
        packages: Vec<CodePackageInput>,
    ) -> Result<PreparedApply> {
        PreparedApply::prepare(&self.records, &self.code_packages, tables, packages).await
    }
}
