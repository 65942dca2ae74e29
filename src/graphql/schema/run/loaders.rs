//! The batched look-ups of runs, and of what they link to.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use async_graphql::dataloader::Loader;

use crate::data::PageRange;
use crate::error::{Error, Result};
use crate::extract::{Configuration, list_configurations_by_id};
use crate::graphql::loaders::CatalogLoader;
use crate::integration_table::TransformStep;
use crate::run::{Run, RunLogEntry, SubjectRunFilter, check_nested_run_count};
use crate::transform::StepOverrides;

fn group_by_key<K: Eq + Hash, V>(entries: impl IntoIterator<Item = (K, V)>) -> HashMap<K, Vec<V>> {
    let mut groups = HashMap::<K, Vec<V>>::new();
    for (key, value) in entries {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// Loads the run with this id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunKey(pub i64);

impl Loader<RunKey> for CatalogLoader {
    type Value = Arc<Run>;
    type Error = Error;

    async fn load(&self, keys: &[RunKey]) -> Result<HashMap<RunKey, Self::Value>> {
        let ids: Vec<_> = keys.iter().map(|key| key.0).collect();
        Ok(self.runs.list_runs_by_id(&ids).await?.into_iter().map(|run| (RunKey(run.id), run)).collect())
    }
}

/// Loads the children of the run with this id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ChildRunsKey(pub i64);

impl Loader<ChildRunsKey> for CatalogLoader {
    type Value = Vec<Arc<Run>>;
    type Error = Error;

    async fn load(&self, keys: &[ChildRunsKey]) -> Result<HashMap<ChildRunsKey, Self::Value>> {
        let ids: Vec<_> = keys.iter().map(|key| key.0).collect();
        let children = self.runs.list_child_runs(&ids).await?;
        Ok(group_by_key(children.into_iter().filter_map(|run| Some((ChildRunsKey(run.parent_id?), run)))))
    }
}

/// Loads the log of the run with this id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunLogKey(pub i64);

impl Loader<RunLogKey> for CatalogLoader {
    /// Reference-counted, so that an alias is counted against the response's limits before it gets a copy.
    type Value = Arc<[RunLogEntry]>;
    type Error = Error;

    async fn load(&self, keys: &[RunLogKey]) -> Result<HashMap<RunLogKey, Self::Value>> {
        let ids: Vec<_> = keys.iter().map(|key| key.0).collect();
        let logs = self.runs.load_logs(&ids).await?;
        Ok(logs.into_iter().map(|(id, entries)| (RunLogKey(id), entries.into())).collect())
    }
}

/// Loads the steps of the table test or rerun with this id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunStepsKey(pub i64);

impl Loader<RunStepsKey> for CatalogLoader {
    type Value = Vec<Arc<TransformStep>>;
    type Error = Error;

    async fn load(&self, keys: &[RunStepsKey]) -> Result<HashMap<RunStepsKey, Self::Value>> {
        let ids: Vec<_> = keys.iter().map(|key| key.0).collect();
        let mut values = HashMap::new();
        for (id, parameters_json) in self.runs.list_parameters(&ids).await? {
            if let Some(steps) = StepOverrides::parse_run_steps(&parameters_json)? {
                values.insert(RunStepsKey(id), steps.into_iter().map(Arc::new).collect());
            }
        }
        Ok(values)
    }
}

/// Loads the extract configuration with this id, whoever may see it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ExtractConfigurationKey(pub i64);

impl Loader<ExtractConfigurationKey> for CatalogLoader {
    type Value = Configuration;
    type Error = Error;

    async fn load(&self, keys: &[ExtractConfigurationKey]) -> Result<HashMap<ExtractConfigurationKey, Self::Value>> {
        let ids: Vec<_> = keys.iter().map(|key| key.0).collect();
        let configurations = list_configurations_by_id(&mut self.catalog.get_connection().await?, &ids).await?;
        Ok(configurations.into_iter().map(|found| (ExtractConfigurationKey(found.id), found)).collect())
    }
}

/// Loads one page of a subject's runs. The keys that differ only in their subject share a statement.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SubjectRunsKey {
    pub subject_key: String,
    pub filter: SubjectRunFilter,
    pub range: PageRange<i64>,
}

impl Loader<SubjectRunsKey> for CatalogLoader {
    type Value = Vec<Arc<Run>>;
    type Error = Error;

    async fn load(&self, keys: &[SubjectRunsKey]) -> Result<HashMap<SubjectRunsKey, Self::Value>> {
        let statements = group_by_key(keys.iter().map(|key| ((&key.filter, &key.range), key.subject_key.clone())));
        let mut values = HashMap::new();
        let mut run_count = 0;
        for ((filter, range), subject_keys) in statements {
            let runs = self.runs.list_subject_runs(filter, &subject_keys, range).await?;
            run_count += runs.len();
            check_nested_run_count(run_count)?;
            for (subject_key, page) in group_by_key(runs.into_iter().map(|run| (run.subject_key.clone(), run))) {
                values.insert(SubjectRunsKey { subject_key, filter: filter.clone(), range: range.clone() }, page);
            }
        }
        Ok(values)
    }
}

/// Counts a subject's runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SubjectRunCountKey {
    pub subject_key: String,
    pub filter: SubjectRunFilter,
}

impl Loader<SubjectRunCountKey> for CatalogLoader {
    type Value = i64;
    type Error = Error;

    async fn load(&self, keys: &[SubjectRunCountKey]) -> Result<HashMap<SubjectRunCountKey, Self::Value>> {
        let statements = group_by_key(keys.iter().map(|key| (&key.filter, key.subject_key.clone())));
        let mut values = HashMap::new();
        for (filter, subject_keys) in statements {
            for (subject_key, run_count) in self.runs.count_subject_runs(filter, &subject_keys).await? {
                values.insert(SubjectRunCountKey { subject_key, filter: filter.clone() }, run_count);
            }
        }
        Ok(values)
    }
}
