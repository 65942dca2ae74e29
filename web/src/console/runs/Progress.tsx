import { useEffect, useState } from "react";
import { useMutation } from "urql";
import { graphql } from "../api.ts";
import { formatCount, formatDuration, formatDateTime, formatEnum } from "../format.ts";
import { buildHref } from "../route.ts";
import { ActionButton } from "../ui/ActionButton.tsx";
import { Badge, ErrorNotice, Notice } from "../ui/feedback.tsx";
import { RUN_KINDS, type Run, getRunNumber, isActive, useLiveRun } from "./run.ts";

const StopRun = graphql(`mutation StopRun($id: ID!) { stopRun(id: $id) { id } }`);

export function ProgressBar({ run }: { run: Run }) {
  const value = run.percentComplete ?? (isActive(run) ? undefined : 0);
  return (
    <progress
      className={run.status.toLowerCase()}
      aria-label={`Progress of run ${getRunNumber(run.id)}`}
      max={100}
      value={value}
    />
  );
}

/** Returns the formatted elapsed time and throughput of `run`, updated while it is active. */
export function useRunTiming(run: Run) {
  const [now, setNow] = useState(Date.now);
  const isRunActive = isActive(run);
  useEffect(() => {
    if (!isRunActive) return;
    const timer = setInterval(() => setNow(Date.now()), 250);
    return () => clearInterval(timer);
  }, [isRunActive]);
  const elapsedMs = run.startedAt ? (run.finishedAt ? Date.parse(run.finishedAt) : now) - Date.parse(run.startedAt) : 0;
  if (elapsedMs <= 0) return {};
  return {
    time: formatDuration(elapsedMs),
    rate: run.counts.read ? `${formatCount((run.counts.read / elapsedMs) * 1000)} rows/s` : undefined,
  };
}

/** Shows the progress bar, timing, stop button, error and warnings of `run`. */
export function Progress({ run }: { run: Run }) {
  const [stopResult, stopRun] = useMutation(StopRun);
  const { time, rate } = useRunTiming(run);
  const phase = isActive(run) && run.phase ? formatEnum(run.phase.replace(/_.*/, "")) : null;
  const percent = run.percentComplete === null ? null : `${Math.floor(run.percentComplete)}%`;
  return (
    <div className="stack">
      <div className="row">
        <span role="status">
          <Badge value={run.status} />
        </span>
        <span className="muted grow">{[phase, time, rate].filter(Boolean).join(" · ")}</span>
        <strong>{percent}</strong>
        {isActive(run) && (
          <ActionButton
            scope={RUN_KINDS[run.kind].scope}
            className="small"
            busy={stopResult.fetching}
            onClick={() => void stopRun({ id: run.id })}
          >
            Stop
          </ActionButton>
        )}
      </div>
      <ProgressBar run={run} />
      <ErrorNotice error={stopResult.error} />
      {run.error && <Notice severity={run.status === "FAILED" ? "error" : "warning"}>{run.error}</Notice>}
      {run.waitingFor && <Notice severity="warning">Waiting for {run.waitingFor}.</Notice>}
      {run.warnings.map((warning) => (
        <Notice key={warning} severity="warning">
          {warning}
        </Notice>
      ))}
    </div>
  );
}

function LiveLink({ run: initialRun }: { run: Run }) {
  const run = useLiveRun(initialRun);
  return (
    <a className="last-run" href={buildHref("runs", run.id)}>
      <Badge value={run.status} />
      {isActive(run) ? <ProgressBar run={run} /> : <span className="muted">{formatDateTime(run.createdAt)}</span>}
    </a>
  );
}

export function LastRun({ run }: { run: Run | null }) {
  return run ? <LiveLink run={run} /> : <span className="muted">None yet</span>;
}
