//! The metrics of each transfer, saved group and extract. They come from the catalog, so all nodes report the same.

use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::error::Result;
use crate::extract::list_live_configurations;
use crate::graphql::Services;
use crate::run::{LastRun, RunKind};
use crate::transfer::groups;

const METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, None);

/// Returns the metrics of the subjects that have a finished run, in the Prometheus text format.
pub(super) async fn render_subject_metrics(services: &Services) -> Result<String> {
    let last_runs = services.runs.get_last_runs().await?;
    let snapshot = services.transfers.get_snapshot().await?;
    let mut conn = services.catalog.get_connection().await?;
    let saved_groups = groups::list_groups(&mut conn).await?;
    let configurations = list_live_configurations(&mut conn).await?;
    drop(conn);

    Ok(tokio::task::block_in_place(|| {
        // A recorder for each request, so that deleted and renamed subjects leave no series behind.
        let recorder = PrometheusBuilder::new().build_recorder();
        for root in snapshot.roots() {
            record_subject(&recorder, RunKind::Transfer, &root.code, last_runs.get(RunKind::Transfer, root.id));
        }
        for group in &saved_groups {
            record_subject(&recorder, RunKind::TransferGroup, &group.name, last_runs.get_for_group(&group.folded_name));
        }
        for extract in &configurations {
            record_subject(&recorder, RunKind::Extract, &extract.name, last_runs.get(RunKind::Extract, extract.id));
        }
        recorder.handle().render()
    }))
}

fn record_subject(recorder: &impl Recorder, kind: RunKind, name: &str, last_run: Option<&LastRun>) {
    let Some(&LastRun { last_outcome: Some((_, status)), succeeded_at, .. }) = last_run else { return };
    let set_gauge = |metric: &'static str, labels: Vec<Label>, value: f64| {
        recorder.register_gauge(&Key::from_parts(metric, labels), &METADATA).set(value);
    };
    // The exporter takes a backslash for the start of an escape sequence, and keeps an escaped one as it is.
    let subject = name.replace('\\', r"\\");
    let mut labels = vec![Label::new("kind", kind.get_api_name()), Label::new("subject", subject)];
    // 0 makes a subject that has never succeeded match an alert on the age of its last success.
    let success_seconds = succeeded_at.map_or(0, |time| time.and_utc().timestamp());
    set_gauge("ferryline_subject_last_success_timestamp_seconds", labels.clone(), success_seconds as f64);
    labels.push(Label::new("status", status.get_api_name()));
    set_gauge("ferryline_subject_last_run_status", labels, 1.0);
}
