//! The job that runs the transfers of a group, one after another, each as a child run with its own commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;

use super::{TransferEngine, build_new_run};
use crate::auth::Scopes;
use crate::error::{Error, Result};
use crate::run::{
    CommitStatus, Job, NewRun, Progress, Recovery, RetryLink, Run, RunContext, RunFilter, RunKind, RunPolicy, RunStatus,
};
use crate::transfer::{Transfer, TransferSnapshot, TransferStatus, groups};

/// The members that an error message names in one list.
const MAX_LISTED_MEMBERS: usize = 50;

pub struct GroupJob {
    pub engine: TransferEngine,
}

#[async_trait]
impl Job for GroupJob {
    async fn run(&self, cx: &RunContext) -> Result<()> {
        let snapshot = self.engine.transfers.get_snapshot().await?;
        let mut members = Vec::new();
        for member in self.list_members(cx, &snapshot).await? {
            members.push((member, self.engine.load_row_scopes(&snapshot, member).await?));
        }
        let group_scopes: Scopes = members.iter().flat_map(|(_, row_scopes)| row_scopes.iter()).collect();
        cx.add_row_scopes(group_scopes).await?;

        let mut earlier_runs = BTreeMap::new();
        for run in self.list_member_runs(cx).await? {
            earlier_runs.insert(run.subject_key.clone(), run);
        }
        let member_count = members.len();
        for (index, (member, row_scopes)) in members.into_iter().enumerate() {
            cx.check_stop()?;
            let earlier_progress = cx.get_progress();
            let publish_progress = |run: &Run| {
                cx.update_progress(|progress| {
                    *progress = add_member_progress(&earlier_progress, run, index, member_count)
                });
            };
            let earlier_run = earlier_runs.get(&member.id.to_string());
            if let Some(run) = self.find_successful_run(earlier_run).await? {
                cx.log(format!("Skipped {}, which run {} has committed.", member.code, run.id));
                if run.parent_id == Some(cx.run.id) {
                    publish_progress(&run);
                }
                continue;
            }
            let new_run = NewRun {
                retry_link: earlier_run.map(|failed| RetryLink::resume(failed)).unwrap_or_default(),
                ..build_new_run(member, row_scopes, &cx.run.started_by)
            };
            let run = self.run_member(cx, new_run, &publish_progress).await?;
            publish_progress(&run);
            require_success(&run)?;
        }
        Ok(())
    }

    /// Each member's run recovers itself, so this only reports which of them have committed.
    async fn recover(&self, cx: &RunContext) -> Result<Recovery> {
        let (status, note) = summarize_commits(&self.list_member_runs(cx).await?);
        cx.set_commit_status(status);
        cx.set_failure_note(note);
        Ok(Recovery::CleanedUp)
    }

    async fn load_policy(&self, run: &Run) -> Result<RunPolicy> {
        let group = groups::find_group(&mut self.engine.catalog.get_connection().await?, &run.subject).await?;
        let Some(group) = group else { return Ok(RunPolicy::default()) };
        let is_active = !run.is_scheduled() || group.get_schedule().is_some_and(|schedule| schedule.is_enabled());
        Ok(group.definition.get_run_settings().build_policy(run, is_active))
    }
}

impl GroupJob {
    /// Returns the transfers to run, in order.
    async fn list_members<'a>(
        &self,
        cx: &RunContext,
        snapshot: &'a TransferSnapshot,
    ) -> Result<Vec<&'a Arc<Transfer>>> {
        // The scopes of a manual run's caller were checked for these transfers, and not for any that joined later.
        let member_ids: Option<Vec<i64>> = cx.run.load_parameters(&self.engine.catalog).await?;
        if let Some(member_ids) = member_ids {
            return Ok(member_ids
                .into_iter()
                .filter_map(|id| snapshot.get(id))
                .filter(|member| member.is_active())
                .collect());
        }
        let mut members = Vec::new();
        for member in groups::list_members(snapshot, &cx.run.subject) {
            // A damaged member has no reliable status. Its run reports the damage.
            let is_live = member.is_active() && member.definition().status == TransferStatus::Live;
            if is_live || member.require_intact().is_err() {
                members.push(member);
            } else {
                cx.log(format!("Skipped {}, because a schedule runs only enabled LIVE transfers.", member.code));
            }
        }
        if members.is_empty() {
            return Err(Error::failed(format!("The group \"{}\" has no enabled LIVE transfer.", cx.run.subject)));
        }
        Ok(members)
    }

    /// Returns the child runs of this run and of those that it resumes, oldest first.
    async fn list_member_runs(&self, cx: &RunContext) -> Result<Vec<Arc<Run>>> {
        let mut parent_ids: Vec<_> = cx.list_resumed_runs().await?.iter().map(|run| run.id).collect();
        parent_ids.push(cx.run.id);
        self.engine.runs.list_child_runs(&parent_ids).await
    }

    /// Returns `member_run` if it has succeeded, or else the member's last run if that has succeeded in its place.
    async fn find_successful_run(&self, member_run: Option<&Arc<Run>>) -> Result<Option<Arc<Run>>> {
        let Some(member_run) = member_run else { return Ok(None) };
        if *member_run.status == RunStatus::Succeeded {
            return Ok(Some(member_run.clone()));
        }
        let subject_keys = [member_run.subject_key.clone()];
        let last_run = self.engine.runs.list_latest_real_runs(RunKind::Transfer, &subject_keys).await?.pop();
        Ok(last_run.filter(|run| *run.status == RunStatus::Succeeded))
    }

    /// Calls `on_update` with each state of the member's run, and returns the final one.
    async fn run_member(
        &self,
        cx: &RunContext,
        new_run: NewRun,
        on_update: &(dyn Fn(&Run) + Sync),
    ) -> Result<Arc<Run>> {
        let code = new_run.subject.clone();
        let mut updates =
            self.engine.runs.watch_runs(RunFilter::for_subject(RunKind::Transfer, &new_run.subject_key), false);
        let forward_updates = async {
            while let Some(update) = updates.next().await {
                if let Ok(run) = update
                    && run.parent_id == Some(cx.run.id)
                {
                    on_update(&run);
                }
            }
            std::future::pending().await
        };
        let result = tokio::select! {
            result = cx.run_child(new_run) => result,
            never = forward_updates => never,
        };
        result.map_err(|error| match error {
            // The other run will end, so a retry may succeed.
            Error::AlreadyRunning { .. } => Error::unavailable(format!("{code}: {error}")),
            other => other,
        })
    }
}

/// Returns the error with which `member_run` ends its group's run, if any.
fn require_success(member_run: &Run) -> Result<()> {
    let Run { id, subject, error, .. } = member_run;
    let message = format!("Run {id} of {subject} failed. {}", error.as_deref().unwrap_or_default());
    match *member_run.status {
        RunStatus::Succeeded => Ok(()),
        RunStatus::Stopped => Err(Error::Stopped),
        _ if member_run.has_retryable_error() => Err(Error::unavailable(message)),
        _ => Err(Error::failed(message)),
    }
}

/// Returns the group's commit status, and sentences that name the members which have committed or may have.
fn summarize_commits(member_runs: &[Arc<Run>]) -> (CommitStatus, String) {
    let mut committed: Vec<_> =
        member_runs.iter().filter(|run| run.get_commit_status() == Some(CommitStatus::Committed)).collect();
    committed.dedup_by(|later, earlier| later.subject_key == earlier.subject_key);
    // A group goes no further than a member that is in doubt, so only the last run can be.
    let in_doubt = member_runs.last().filter(|run| run.get_commit_status() == Some(CommitStatus::Unknown));

    let mut names: Vec<_> =
        committed.iter().take(MAX_LISTED_MEMBERS).map(|run| format!("{} (run {})", run.subject, run.id)).collect();
    if committed.len() > MAX_LISTED_MEMBERS {
        names.push(format!("and {} more", committed.len() - MAX_LISTED_MEMBERS));
    }
    let mut sentences = Vec::new();
    if !names.is_empty() {
        sentences.push(format!("Committed members: {}.", names.join(", ")));
    }
    if let Some(run) = in_doubt {
        sentences.push(format!("Whether {} (run {}) has committed is not known yet.", run.subject, run.id));
    }
    match (committed.is_empty(), in_doubt) {
        (false, _) => (CommitStatus::PartlyCommitted, sentences.join(" ")),
        (true, Some(_)) => (CommitStatus::Unknown, sentences.join(" ")),
        (true, None) => (CommitStatus::NotCommitted, "No member was committed.".into()),
    }
}

/// Returns the group's progress, given that of the members before `member_index` and the run of that member.
fn add_member_progress(earlier: &Progress, member_run: &Run, member_index: usize, member_count: usize) -> Progress {
    let member = &member_run.progress;
    let mut total = earlier.clone();
    total.phase = member.phase;
    total.percent = Some((100.0 * member_index as f64 + member.percent.unwrap_or_default()) / member_count as f64);
    total.counts += member.counts;
    if !member.table_names.is_empty() {
        total.table_names.resize(total.counts_by_transfer.len(), None);
        total.table_names.extend(member.table_names.iter().cloned());
    }
    total.counts_by_transfer.extend(member.counts_by_transfer.iter().cloned());
    total.schema_changes.extend(member.schema_changes.iter().cloned());
    total.warnings.extend(member.warnings.iter().map(|warning| format!("{}: {warning}", member_run.subject)));
    total
}
