import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatCount } from "../format.ts";
import { buildHref } from "../route.ts";
import { LastRun } from "../runs/Progress.tsx";
import { useRefreshOnRuns } from "../runs/run.ts";
import { EmptyList, QueryStatus } from "../ui/feedback.tsx";
import { Card, Page, Table } from "../ui/layout.tsx";
import { TableState } from "./table.ts";

const Tables = graphql(`query Tables { describeIntegrationTables { ...TableState } }`, [TableState]);

export function TableList() {
  const [result, refresh] = useQuery({ query: Tables });
  useRefreshOnRuns("TRANSFORM_TEST", refresh);
  const tables = result.data?.describeIntegrationTables;
  return (
    <Page
      title="Transforms"
      subtitle="Transform the records inserted into a table. Open one to try steps on real records."
    >
      <Card>
        <QueryStatus result={result} retry={refresh} />
        {tables?.length === 0 && <EmptyList noun="integration tables" mutation="createIntegrationTable" />}
        {!!tables?.length && (
          <Table headings={["Table", "#Records", "#Steps", "Last test"]}>
            {tables.map((table) => (
              <tr key={table.id}>
                <td>
                  <a href={buildHref("tables", table.name)}>{table.name}</a>
                  <small>{table.fields.map(({ name }) => name).join(", ")}</small>
                </td>
                <td className="number">{formatCount(table.recordCount)}</td>
                <td className="number">{table.transformSteps.length}</td>
                <td>
                  <LastRun run={table.latestTest} />
                </td>
              </tr>
            ))}
          </Table>
        )}
      </Card>
    </Page>
  );
}
