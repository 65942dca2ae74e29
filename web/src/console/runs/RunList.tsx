import { type ReactNode, useState } from "react";
import { useQuery } from "urql";
import { type VariablesOf, graphql } from "../api.ts";
import { formatCount, formatDateTime, formatQuantity } from "../format.ts";
import { buildHref } from "../route.ts";
import { EnumFilter } from "../ui/controls.tsx";
import { Badge, EmptyState, QueryStatus } from "../ui/feedback.tsx";
import { Card, Page, Table } from "../ui/layout.tsx";
import { Pager, usePaging } from "../ui/paging.tsx";
import { ProgressBar, useRunTiming } from "./Progress.tsx";
import { RUN_KINDS, type Run, RunState, getRunNumber, isActive, useLiveRun, useRefreshOnRuns } from "./run.ts";

const Runs = graphql(
  `query Runs($kind: RunKind, $status: RunStatus, $subject: String, $first: Int, $after: String) {
    runs(kind: $kind, status: $status, subject: $subject, first: $first, after: $after) {
      nodes { ...RunState } totalCount pageInfo { hasNextPage endCursor }
    }
  }`,
  [RunState],
);

const STATUSES = ["QUEUED", "RUNNING", "SUCCEEDED", "FAILED", "STOPPED"] as const;

function RunRow({ run: initialRun }: { run: Run }) {
  const run = useLiveRun(initialRun);
  const { time, rate } = useRunTiming(run);
  return (
    <tr>
      <td>
        <a href={buildHref("runs", run.id)}>{run.subject}</a>
        <small>
          {RUN_KINDS[run.kind].label}
          {run.dryRun && ", dry run"} · #{getRunNumber(run.id)}
        </small>
      </td>
      <td>
        <div className="last-run">
          <Badge value={run.status} />
          {isActive(run) && <ProgressBar run={run} />}
        </div>
      </td>
      <td className="number">
        {formatCount(run.counts.read)}
        {run.counts.rejected > 0 && <small className="error">{formatQuantity(run.counts.rejected, "error")}</small>}
      </td>
      <td className="number">
        {time}
        <small>{rate}</small>
      </td>
      <td>
        {formatDateTime(run.createdAt)}
        <small>by {run.startedBy}</small>
      </td>
    </tr>
  );
}

/** Lists the runs that match `filter`, with live updates. */
export function RunTable({
  filter,
  pageSize,
  emptyState,
}: {
  filter: VariablesOf<typeof Runs>;
  pageSize: number;
  emptyState: ReactNode;
}) {
  const paging = usePaging(pageSize, filter);
  const [result, refresh] = useQuery({ query: Runs, variables: { ...filter, ...paging.variables } });
  useRefreshOnRuns(filter.kind ?? null, refresh);
  const page = result.data?.runs;
  return (
    <>
      <QueryStatus result={result} retry={refresh} />
      {page?.nodes.length === 0 && emptyState}
      {!!page?.nodes.length && (
        <Table headings={["Run", "Status", "#Rows read", "#Time", "Started"]}>
          {page.nodes.map((run) => (
            <RunRow key={run.id} run={run} />
          ))}
        </Table>
      )}
      {page && <Pager paging={paging} page={page} />}
    </>
  );
}

export function RunHistory({ kind, subject }: Pick<Run, "kind" | "subject">) {
  const emptyState = (
    <EmptyState title="Not run yet">A dry run shows what a run would change, and writes nothing.</EmptyState>
  );
  return (
    <Card title="Runs">
      <RunTable filter={{ kind, subject }} pageSize={5} emptyState={emptyState} />
    </Card>
  );
}

export function RunList() {
  const [kind, setKind] = useState<Run["kind"] | null>(null);
  const [status, setStatus] = useState<Run["status"] | null>(null);
  const toolbar = (
    <>
      <EnumFilter label="Kind" value={kind} onChange={setKind} options={Object.keys(RUN_KINDS) as Run["kind"][]} />
      <EnumFilter label="Status" value={status} onChange={setStatus} options={STATUSES} />
    </>
  );
  const emptyState = (
    <EmptyState title={kind || status ? "No runs match" : "No runs yet"}>
      Transfers, tests and extracts appear here as soon as they start.
    </EmptyState>
  );
  return (
    <Page title="Runs" subtitle="All background work, live.">
      <Card toolbar={toolbar}>
        <RunTable filter={{ kind, status }} pageSize={25} emptyState={emptyState} />
      </Card>
    </Page>
  );
}
