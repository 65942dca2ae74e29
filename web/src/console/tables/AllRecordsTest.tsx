import { useMutation, useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatCount, formatDateTime, formatQuantity } from "../format.ts";
import { Progress } from "../runs/Progress.tsx";
import { type Run, RunState, useLiveRun } from "../runs/run.ts";
import { ActionButton } from "../ui/ActionButton.tsx";
import { EmptyState, ErrorNotice, Notice, QueryStatus } from "../ui/feedback.tsx";
import { Card, Table } from "../ui/layout.tsx";
import { Pager, usePaging } from "../ui/paging.tsx";
import type { IntegrationTable, Step } from "./table.ts";

const TestAll = graphql(
  `mutation TestAll($name: String!, $steps: [TransformStepInput!]!) {
    test: testIntegrationTableTransformSteps(tableName: $name, testTransformScope: ALL_RECORDS, transformSteps: $steps, startFrom: INSERTED) { run { ...RunState } }
  }`,
  [RunState],
);

const FailedRecords = graphql(`
  query FailedRecords($name: String!, $first: Int, $after: String) {
    describeIntegrationTables(names: [$name]) {
      testTable {
        records(filters: [{ field: "error", operator: EQ, value: true }], first: $first, after: $after) {
          nodes { recordId log { kind step message } } totalCount pageInfo { hasNextPage endCursor }
        }
      }
    }
  }
`);

type OnSample = (id: number) => void;

function FailedRecordTable({ name, onSample }: { name: string; onSample: OnSample }) {
  const paging = usePaging(5);
  const [result, refresh] = useQuery({ query: FailedRecords, variables: { name, ...paging.variables } });
  const page = result.data?.describeIntegrationTables[0]?.testTable?.records;
  if (!page) return <QueryStatus result={result} retry={refresh} />;
  return (
    <>
      <Table headings={["Failed", "Cause"]}>
        {page.nodes.map(({ recordId, log }) => {
          const failure = log.find(({ kind }) => kind === "ERROR");
          return (
            <tr key={recordId}>
              <td>
                <button className="link" title="Show it before and after" onClick={() => onSample(recordId)}>
                  Record {recordId}
                </button>
              </td>
              <td>
                <span className="muted">Step {failure?.step}</span> <code>{failure?.message}</code>
              </td>
            </tr>
          );
        })}
      </Table>
      <Pager paging={paging} page={page} />
    </>
  );
}

function TestResult({ run: initialRun, onSample }: { run: Run; onSample: OnSample }) {
  const run = useLiveRun(initialRun);
  const { read, rejected } = run.counts;
  return (
    <>
      <div className="padded stack">
        <Progress run={run} />
        <p className="row">
          <span className="grow">
            {formatQuantity(read, "record")} tested,{" "}
            <span className={rejected ? "error" : ""}>{rejected ? formatCount(rejected) : "none"} failed</span>
          </span>
          <span className="muted">{formatDateTime(run.createdAt)}</span>
        </p>
      </div>
      {run.status === "SUCCEEDED" && rejected > 0 && <FailedRecordTable name={run.subject} onSample={onSample} />}
    </>
  );
}

export function AllRecordsTest({
  table,
  steps,
  onSample,
}: {
  table: IntegrationTable;
  steps: Step[];
  onSample: OnSample;
}) {
  const [startResult, startTest] = useMutation(TestAll);
  const [startedRun, latestRun] = [startResult.data?.test.run, table.latestTest];
  const run =
    startedRun && (!latestRun || Date.parse(startedRun.createdAt) > Date.parse(latestRun.createdAt))
      ? startedRun
      : latestRun;
  const isOutdated =
    run?.id === startedRun?.id &&
    startedRun &&
    JSON.stringify(startResult.operation?.variables.steps) !== JSON.stringify(steps);
  const button = (
    <ActionButton
      scope="tables_write"
      busy={startResult.fetching}
      onClick={() => void startTest({ name: table.name, steps })}
    >
      Test all records
    </ActionButton>
  );
  return (
    <Card title="Whole table" toolbar={button}>
      <ErrorNotice error={startResult.error} />
      {isOutdated && <Notice severity="warning">The steps have changed since this test.</Notice>}
      {run ? (
        <TestResult key={run.id} run={run} onSample={onSample} />
      ) : (
        <EmptyState title="Not tested yet">
          A test runs the steps on a copy, and lists the records that fail.
        </EmptyState>
      )}
    </Card>
  );
}
