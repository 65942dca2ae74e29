//! Compiles declared steps into a `Pipeline`, or reports all their problems.

use std::sync::Arc;

use async_trait::async_trait;

use super::format::ValueFormat;
use super::mapping::Mapping;
use super::path::RecordPath;
use super::pipeline::{CompiledStep, DeriveStep, Pipeline, Workload};
use crate::catalog::Catalog;
use crate::data::{Column, DataType, is_same_name};
use crate::error::{Error, Problems, Result};
use crate::integration_table::record::layout::{
    CREATE_TS, ERROR, FIRST_FIELD, ID, PAYLOAD_NAME, is_reserved_in, resolve_field_name,
};
use crate::integration_table::{
    PendingDefinitions, PropertyMapping, RecordState, StepCompiler, StepPipeline, StepTarget, TableDefinition,
    TransformStep, TransformStepMethod as Method, list_target_names, queries,
};
use crate::limits::{MAX_STEP_MAPPINGS, MAX_TRANSFORM_STEPS};
use crate::script::{StepProgram, WorkerPool};
use crate::transform::code_packages::CodePackages;

pub struct PipelineCompiler {
    catalog: Catalog,
    workers: WorkerPool,
    code_packages: CodePackages,
}

impl PipelineCompiler {
    pub fn new(catalog: Catalog, workers: WorkerPool, code_packages: CodePackages) -> Self {
        Self { catalog, workers, code_packages }
    }

    /// Compiles steps that have been validated before, and so does not check the syntax of scripts.
    pub async fn compile_pipeline(
        &self,
        table: &TableDefinition,
        start_from: RecordState,
        workload: Workload,
    ) -> Result<Arc<dyn StepPipeline>> {
        let pipeline = self.compile_steps(table, PendingDefinitions::default()).await?;
        Ok(Arc::new(pipeline.configure(start_from, workload)))
    }

    /// Also checks the syntax of scripts. A pipeline that uses a pending code package must not run.
    pub async fn validate_and_compile(
        &self,
        table: &TableDefinition,
        pending: PendingDefinitions<'_>,
    ) -> Result<Pipeline> {
        let mut problems = Problems::default();
        for (index, step) in table.settings.transform_steps.iter().enumerate().take(MAX_TRANSFORM_STEPS) {
            if let (Some(code), Method::Javascript) = (&step.code, step.transform_step_method) {
                problems
                    .collect_errors(&format!("transformSteps[{index}].code"), self.workers.check_step(code).await)?;
            }
        }
        let pipeline = problems.collect_errors("", self.compile_steps(table, pending).await)?;
        pipeline.filter(|_| problems.is_empty()).ok_or(Error::InvalidInput(problems))
    }

    async fn compile_steps(&self, table: &TableDefinition, pending: PendingDefinitions<'_>) -> Result<Pipeline> {
        let step_count = table.settings.transform_steps.len();
        if step_count > MAX_TRANSFORM_STEPS {
            let message = format!("A table may have at most {MAX_TRANSFORM_STEPS} steps, not {step_count}.");
            return Err(Error::invalid_field("transformSteps", message));
        }
        let columns = table.get_columns();
        let mut steps = Vec::new();
        let mut targets = Vec::new();
        let mut problems = Problems::default();
        for (index, step) in table.settings.transform_steps.iter().enumerate() {
            let mut context = StepContext { table, columns: &columns, step, index, problems: Problems::default() };
            validate_parameters(step, &mut context.problems);
            steps.extend(match step.transform_step_method {
                Method::Javascript => self.compile_script_step(&mut context, pending).await?,
                Method::JsonToTableFields => Some(CompiledStep::JsonToFields(context.compile_mappings(&columns))),
                Method::TableFieldsToJson => Some(CompiledStep::FieldsToJson(context.compile_mappings(&columns))),
                Method::JsonToDifferentTableFields => {
                    let target = self.resolve_target_table(&mut context, pending).await?;
                    target.map(|target| context.compile_derive_step(target, &mut targets))
                }
            });
            problems.add_nested(&format!("transformSteps[{index}]"), context.problems);
        }
        problems.into_result()?;
        Ok(Pipeline::new(table, steps, targets, self.workers.parallelism()))
    }

    /// Returns None only if the step has a problem.
    async fn compile_script_step(
        &self,
        context: &mut StepContext<'_>,
        pending: PendingDefinitions<'_>,
    ) -> Result<Option<CompiledStep>> {
        let step = context.step;
        let code = match &step.code_name {
            None => step.code.clone(),
            // The document that has the package validates its code.
            Some(name) if pending.code_package_names.iter().any(|other| is_same_name(other, name)) => {
                Some(String::new())
            }
            Some(name) => {
                let package = self.code_packages.get_code_package(name).await;
                context.problems.collect_errors("codeName", package)?.map(|package| package.code)
            }
        };
        let Some(code) = code else { return Ok(None) };
        let program = StepProgram {
            number: context.index as i32 + 1,
            code,
            fields: context.columns[FIRST_FIELD..]
                .iter()
                .map(|column| (column.name.clone(), column.data_type))
                .collect(),
            log_overwrites: context.table.settings.log_transform_overwrites,
            has_update_ts_field: context.table.has_update_ts_field,
        };
        Ok(Some(CompiledStep::Script(self.workers.create_step_script(program))))
    }

    /// Returns None only if the step has a problem.
    async fn resolve_target_table(
        &self,
        context: &mut StepContext<'_>,
        pending: PendingDefinitions<'_>,
    ) -> Result<Option<TableDefinition>> {
        let step = context.step;
        let Some(name) = &step.target_table_name else { return Ok(None) };
        if is_same_name(name, &context.table.name) {
            let message = format!("A step of \"{name}\" cannot write that table: it would be a cycle.");
            context.problems.add("targetTableName", message);
            return Ok(None);
        }
        if let Some(table) = pending.tables.iter().find(|table| is_same_name(&table.name, name)) {
            return Ok(Some(table.clone()));
        }
        let table = queries::get_table(&mut self.catalog.get_connection().await?, name).await;
        context.problems.collect_errors("targetTableName", table)
    }
}

#[async_trait]
impl StepCompiler for PipelineCompiler {
    async fn compile_for_write(
        &self,
        table: &TableDefinition,
        start_from: RecordState,
    ) -> Result<Arc<dyn StepPipeline>> {
        self.compile_pipeline(table, start_from, Workload::Write).await
    }

    async fn validate_steps(&self, table: &TableDefinition, pending: PendingDefinitions<'_>) -> Result<()> {
        self.validate_and_compile(table, pending).await.map(drop)
    }

    async fn inline_code_packages(&self, steps: &[TransformStep]) -> Result<Vec<TransformStep>> {
        let mut steps = steps.to_vec();
        for step in &mut steps {
            if let Some(name) = step.code_name.take() {
                step.code = Some(self.code_packages.get_code_package(&name).await?.code);
            }
        }
        Ok(steps)
    }
}

/// Checks that `step` has the parameters of its method, and no others.
fn validate_parameters(step: &TransformStep, problems: &mut Problems) {
    let is_script = step.transform_step_method == Method::Javascript;
    if let Some(name) = &step.name {
        problems.validate_name("name", name);
    }
    match (is_script, &step.code, &step.code_name) {
        (true, Some(code), None) => problems.require_non_blank("code", code),
        (true, None, Some(_)) | (false, None, None) => {}
        (true, ..) => problems.add("code", "A JAVASCRIPT step needs either code or codeName."),
        (false, ..) => problems.add("code", "Only a JAVASCRIPT step has code or codeName."),
    }
    match (is_script, step.get_mappings().len()) {
        (true, 0) | (false, 1..=MAX_STEP_MAPPINGS) => {}
        (true, _) => problems.add("mapOfPropertiesToFields", "A JAVASCRIPT step has no mappings."),
        (false, count) => {
            let message = format!("This step needs from 1 to {MAX_STEP_MAPPINGS} mappings, not {count}.");
            problems.add("mapOfPropertiesToFields", message);
        }
    }
    if (step.transform_step_method == Method::JsonToDifferentTableFields) != step.target_table_name.is_some() {
        let message =
            "targetTableName is required for JSON_TO_DIFFERENT_TABLE_FIELDS, and not allowed for other methods.";
        problems.add("targetTableName", message);
    }
}

/// One step that is being compiled.
struct StepContext<'a> {
    table: &'a TableDefinition,
    columns: &'a [Column],
    step: &'a TransformStep,
    /// The index of `step` in the table's steps.
    index: usize,
    problems: Problems,
}

impl StepContext<'_> {
    /// Also appends the step's target to `targets`.
    fn compile_derive_step(&mut self, target: TableDefinition, targets: &mut Vec<StepTarget>) -> CompiledStep {
        // The origin counts only the steps with the same target, so the step still finds its derived records after
        // other steps have been added or removed.
        let earlier_names = list_target_names(&self.table.settings.transform_steps[..self.index]);
        let ordinal = earlier_names.iter().filter(|name| is_same_name(name, &target.name)).count();
        let target_columns = target.get_columns();
        let step = DeriveStep {
            target_index: targets.len(),
            mappings: self.compile_mappings(&target_columns),
            source_table_field: resolve_field_name(&target_columns, "source_table"),
            source_id_field: resolve_field_name(&target_columns, "source_id"),
            target_columns,
        };
        targets.push(StepTarget { table: target, origin_prefix: format!("{}:{ordinal}:", self.table.id) });
        CompiledStep::DeriveRecords(step)
    }

    /// `field_columns` are the columns of the table that each `fieldName` refers to.
    fn compile_mappings(&mut self, field_columns: &[Column]) -> Vec<Mapping> {
        let step = self.step;
        let mut mappings = Vec::new();
        for (index, mapping) in step.get_mappings().iter().enumerate().take(MAX_STEP_MAPPINGS) {
            let mut problems = Problems::default();
            mappings.extend(self.compile_mapping(mapping, field_columns, &mut problems));
            self.problems.add_nested(&format!("mapOfPropertiesToFields[{index}]"), problems);
        }
        mappings
    }

    fn compile_mapping(
        &self,
        mapping: &PropertyMapping,
        field_columns: &[Column],
        problems: &mut Problems,
    ) -> Option<Mapping> {
        let field_name = resolve_field_name(field_columns, &mapping.field_name);
        problems.validate_name("fieldName", &field_name);
        if !self.writes_path() && !is_writable_field(field_columns, &field_name) {
            problems.add("fieldName", format!("Steps cannot write \"{field_name}\"."));
        }
        let format = mapping.format.as_deref().map_or(Some(ValueFormat::Plain), ValueFormat::parse);
        if format.is_none() {
            problems.add("format", "format must be hex, base64, or a strftime pattern such as %d.%m.%Y.");
        }
        let Some(mut path) = RecordPath::parse(&mapping.record_path) else {
            problems.add("recordPath", format!("recordPath must be a path such as {PAYLOAD_NAME}.lines[0].price."));
            return None;
        };
        path.field_name = resolve_field_name(self.columns, &path.field_name);
        if let Err(message) = self.check_path_field(&path) {
            problems.add("recordPath", message);
        }
        Some(Mapping { path, field_name, format: format? })
    }

    fn check_path_field(&self, path: &RecordPath) -> Result<(), String> {
        let name = &path.field_name;
        match self.columns.iter().position(|column| column.name == *name) {
            Some(ERROR..FIRST_FIELD) => Err(format!("Steps cannot use \"{name}\".")),
            Some(ID | CREATE_TS) if self.writes_path() => Err(format!("Steps cannot write \"{name}\".")),
            Some(index) if self.columns[index].data_type != DataType::Json && !path.is_whole_field() => {
                Err(format!("\"{name}\" is not a JSON field, so recordPath cannot continue after it."))
            }
            // No earlier step can have written it, so the path most likely lacks its first part.
            None if self.index == 0 && !self.writes_path() => {
                Err(format!("There is no field \"{name}\". A path into the payload starts with {PAYLOAD_NAME}."))
            }
            _ => Ok(()),
        }
    }

    /// Whether the step copies from `fieldName` to `recordPath`, and not the reverse.
    fn writes_path(&self) -> bool {
        self.step.transform_step_method == Method::TableFieldsToJson
    }
}

fn is_writable_field(columns: &[Column], name: &str) -> bool {
    name == PAYLOAD_NAME
        || columns[FIRST_FIELD..].iter().any(|column| column.name == name)
        || !is_reserved_in(columns, name)
}
