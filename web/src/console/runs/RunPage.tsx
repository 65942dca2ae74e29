import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatCount, formatDateTime, formatEnum } from "../format.ts";
import { buildHref } from "../route.ts";
import { Badge, ErrorNotice, QueryStatus } from "../ui/feedback.tsx";
import { Card, Page, Table } from "../ui/layout.tsx";
import { Files } from "./Files.tsx";
import { Progress } from "./Progress.tsx";
import { Changes, DataErrors } from "./rows.tsx";
import { RUN_KINDS, type Run, RunState, getRunNumber, isActive, useLiveRun } from "./run.ts";
import { StartButtons, useRunStarter } from "./start.tsx";

const RunById = graphql(`query RunById($id: ID!) { run(id: $id) { ...RunState } }`, [RunState]);

const BACK_LINK = { href: buildHref("runs"), label: "Runs" };
const COUNTER_NAMES = ["read", "inserted", "updated", "unchanged", "deleted", "rejected"] as const;

function getCounterLabel({ kind, dryRun }: Run, name: (typeof COUNTER_NAMES)[number]) {
  if (kind === "EXTRACT" && name === "inserted") return dryRun ? "Written" : "Delivered";
  const dryRunLabels: Record<string, string> = { inserted: "To insert", updated: "To update", deleted: "To delete" };
  return (dryRun && dryRunLabels[name]) || formatEnum(name.toUpperCase());
}

function Totals({ run }: { run: Run }) {
  const { kind, counts } = run;
  const isTransfer = kind === "TRANSFER" || kind === "TRANSFER_GROUP";
  return (
    <dl className="totals">
      {COUNTER_NAMES.filter((name) => isTransfer || name === "read" || counts[name] > 0).map((name) => (
        <div key={name}>
          <dt>{getCounterLabel(run, name)}</dt>
          <dd className={counts[name] === 0 ? "muted" : name === "rejected" ? "error" : ""}>
            {formatCount(counts[name])}
          </dd>
        </div>
      ))}
    </dl>
  );
}

function CountsByTransfer({ run }: { run: Run }) {
  return (
    <Card title="By transfer">
      <Table headings={["Transfer", ...COUNTER_NAMES.map((name) => `#${getCounterLabel(run, name)}`)]}>
        {run.countsByTransfer.map(({ code, counts }) => (
          <tr key={code}>
            <td>
              <a href={buildHref("transfers", code)}>{code}</a>
            </td>
            {COUNTER_NAMES.map((name) => (
              <td key={name} className={counts[name] ? "number" : "number muted"}>
                {formatCount(counts[name])}
              </td>
            ))}
          </tr>
        ))}
      </Table>
    </Card>
  );
}

function LiveRun({ run: initialRun }: { run: Run }) {
  const run = useLiveRun(initialRun);
  const starter = useRunStarter(run.kind === "EXTRACT" ? "EXTRACT" : "TRANSFER");
  const hasEnded = !isActive(run);
  const isTransform = run.kind === "TRANSFORM_TEST" || run.kind === "TRANSFORM_RERUN";
  const canRepeat = hasEnded && (run.kind === "TRANSFER" || run.kind === "EXTRACT");
  const attempt = run.attempt > 1 ? `, attempt ${run.attempt}` : "";
  return (
    <Page
      title={run.subject}
      back={BACK_LINK}
      badge={run.dryRun && <Badge value="DRY_RUN" />}
      subtitle={`${RUN_KINDS[run.kind].label} · run ${getRunNumber(run.id)}${attempt} · started ${formatDateTime(run.createdAt)} by ${run.startedBy}`}
      actions={
        <>
          {isTransform && <a href={buildHref("tables", run.subject)}>Open the workbench</a>}
          {canRepeat && <StartButtons starter={starter} subject={run.subject} />}
        </>
      }
    >
      <ErrorNotice error={starter.error} />
      <Card>
        <div className="padded">
          <Progress run={run} />
        </div>
        <Totals run={run} />
      </Card>
      {hasEnded && run.kind.startsWith("TRANSFER") && run.status !== "SUCCEEDED" && (
        <p className="muted">The counts show the rows processed before the run ended, not the rows committed.</p>
      )}
      {run.countsByTransfer.length > 1 && <CountsByTransfer run={run} />}
      {hasEnded && !isTransform && run.counts.rejected > 0 && <DataErrors id={run.id} />}
      {run.status === "SUCCEEDED" && run.dryRun && run.kind === "TRANSFER" && <Changes run={run} />}
      {hasEnded && run.kind === "EXTRACT" && <Files id={run.id} title="Files" />}
    </Page>
  );
}

export function RunPage({ item: id }: { item: string }) {
  const [result, refresh] = useQuery({ query: RunById, variables: { id } });
  if (result.data?.run) return <LiveRun run={result.data.run} />;
  return (
    <Page title={`Run ${getRunNumber(id)}`} back={BACK_LINK}>
      <QueryStatus result={result} retry={refresh} />
    </Page>
  );
}
