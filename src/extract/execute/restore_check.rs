//! Detects that the catalog was restored from a backup, by finding a delivery at the target that the catalog has no
//! record of. The restored cursor would deliver its rows again. The evidence is a manifest, or the header of a Kafka
//! message; if the target was restored too, there is none.

use foldhash::HashSet;
use parking_lot::Mutex;

use super::spec::ExtractRunSpec;
use crate::checkpoint::{CheckpointStore, MismatchPolicy, PendingCheckpoint};
use crate::connector::files::FileStore;
use crate::data::{BatchBuilder, Cell};
use crate::error::{Error, Result};
use crate::extract::configuration::ResolvedConfiguration;
use crate::extract::delivery::{
    DeliveryStorage, DeliveryTarget, FileNaming, MANIFEST_DIRECTORY, RunStamp, is_real_manifest_of,
    list_recent_delivery_ids, queries,
};
use crate::operator::Spool;
use crate::run::{RunContext, RunService};

/// Has one row, whose first cell is the `FileNaming` of the checkpoint's delivery as JSON.
const LAST_DELIVERY_ROW_SET: &str = "last manifest";

pub(super) fn save_last_delivery(checkpoint: &mut PendingCheckpoint, naming: &FileNaming) -> Result<()> {
    let mut row = BatchBuilder::default();
    row.push_cell(Cell::Bytes(&serde_json::to_vec(naming)?));
    let mut rows = Spool::default();
    rows.push_row(row.end_row())?;
    checkpoint.add_row_set(LAST_DELIVERY_ROW_SET, rows);
    Ok(())
}

/// What the checkpoint says that the extract has delivered.
#[derive(Clone, Copy, PartialEq)]
enum Baseline {
    NoDelivery,
    LastDelivery(RunStamp),
}

impl Baseline {
    /// Returns None if there is nothing to compare with: the user has set the cursor, the source is another table, or
    /// the checkpoint has format 1.
    async fn load(checkpoints: &CheckpointStore) -> Result<Option<Self>> {
        if checkpoints.get_run_id().is_none() && !checkpoints.is_set_by_user() {
            return Ok(Some(Self::NoDelivery));
        }
        let batch = checkpoints.load_row_set(LAST_DELIVERY_ROW_SET).await?.read()?.next().transpose()?;
        let Some(row) = batch.as_ref().and_then(|batch| batch.rows().next()) else { return Ok(None) };
        let naming: FileNaming = serde_json::from_slice(row.bytes_at(0))?;
        let stamp = naming.parse_delivery_id(&naming.get_delivery_id());
        Ok(Some(Self::LastDelivery(stamp.ok_or_else(|| Error::internal("the stored file naming is corrupt"))?)))
    }
}

pub(super) struct RestoreDetector {
    runs: RunService,
    storage: DeliveryStorage,
    /// A catalog is restored while its servers are down, so a process checks each configuration only until it passes.
    checked_configuration_ids: Mutex<HashSet<i64>>,
}

impl RestoreDetector {
    pub fn new(runs: RunService, storage: DeliveryStorage) -> Self {
        Self { runs, storage, checked_configuration_ids: Mutex::default() }
    }

    /// Fails if the target has a delivery that is newer than the checkpoint and unknown to the catalog.
    pub async fn check_target(
        &self,
        cx: &RunContext,
        spec: &ExtractRunSpec,
        checkpoints: &CheckpointStore,
    ) -> Result<()> {
        if self.checked_configuration_ids.lock().contains(&spec.configuration_id) {
            return Ok(());
        }
        if let Some(baseline) = Baseline::load(checkpoints).await? {
            let configuration = &spec.configuration;
            let naming = FileNaming::new(&configuration.name, &cx.run);
            let search = TargetSearch { detector: self, cx, configuration, naming, baseline };
            if let Some(name) = search.find_lost_delivery().await? {
                let cause = format!("the catalog was restored, and has no record of the delivery \"{name}\"");
                MismatchPolicy::Fail("setExtractCursor").apply(cause)?;
            }
        }
        // A draft's dry run has the id of the submitted configuration, but may have another target.
        if !cx.run.dry_run {
            self.checked_configuration_ids.lock().insert(spec.configuration_id);
        }
        Ok(())
    }
}

struct TargetSearch<'a> {
    detector: &'a RestoreDetector,
    cx: &'a RunContext,
    configuration: &'a ResolvedConfiguration,
    /// Supplies the prefix of the configuration's deliveries.
    naming: FileNaming,
    baseline: Baseline,
}

impl TargetSearch<'_> {
    /// Returns the name of a manifest, or the delivery id of a message.
    async fn find_lost_delivery(&self) -> Result<Option<String>> {
        let target = DeliveryTarget::new(self.configuration, false);
        let result = match self.detector.storage.open_target(&target).await? {
            Some(directory) => self.find_lost_manifest(&directory).await,
            None => self.find_lost_messages().await,
        };
        // Delivering needs no permission to read the target, and a dry run does not need the target at all.
        let is_optional = target == DeliveryTarget::Kafka || self.baseline == Baseline::NoDelivery;
        match result {
            Err(error @ (Error::Failed(_) | Error::Denied(_))) if is_optional => self.add_warning(&error),
            Err(error @ Error::Unavailable(_)) if is_optional && self.cx.run.dry_run => self.add_warning(&error),
            result => return result.map_err(|error| self.configuration.add_target_name(error)),
        }
        Ok(None)
    }

    fn add_warning(&self, cause: &Error) {
        let warning = format!(
            "The run cannot read the target, so it cannot detect whether the catalog was restored from a backup and \
             rows are delivered again. {cause}"
        );
        self.cx.update_progress(|progress| progress.warnings.push(warning));
    }

    async fn find_lost_manifest(&self, directory: &FileStore) -> Result<Option<String>> {
        let mut names = directory.list_files(&self.naming.prefix).await?;
        names.extend(directory.list_files(&format!("{MANIFEST_DIRECTORY}{}", self.naming.prefix)).await?);
        for name in names {
            let Some(stamp) = self.naming.parse_manifest_name(&name) else { continue };
            if !self.needs_record(stamp).await? || self.has_recorded_manifest(stamp, &name).await? {
                continue;
            }
            // Two configuration names can have the same prefix.
            let content = directory.read_bytes(&name).await?;
            if content.is_some_and(|content| is_real_manifest_of(&content, &self.configuration.name)) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    async fn has_recorded_manifest(&self, stamp: RunStamp, name: &str) -> Result<bool> {
        let mut conn = self.detector.runs.catalog().get_connection().await?;
        let deliveries = queries::list_run_deliveries(&mut conn, stamp.run_id).await?;
        Ok(deliveries.iter().any(|delivery| delivery.details.naming.get_manifest_name() == name))
    }

    /// Compares with runs and not with deliveries, because a failed run leaves messages but no delivery.
    async fn find_lost_messages(&self) -> Result<Option<String>> {
        let kafka = self.detector.storage.open_kafka(self.configuration).await?;
        for delivery_id in list_recent_delivery_ids(&kafka, self.configuration, &self.naming).await? {
            let Some(stamp) = self.naming.parse_delivery_id(&delivery_id) else { continue };
            if self.needs_record(stamp).await? && self.find_run_stamp(stamp.run_id).await? != Some(stamp) {
                return Ok(Some(delivery_id));
            }
        }
        Ok(None)
    }

    /// Returns whether a catalog that was not restored would still have a record of the delivery `stamp`.
    async fn needs_record(&self, stamp: RunStamp) -> Result<bool> {
        Ok(match self.baseline {
            Baseline::LastDelivery(last_stamp) => stamp > last_stamp,
            // A purged run, as of a deleted extract with this name, has an id below the current one that is unused.
            Baseline::NoDelivery => stamp.run_id > self.cx.run.id || self.find_run_stamp(stamp.run_id).await?.is_some(),
        })
    }

    /// After a restore, run ids are assigned again, but with later start times.
    async fn find_run_stamp(&self, run_id: i64) -> Result<Option<RunStamp>> {
        Ok(self.detector.runs.find_run(run_id).await?.map(|run| RunStamp::from_run(&run)))
    }
}
