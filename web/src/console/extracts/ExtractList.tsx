import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatSchedule } from "../format.ts";
import { buildHref } from "../route.ts";
import { StartButtons, useRunStarter } from "../runs/start.tsx";
import { EnumFilter, SearchInput } from "../ui/controls.tsx";
import { Badge, ErrorNotice, EmptyList, QueryStatus } from "../ui/feedback.tsx";
import { useSessionState, useDebounced } from "../ui/hooks.ts";
import { Card, Page, Table } from "../ui/layout.tsx";
import { Pager, usePaging } from "../ui/paging.tsx";
import { type Extract, ExtractSettings, formatDelivery, hasEnded, formatSource } from "./extract.ts";

const Extracts = graphql(
  `query Extracts($search: String, $status: ExtractStatus, $first: Int, $after: String) {
    extractConfigurations(search: $search, status: $status, first: $first, after: $after) {
      nodes { ...ExtractSettings } totalCount pageInfo { hasNextPage endCursor }
    }
  }`,
  [ExtractSettings],
);

export function ExtractList() {
  const [searchText, setSearchText] = useSessionState("extracts.search", "");
  const [status, setStatus] = useSessionState<Extract["status"] | null>("extracts.status", null);
  const filter = { search: useDebounced(searchText.trim()) || null, status };
  const paging = usePaging(50, filter);
  const [result, refresh] = useQuery({ query: Extracts, variables: { ...filter, ...paging.variables } });
  const starter = useRunStarter("EXTRACT");
  const page = result.data?.extractConfigurations;
  const toolbar = (
    <>
      <SearchInput label="Search extracts" value={searchText} onChange={setSearchText} />
      <EnumFilter label="Status" value={status} onChange={setStatus} options={["ACTIVE", "INACTIVE", "DRAFT"]} />
    </>
  );
  return (
    <Page title="Extracts" subtitle="Deliver data as files or messages, on demand or on a schedule.">
      <ErrorNotice error={starter.error} />
      <Card toolbar={toolbar}>
        <QueryStatus result={result} retry={refresh} />
        {page?.nodes.length === 0 && (
          <EmptyList noun="extracts" mutation="createExtractConfiguration" isFiltered={!!(filter.search ?? status)} />
        )}
        {!!page?.nodes.length && (
          <Table headings={["Extract", "Delivers", "Status", "Schedule", ""]}>
            {page.nodes.map((extract) => (
              <tr key={extract.id}>
                <td>
                  <a href={buildHref("extracts", extract.id)}>{extract.name}</a>
                  <small>{extract.description}</small>
                </td>
                <td>
                  {formatSource(extract)}
                  <small>{formatDelivery(extract)}</small>
                </td>
                <td>
                  <Badge value={extract.status} />
                </td>
                <td>{formatSchedule(extract.scheduler)}</td>
                <td>
                  {!hasEnded(extract) && (
                    <StartButtons
                      starter={starter}
                      subject={extract.name}
                      dryRunOnly={extract.status === "DRAFT"}
                      compact
                    />
                  )}
                </td>
              </tr>
            ))}
          </Table>
        )}
        {page && <Pager paging={paging} page={page} />}
      </Card>
    </Page>
  );
}
