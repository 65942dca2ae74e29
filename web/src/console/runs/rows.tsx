// Row-level results of a transfer run: dry-run changes and data errors.

import { useQuery } from "urql";
import { type ResultOf, graphql } from "../api.ts";
import { formatCount, formatQuantity } from "../format.ts";
import { Badge, EmptyState, QueryStatus } from "../ui/feedback.tsx";
import { Card, Table, JsonValue } from "../ui/layout.tsx";
import { Pager, usePaging, useLocalPaging } from "../ui/paging.tsx";
import type { Run } from "./run.ts";

const RunChanges = graphql(`
  query RunChanges($id: ID!) { run(id: $id) { changes { transferCode table kind key changes { field before after } } } }
`);
type Change = NonNullable<ResultOf<typeof RunChanges>["run"]>["changes"][number];

const RunErrors = graphql(`
  query RunErrors($id: ID!, $first: Int, $after: String) {
    run(id: $id) {
      dataErrors(first: $first, after: $after) { nodes { transferCode message row } totalCount pageInfo { hasNextPage endCursor } }
    }
  }
`);

function Differences({ change: { kind, changes } }: { change: Change }) {
  return (
    <ul className="differences">
      {changes.map(({ field, before, after }) => (
        <li key={field}>
          <span className="muted">{field}</span>{" "}
          {kind !== "INSERT" && (
            <del>
              <JsonValue value={before} />
            </del>
          )}
          {kind === "UPDATE" && " → "}
          {kind !== "DELETE" && (
            <ins>
              <JsonValue value={after} />
            </ins>
          )}
        </li>
      ))}
    </ul>
  );
}

export function Changes({ run: { id, counts } }: { run: Run }) {
  const [result, refresh] = useQuery({ query: RunChanges, variables: { id } });
  const changes = result.data?.run?.changes;
  const [pageChanges, pager] = useLocalPaging(changes ?? [], 20);
  const changeCount = counts.inserted + counts.updated + counts.deleted;
  const note =
    changes && changeCount > changes.length
      ? `The first ${formatCount(changes.length)} of ${formatQuantity(changeCount, "row")}. `
      : "";
  return (
    <Card title="What would change" toolbar={<span className="muted">{note}Nothing was written.</span>}>
      <QueryStatus result={result} retry={refresh} />
      {changeCount === 0 && <EmptyState title="Nothing would change">A run would write no row.</EmptyState>}
      {pageChanges.length > 0 && (
        <Table headings={["Change", "Transfer", "Key", "Fields"]}>
          {pageChanges.map((change, index) => (
            <tr key={index}>
              <td>
                <Badge value={change.kind} />
              </td>
              <td>{change.table ? `${change.transferCode}: ${change.table}` : change.transferCode}</td>
              <td>
                <code>{JSON.stringify(change.key).slice(1, -1)}</code>
              </td>
              <td>
                <Differences change={change} />
              </td>
            </tr>
          ))}
        </Table>
      )}
      {pager}
    </Card>
  );
}

export function DataErrors({ id }: { id: string }) {
  const paging = usePaging(20);
  const [result, refresh] = useQuery({ query: RunErrors, variables: { id, ...paging.variables } });
  const page = result.data?.run?.dataErrors;
  return (
    <Card title="Data errors">
      <QueryStatus result={result} retry={refresh} />
      {page && (
        <>
          <Table headings={["Transfer", "Cause", "Row"]}>
            {page.nodes.map(({ transferCode, message, row }, index) => (
              <tr key={index}>
                <td>{transferCode}</td>
                <td>{message}</td>
                <td>
                  <JsonValue value={row} />
                </td>
              </tr>
            ))}
          </Table>
          <Pager paging={paging} page={page} />
        </>
      )}
    </Card>
  );
}
