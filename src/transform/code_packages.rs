//! Code packages: scripts that steps share by name. Every version is kept.

use async_graphql::InputObject;
use chrono::NaiveDateTime;
use diesel::prelude::*;
use foldhash::HashMap;

use crate::catalog::schema::code_versions;
use crate::catalog::{Catalog, Conn, JsonColumn, Tx, check_version, query};
use crate::data::{AppliedDefinition, DateTime, DefinitionKind, fold_case};
use crate::error::{Error, Problems, Result};
use crate::integration_table::queries::list_tables;
use crate::revision::{Change, DefinitionState, lock_definitions, record_change};
use crate::script::WorkerPool;

const KIND: DefinitionKind = DefinitionKind::CodePackage;

/// A script that steps share by name.
#[derive(Clone, Debug, InputObject)]
pub struct CodePackageInput {
    /// The package's name, which is matched ignoring case.
    pub name: String,
    /// JavaScript that changes `record`.
    pub code: String,
    /// The purpose of the package. If omitted, the previous description is kept.
    pub description: Option<String>,
}

/// One saved version of a code package.
#[derive(Clone, Debug, Queryable, Insertable)]
pub struct CodeVersion {
    folded_name: String,
    pub version: i64,
    pub name: String,
    pub code: String,
    pub description: JsonColumn<Option<String>>,
    pub created_by: String,
    pub created_at: NaiveDateTime,
}

impl From<CodeVersion> for CodePackageInput {
    fn from(version: CodeVersion) -> Self {
        Self { name: version.name, code: version.code, description: version.description.0 }
    }
}

/// All code packages. Cloning is cheap.
#[derive(Clone)]
pub struct CodePackages {
    catalog: Catalog,
    workers: WorkerPool,
}

impl CodePackages {
    pub(super) fn new(catalog: Catalog, workers: WorkerPool) -> Self {
        Self { catalog, workers }
    }

    /// Returns the latest version.
    pub async fn get_code_package(&self, name: &str) -> Result<CodeVersion> {
        let latest = find_latest_version(&mut self.catalog.get_connection().await?, name).await?;
        latest.ok_or_else(|| Error::not_found(KIND.get_name(), name))
    }

    /// Returns the latest version of each package, in name order.
    pub async fn list_code_packages(&self) -> Result<Vec<CodeVersion>> {
        list_latest_versions(&mut self.catalog.get_connection().await?).await
    }

    /// Returns all versions of one package, newest first.
    pub async fn list_code_versions(&self, name: &str) -> Result<Vec<CodeVersion>> {
        list_versions(&mut self.catalog.get_connection().await?, name, i64::MAX).await
    }

    /// Creates the package, or adds a version to it.
    pub async fn save_code_package(
        &self,
        input: CodePackageInput,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<CodeVersion> {
        self.validate_package(&input).await?;
        let mut tx = self.catalog.begin().await?;
        let input = inherit_description(&mut tx, input).await?;
        let (saved, _) = save_version(&mut tx, input, expected_version, author).await?;
        tx.commit().await?;
        Ok(saved)
    }

    /// As `save_code_package`, for the content of a revision: an omitted description is removed.
    pub async fn restore_code_package(
        &self,
        input: CodePackageInput,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<CodeVersion> {
        self.validate_package(&input).await?;
        let mut tx = self.catalog.begin().await?;
        let (saved, _) = save_version(&mut tx, input, expected_version, author).await?;
        tx.commit().await?;
        Ok(saved)
    }

    /// Fails if a step uses the package.
    pub async fn delete_code_package(&self, name: String, author: &str) -> Result<()> {
        let mut tx = self.catalog.begin().await?;
        delete_packages(&mut tx, &[name], author).await?;
        tx.commit().await
    }

    pub(super) async fn validate_package(&self, input: &CodePackageInput) -> Result<()> {
        let mut problems = Problems::default();
        problems.validate_name("name", &input.name);
        problems.require_non_blank("code", &input.code);
        problems.collect_errors("code", self.workers.check_step(&input.code).await)?;
        problems.into_result()
    }
}

/// Newest first.
async fn list_versions(conn: &mut Conn, name: &str, limit: i64) -> Result<Vec<CodeVersion>> {
    let named = code_versions::table.filter(code_versions::folded_name.eq(fold_case(name)));
    Ok(query!(conn, named.order(code_versions::version.desc()).limit(limit) => load)?)
}

pub(super) async fn find_latest_version(conn: &mut Conn, name: &str) -> Result<Option<CodeVersion>> {
    Ok(list_versions(conn, name, 1).await?.pop())
}

/// Returns the latest version of each package, in name order.
pub(super) async fn list_latest_versions(conn: &mut Conn) -> Result<Vec<CodeVersion>> {
    let mut names = query!(conn, code_versions::table.select(code_versions::folded_name).distinct() => load::<String>)?;
    names.sort();
    let mut versions = Vec::new();
    for name in names {
        versions.extend(find_latest_version(conn, &name).await?);
    }
    Ok(versions)
}

/// Fills an omitted description with that of the latest version. Locks the definitions.
pub(super) async fn inherit_description(tx: &mut Tx, mut input: CodePackageInput) -> Result<CodePackageInput> {
    lock_definitions(tx).await?;
    if input.description.is_none() {
        input.description = find_latest_version(tx, &input.name).await?.and_then(|latest| latest.description.0);
    }
    Ok(input)
}

/// Adds a version, unless the latest one equals `input`.
pub(super) async fn save_version(
    tx: &mut Tx,
    input: CodePackageInput,
    expected_version: Option<i64>,
    author: &str,
) -> Result<(CodeVersion, AppliedDefinition)> {
    let CodePackageInput { name, code, description } = input;
    lock_definitions(tx).await?;
    let latest = find_latest_version(tx, &name).await?;
    let current_version = latest.as_ref().map_or(0, |latest| latest.version);
    check_version(KIND.get_name(), &name, expected_version, current_version)?;
    if let Some(latest) = &latest
        && (&latest.name, &latest.code, &latest.description.0) == (&name, &code, &description)
    {
        return Ok((latest.clone(), AppliedDefinition::unchanged(KIND, &name)));
    }
    let version = CodeVersion {
        folded_name: fold_case(&name),
        version: current_version + 1,
        name,
        code,
        description: JsonColumn(description),
        created_by: author.into(),
        created_at: DateTime::now().to_naive(),
    };
    query!(tx, diesel::insert_into(code_versions::table).values(&version) => execute)?;
    let change = Change::new(KIND, latest.as_ref().map(build_state), Some(build_state(&version)));
    Ok((version, record_change(tx, author, change).await?))
}

/// Deletes the packages with all their versions. Fails if a step uses one.
pub(crate) async fn delete_packages(tx: &mut Tx, names: &[String], author: &str) -> Result<Vec<AppliedDefinition>> {
    lock_definitions(tx).await?;
    let mut table_names_by_package = HashMap::default();
    for table in list_tables(tx).await? {
        for code_name in table.settings.transform_steps.iter().filter_map(|step| step.code_name.as_deref()) {
            table_names_by_package.insert(fold_case(code_name), table.name.clone());
        }
    }
    let mut applied = Vec::new();
    for name in names {
        let latest = find_latest_version(tx, name).await?.ok_or_else(|| Error::not_found(KIND.get_name(), name))?;
        if let Some(table_name) = table_names_by_package.get(&latest.folded_name) {
            let message = format!(
                "Cannot delete the code package \"{name}\": a step of the integration table \"{table_name}\" uses it."
            );
            return Err(Error::invalid_field("name", message));
        }
        let versions = code_versions::table.filter(code_versions::folded_name.eq(fold_case(name)));
        query!(tx, diesel::delete(versions) => execute)?;
        applied.push(record_change(tx, author, Change::new(KIND, Some(build_state(&latest)), None)).await?);
    }
    Ok(applied)
}

fn build_state(version: &CodeVersion) -> DefinitionState {
    DefinitionState::new(&version.name, version.version, &CodePackageInput::from(version.clone()))
}
