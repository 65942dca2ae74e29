import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatCount, formatDateTime, formatSchedule } from "../format.ts";
import { buildHref } from "../route.ts";
import { Files } from "../runs/Files.tsx";
import { RunHistory } from "../runs/RunList.tsx";
import { useRefreshOnRuns } from "../runs/run.ts";
import { StartButtons, useRunStarter } from "../runs/start.tsx";
import { ActionButton } from "../ui/ActionButton.tsx";
import { Badge, ErrorNotice, QueryStatus } from "../ui/feedback.tsx";
import { useSessionState } from "../ui/hooks.ts";
import { Card, PropertyList, Page } from "../ui/layout.tsx";
import { type Extract, ExtractSettings, formatDelivery, hasEnded, formatSource } from "./extract.ts";
import { type EditState, ExtractForm } from "./ExtractForm.tsx";

const ExtractById = graphql(`query ExtractById($id: ID!) { extractConfiguration(id: $id) { ...ExtractSettings } }`, [
  ExtractSettings,
]);

const LatestSuccess = graphql(`
  query LatestSuccess($name: String!) { runs(kind: EXTRACT, subject: $name, status: SUCCEEDED, first: 1) { nodes { id dryRun } } }
`);

function LatestFiles({ name }: { name: string }) {
  const [{ data }, refresh] = useQuery({ query: LatestSuccess, variables: { name } });
  useRefreshOnRuns("EXTRACT", refresh);
  const run = data?.runs.nodes[0];
  return run && <Files key={run.id} id={run.id} title={run.dryRun ? "Files of the latest dry run" : "Latest files"} />;
}

function Settings({ extract, isStale, onEdit }: { extract: Extract; isStale: boolean; onEdit: () => void }) {
  return (
    <Card
      title="Configuration"
      toolbar={
        <ActionButton scope="extracts_write" busy={isStale} onClick={onEdit}>
          Edit
        </ActionButton>
      }
    >
      <PropertyList
        properties={{
          Source: formatSource(extract),
          Fields: extract.query?.fields?.join(", "),
          Rows: extract.incremental && "Only new ones",
          "Sorted by": extract.query?.clustering?.join(", "),
          "Split by": extract.splitBy?.attribute,
          "Records per file": extract.chunkSize && formatCount(extract.chunkSize),
          Delivery: formatDelivery(extract),
          Schedule: formatSchedule(extract.scheduler),
          "Next run": extract.nextRuns[0] && formatDateTime(extract.nextRuns[0]),
          Starts: formatDateTime(extract.startDate),
          Ends: extract.endDate && formatDateTime(extract.endDate),
          Version: extract.version,
        }}
      />
    </Card>
  );
}

export function ExtractPage({ item: id }: { item: string }) {
  const [result, refresh] = useQuery({ query: ExtractById, variables: { id } });
  const [editState, setEditState] = useSessionState<EditState | null>(`extract.${id}`, null);
  const starter = useRunStarter("EXTRACT");
  const extract = result.data?.extractConfiguration;
  return (
    <Page
      title={extract?.name ?? "Extract"}
      back={{ href: buildHref("extracts"), label: "Extracts" }}
      badge={extract && <Badge value={extract.status} />}
      subtitle={extract?.description}
      actions={
        extract &&
        !editState &&
        !hasEnded(extract) && (
          <StartButtons starter={starter} subject={extract.name} dryRunOnly={extract.status === "DRAFT"} />
        )
      }
    >
      <QueryStatus result={result} retry={refresh} />
      <ErrorNotice error={starter.error} />
      {editState && (
        <ExtractForm
          editState={editState}
          latest={extract ?? editState.base}
          onChange={setEditState}
          refresh={refresh}
        />
      )}
      {extract && !editState && (
        <>
          <Settings
            extract={extract}
            isStale={result.fetching}
            onEdit={() => setEditState({ base: extract, edits: {} })}
          />
          <LatestFiles name={extract.name} />
          <RunHistory kind="EXTRACT" subject={extract.name} />
        </>
      )}
    </Page>
  );
}
