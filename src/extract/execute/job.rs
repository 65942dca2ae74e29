//! One attempt at a run: finish earlier deliveries, plan, read and write the rows, prepare the checkpoint, commit.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use super::pipeline::read_result_rows;
use super::restore_check::RestoreDetector;
use super::run_policy::load_run_policy;
use super::spec::{ExtractRunSpec, parse_subject_id};
use super::state::{IncrementalState, StateLoader};
use crate::catalog::Catalog;
use crate::connector::Reader;
use crate::connector::files::FileStore;
use crate::data::BatchStream;
use crate::data_store::DataStoreRegistry;
use crate::error::Result;
use crate::extract::configuration::{ResolvedConfiguration, UploadSpace};
use crate::extract::delivery::{
    CustomNames, D365Importer, Delivery, DeliveryCoordinator, DeliveryDetails, DeliveryFile, DeliveryStorage,
    DeliveryTarget, FileNaming, FileWriter, KafkaTarget, build_manifest_header, get_journal_columns, queries,
    send_to_kafka, write_journal,
};
use crate::extract::plan::Plan;
use crate::format::{FileLayout, FormatOptions};
use crate::run::{CommitStatus, Job, Recovery, Run, RunContext, RunPhase, RunPolicy, RunService};

pub struct ExtractJob {
    catalog: Catalog,
    stores: DataStoreRegistry,
    storage: DeliveryStorage,
    coordinator: DeliveryCoordinator,
    restore_detector: RestoreDetector,
}

/// A delivery whose rows are all written, but which is not committed.
struct WrittenDelivery {
    delivery: Delivery,
    files: Vec<DeliveryFile>,
}

#[async_trait]
impl Job for ExtractJob {
    async fn run(&self, cx: &RunContext) -> Result<()> {
        let spec = ExtractRunSpec::from_run(&self.catalog, &cx.run).await?;
        cx.add_row_scopes(spec.configuration.get_row_scopes()).await?;
        if !cx.run.dry_run
            && (self.finish_earlier_deliveries(cx, &spec).await? || self.is_already_delivered(cx).await?)
        {
            return Ok(());
        }

        cx.update_progress(|progress| progress.phase = Some(RunPhase::Reading));
        let (plan, mut state, mut reader) = cx.run_until_stopped(self.open_source(cx, &spec)).await?;
        let written = cx.run_until_stopped(self.write_delivery(cx, &spec, &plan, &mut state, &mut *reader)).await;
        reader.close().await;
        let Some(WrittenDelivery { mut delivery, files }) = written? else { return Ok(()) };

        cx.update_progress(|progress| progress.phase = Some(RunPhase::Delivering));
        if !cx.run.dry_run {
            state.prepare_checkpoint(cx, &delivery).await?;
        }
        self.coordinator.commit_delivery(cx, &mut delivery, &files).await?;
        cx.log(format!("Recorded the delivery. Files: {}.", files.len()));
        if delivery.is_awaiting_import() {
            self.import_into_d365(cx, &spec.configuration, &delivery).await?;
        }
        self.coordinator.finish_delivery(&delivery).await
    }

    async fn recover(&self, cx: &RunContext) -> Result<Recovery> {
        let deliveries = queries::list_run_deliveries(&mut self.catalog.get_connection().await?, cx.run.id).await?;
        if let Some(last_delivery) = deliveries.last() {
            // Kafka and D365 keep what they have received, even if they have not acknowledged it.
            if last_delivery.details.target == DeliveryTarget::Kafka || last_delivery.is_awaiting_import() {
                let counts = cx.get_progress().counts;
                let has_delivered = counts.inserted.0 + counts.unchanged.0 > 0;
                cx.set_commit_status(if has_delivered { CommitStatus::PartlyCommitted } else { CommitStatus::Unknown });
            }
            let mut unfinished = self.coordinator.load_unfinished(last_delivery.configuration_id).await?;
            unfinished.retain_run(cx.run.id);
            // Fencing: no later attempt existed when `unfinished` was loaded.
            cx.save_progress().await?;
            if let Some(delivery) = self.coordinator.recover_deliveries(unfinished).await?
                && self.coordinator.are_all_files_delivered(&delivery).await?
            {
                self.coordinator.finish_delivery(&delivery).await?;
            }
        }
        let has_succeeded = queries::has_run_succeeded(&mut self.catalog.get_connection().await?, cx.run.id).await?;
        Ok(if has_succeeded { Recovery::Committed } else { Recovery::CleanedUp })
    }

    async fn load_policy(&self, run: &Run) -> Result<RunPolicy> {
        load_run_policy(&self.catalog, run).await
    }

    async fn purge_run_data(&self, run: &Run) -> Result<()> {
        self.coordinator.purge_run_files(run).await
    }

    async fn run_maintenance(&self) -> Result<()> {
        self.coordinator.sweep_abandoned_deliveries().await
    }
}

impl ExtractJob {
    pub fn new(catalog: Catalog, runs: RunService, stores: DataStoreRegistry, storage: DeliveryStorage) -> Self {
        Self {
            coordinator: DeliveryCoordinator::new(catalog.clone(), storage.clone()),
            restore_detector: RestoreDetector::new(runs, storage.clone()),
            catalog,
            stores,
            storage,
        }
    }

    /// Returns true if this completes the current run, which then must not read the source.
    async fn finish_earlier_deliveries(&self, cx: &RunContext, spec: &ExtractRunSpec) -> Result<bool> {
        let unfinished = self.coordinator.load_unfinished(spec.configuration_id).await?;
        if unfinished.is_empty() {
            return Ok(false);
        }
        // Fencing: no later attempt existed when `unfinished` was loaded.
        cx.save_progress().await?;
        let awaiting_import = cx.run_until_stopped(self.coordinator.recover_deliveries(unfinished)).await?;
        let Some(mut delivery) = awaiting_import else { return Ok(false) };
        self.import_into_d365(cx, &spec.configuration, &delivery).await?;

        // Without a cursor, the same filter values would select the same rows, and D365 would import them twice.
        let would_repeat_rows =
            !spec.configuration.settings().incremental && delivery.details.filter_values == spec.format_filter_values();
        if would_repeat_rows && delivery.run_id != cx.run.id {
            delivery.completes_run_id = cx.run.id;
            let warning = format!("The run only finished the delivery of run {}, and read no rows.", delivery.run_id);
            cx.update_progress(|progress| progress.warnings.push(warning));
        }
        self.coordinator.finish_delivery(&delivery).await?;
        Ok(delivery.completes_run_id == cx.run.id)
    }

    /// Whether a failed run that this retry resumes has a finished delivery. Call `finish_earlier_deliveries` first.
    async fn is_already_delivered(&self, cx: &RunContext) -> Result<bool> {
        for Run { id, .. } in cx.list_resumed_runs().await? {
            if queries::has_run_succeeded(&mut self.catalog.get_connection().await?, id).await? {
                let warning = format!("The run only finished the delivery of run {id}, and read no rows.");
                cx.log(warning.as_str());
                cx.update_progress(|progress| progress.warnings.push(warning));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The state is loaded before the source's snapshot is taken, as `Cursor::open` requires.
    async fn open_source(
        &self,
        cx: &RunContext,
        spec: &ExtractRunSpec,
    ) -> Result<(Plan, IncrementalState, Box<dyn Reader>)> {
        let (connector, plan) = spec.plan_run(&self.stores).await?;
        let loader = StateLoader { cx, catalog: &self.catalog, stores: &self.stores, spec, plan: &plan };
        let state = loader.load_state(&*connector, &self.restore_detector).await?;
        let warnings = plan.select.table.list_file_warnings(&plan.select.columns);
        cx.update_progress(|progress| progress.warnings.extend(warnings));
        if state.uses_checkpoint() {
            connector.require_second_pass();
        }
        let reader = connector.begin_locked_read(&[&plan.select.table]).await?;
        Ok((plan, state, reader))
    }

    /// Reads the rows, and writes them to files or to Kafka. Returns None if a run with a checkpoint has no new rows.
    async fn write_delivery(
        &self,
        cx: &RunContext,
        spec: &ExtractRunSpec,
        plan: &Plan,
        state: &mut IncrementalState,
        reader: &mut dyn Reader,
    ) -> Result<Option<WrittenDelivery>> {
        let uses_checkpoint = state.uses_checkpoint();
        let delivery_count = state.delivery_count();
        let mut rows = read_result_rows(cx, plan, state, reader).await?;
        let first_batch = rows.try_next().await?;
        if first_batch.is_none() && uses_checkpoint {
            return Ok(None);
        }
        let rows: BatchStream = futures::stream::iter(first_batch.map(Ok)).chain(rows).boxed();

        let configuration = &spec.configuration;
        let delivery = self.begin_delivery(cx, spec).await?;
        let files = match self.storage.open_target(&delivery.details.target).await? {
            Some(directory) => self.write_files(cx, spec, plan, &delivery, directory, rows).await?,
            None => {
                self.send_messages(cx, configuration, plan, &delivery, delivery_count, rows).await?;
                Vec::new()
            }
        };
        Ok(Some(WrittenDelivery { delivery, files }))
    }

    async fn begin_delivery(&self, cx: &RunContext, spec: &ExtractRunSpec) -> Result<Delivery> {
        let target = DeliveryTarget::new(&spec.configuration, cx.run.dry_run);
        let mut naming = FileNaming::new(&spec.configuration.name, &cx.run);
        naming.has_hidden_files = spec.configuration.has_custom_file_names();
        naming.has_manifest_directory =
            spec.configuration.output().has_hive_partitioning() && matches!(target, DeliveryTarget::Store(_));
        let details = DeliveryDetails {
            target,
            naming,
            manifest_header: build_manifest_header(&spec.configuration, &cx.run, spec.as_of),
            filter_values: spec.format_filter_values(),
        };
        // Not `spec.configuration_id`: the dry run of a draft can be concurrent with a run of the submitted
        // configuration, which would otherwise recover this delivery as an unfinished one of its own.
        self.coordinator.begin_delivery(cx, parse_subject_id(&cx.run)?, details).await
    }

    async fn write_files(
        &self,
        cx: &RunContext,
        spec: &ExtractRunSpec,
        plan: &Plan,
        delivery: &Delivery,
        directory: FileStore,
        rows: BatchStream<'_>,
    ) -> Result<Vec<DeliveryFile>> {
        let configuration = &spec.configuration;
        let upload_space = configuration.definition.upload_space;
        cx.update_progress(|progress| progress.phase = Some(RunPhase::Writing));
        // The target's options apply to a dry run too. Those of the download store never apply.
        let options = match configuration.find_target_name_for(UploadSpace::Storage) {
            Some(target_name) => self.storage.open_file_store(target_name).await?.get_options(),
            None => FormatOptions::default(),
        };
        let options = configuration.output().apply_dialect(options, upload_space)?;
        let columns = match plan.journal {
            Some(_) => get_journal_columns(),
            None => plan.list_file_indices().into_iter().map(|index| plan.columns[index].clone()).collect(),
        };
        let layout = FileLayout {
            escape_formulas: upload_space == UploadSpace::Download,
            compression: configuration.output().compression,
            ..FileLayout::new(configuration.get_file_format(), columns)
        };
        let custom_names = CustomNames::new(configuration, plan, spec.as_of)?;
        let mut writer = FileWriter::new(cx, delivery, directory.with_options(options), layout, custom_names);
        if plan.journal.is_some() {
            write_journal(&mut writer, configuration, plan, rows).await?;
        } else {
            writer.write_rows(plan, configuration.get_chunk_size(), rows).await?;
        }
        writer.finish().await
    }

    async fn send_messages(
        &self,
        cx: &RunContext,
        configuration: &ResolvedConfiguration,
        plan: &Plan,
        delivery: &Delivery,
        delivery_count: u128,
        rows: BatchStream<'_>,
    ) -> Result<()> {
        let kafka = self.storage.open_kafka(configuration).await?;
        cx.update_progress(|progress| progress.phase = Some(RunPhase::Delivering));
        let store_name = configuration.find_target_name().unwrap_or_default();
        let location =
            self.stores.get_definition(&mut self.catalog.get_connection().await?, store_name).await?.get_location();
        let target = KafkaTarget { kafka: &kafka, location: &location };
        let result =
            send_to_kafka(cx, target, configuration, plan, &delivery.details.naming, delivery_count, rows).await;
        result.map_err(|error| configuration.add_target_name(error))
    }

    async fn import_into_d365(
        &self,
        cx: &RunContext,
        configuration: &ResolvedConfiguration,
        delivery: &Delivery,
    ) -> Result<()> {
        let Self { catalog, stores, storage, .. } = self;
        let importer = D365Importer { cx, catalog, stores, storage, configuration, delivery };
        importer.import_files().await.map_err(|error| configuration.add_target_name(error))
    }
}
