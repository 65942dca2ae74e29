import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { useRefreshOnRuns } from "../runs/run.ts";
import { useRunStarter } from "../runs/start.tsx";
import { EnumFilter, SearchInput, ToggleGroup } from "../ui/controls.tsx";
import { ErrorNotice, EmptyList, QueryStatus } from "../ui/feedback.tsx";
import { useSessionState, useDebounced } from "../ui/hooks.ts";
import { Card, Page, Table } from "../ui/layout.tsx";
import { Pager, usePaging } from "../ui/paging.tsx";
import { HEADINGS, type Transfer, TransferRow, TransferSummary, TreeRows } from "./rows.tsx";

const Transfers = graphql(
  `query Transfers($flat: Boolean!, $search: String, $status: TransferStatus, $first: Int, $after: String) {
    trees: transfers(search: $search, status: $status, first: $first, after: $after) @skip(if: $flat) {
      nodes { ...TransferSummary } totalCount pageInfo { hasNextPage endCursor }
    }
    rows: flattenedTransfers(search: $search, status: $status, first: $first, after: $after) @include(if: $flat) {
      nodes { ...TransferSummary } totalCount pageInfo { hasNextPage endCursor }
    }
  }`,
  [TransferSummary],
);

const STATUSES = ["IMPLEMENTING", "TESTING", "READY", "LIVE", "ARCHIVED"] as const;
/** With more trees than this on a page, they start collapsed. */
const MAX_EXPANDED_TREES = 10;

export function TransferList() {
  const [view, setView] = useSessionState<"Tree" | "Table">("transfers.view", "Tree");
  const [searchText, setSearchText] = useSessionState("transfers.search", "");
  const [status, setStatus] = useSessionState<Transfer["status"] | null>("transfers.status", null);
  const filter = { flat: view === "Table", search: useDebounced(searchText.trim()) || null, status };
  const paging = usePaging(50, filter);
  const [result, refresh] = useQuery({ query: Transfers, variables: { ...filter, ...paging.variables } });
  useRefreshOnRuns("TRANSFER", refresh);
  const starter = useRunStarter("TRANSFER");
  const { trees, rows } = result.data ?? {};
  const page = trees ?? rows;
  const toolbar = (
    <>
      <SearchInput label="Search transfers" value={searchText} onChange={setSearchText} />
      <EnumFilter label="Status" value={status} onChange={setStatus} options={STATUSES} />
      <ToggleGroup label="View" value={view} onChange={setView} options={["Tree", "Table"]} />
    </>
  );
  return (
    <Page title="Transfers" subtitle="Synchronize tables between systems.">
      <ErrorNotice error={starter.error} />
      <Card toolbar={toolbar}>
        <QueryStatus result={result} retry={refresh} />
        {page?.nodes.length === 0 && (
          <EmptyList noun="transfers" mutation="createTransfer" isFiltered={!!(filter.search ?? status)} />
        )}
        {!!page?.nodes.length && (
          <Table headings={HEADINGS}>
            {trees?.nodes.map((transfer) => (
              <TreeRows
                key={transfer.id}
                transfer={transfer}
                starter={starter}
                defaultExpanded={trees.nodes.length <= MAX_EXPANDED_TREES}
              />
            ))}
            {rows?.nodes.map((transfer) => (
              <TransferRow key={transfer.id} transfer={transfer} starter={starter} />
            ))}
          </Table>
        )}
        {page && <Pager paging={paging} page={page} />}
      </Card>
    </Page>
  );
}
