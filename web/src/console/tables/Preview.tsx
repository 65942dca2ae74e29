import { useEffect, useState } from "react";
import { type CombinedError, useClient } from "urql";
import { type ResultOf, graphql } from "../api.ts";
import { formatQuantity } from "../format.ts";
import { ToggleGroup } from "../ui/controls.tsx";
import { Badge, EmptyState, ErrorNotice } from "../ui/feedback.tsx";
import { useDebounced } from "../ui/hooks.ts";
import { Card, Table, JsonValue } from "../ui/layout.tsx";
import type { IntegrationTable, Sample, Step } from "./table.ts";

const TrySteps = graphql(`
  mutation TrySteps($name: String!, $scope: TestTransformScope!, $ids: [Long!], $steps: [TransformStepInput!]!) {
    test: testIntegrationTableTransformSteps(tableName: $name, testTransformScope: $scope, ids: $ids, transformSteps: $steps, startFrom: INSERTED) {
      records {
        before: recordBeforeBeingTransformed { recordId sourcePayloadText fields }
        after: recordAfterBeingTransformed { log { kind step message } }
        changes { field before after }
      }
    }
  }
`);
type TestedRecord = ResultOf<typeof TrySteps>["test"]["records"][number];

function buildTestScope(sample: Sample) {
  if (typeof sample === "number") return { scope: "SPECIFIC_RECORDS" as const, ids: [sample] };
  return { scope: sample === "First" ? ("FIRST_RECORD" as const) : ("LAST_RECORD" as const) };
}

function Comparison({ tested: { before, after, changes } }: { tested: TestedRecord }) {
  const rows = new Map(
    Object.entries(before.fields as object).map(([field, value]: [string, unknown]) => [
      field,
      { before: value, after: value, isChanged: false },
    ]),
  );
  for (const change of changes) rows.set(change.field, { ...change, isChanged: true });
  return (
    <div className="comparison">
      <p className="payload">
        <span className="muted">
          Record {before.recordId} · {formatQuantity(changes.length, "field")} changed
        </span>
        <code>{before.sourcePayloadText}</code>
      </p>
      <Table headings={["Field", "Before", "After"]}>
        {[...rows].map(([field, row]) => (
          <tr key={field}>
            <th scope="row">{field}</th>
            <td>
              <JsonValue value={row.before} />
            </td>
            <td>
              {row.isChanged ? (
                <ins>
                  <JsonValue value={row.after} />
                </ins>
              ) : (
                <JsonValue value={row.after} />
              )}
            </td>
          </tr>
        ))}
      </Table>
      {after.log.length > 0 && (
        <ul className="log" aria-label="Log">
          {after.log.map(({ kind, step, message }, index) => (
            <li key={index}>
              <Badge value={kind} /> <span className="muted">Step {step}</span> <code>{message}</code>
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}

interface Props {
  table: IntegrationTable;
  steps: Step[];
  sample: Sample;
  onSample: (sample: Sample) => void;
}

export function Preview({ table: { name, recordCount }, steps: currentSteps, sample, onSample }: Props) {
  const client = useClient();
  const steps = useDebounced(currentSteps, 400);
  const [{ tested, error }, setResult] = useState<{ tested?: TestedRecord; error?: CombinedError }>({});
  const isEmpty = recordCount === 0;
  useEffect(() => {
    if (isEmpty) return;
    const request = client.mutation(TrySteps, { name, steps, ...buildTestScope(sample) }).subscribe((result) =>
      // Incomplete code fails while the user types. Keeping the last successful preview avoids layout shifts.
      setResult((previous) => ({ tested: result.data?.test.records[0] ?? previous.tested, error: result.error })),
    );
    return () => request.unsubscribe();
  }, [client, name, steps, sample, isEmpty]);
  const toolbar = !isEmpty && (
    <>
      <ToggleGroup
        label="Record"
        value={String(sample)}
        onChange={(position) => onSample(position as Sample)}
        options={["First", "Last"]}
      />
      <input
        type="number"
        className="record-id"
        min={1}
        aria-label="Record id"
        placeholder="Id"
        value={typeof sample === "number" ? sample : ""}
        onChange={(event) => onSample(Math.trunc(event.target.valueAsNumber) || "First")}
      />
    </>
  );
  return (
    <Card title="Before and after" toolbar={toolbar}>
      {isEmpty && (
        <EmptyState title="No records to try the steps on">
          Send JSON Lines or CSV to <code>POST /tables/{name}/records</code>.
        </EmptyState>
      )}
      {tested && (
        <div className={error && "outdated"}>
          <Comparison tested={tested} />
        </div>
      )}
      <ErrorNotice error={error} />
    </Card>
  );
}
