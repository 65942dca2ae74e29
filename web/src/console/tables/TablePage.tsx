// The workbench: edit a table's steps, try them on one record or on all, then save them.

import { useState } from "react";
import { useMutation, useQuery } from "urql";
import { graphql, hasErrorCode } from "../api.ts";
import { formatQuantity } from "../format.ts";
import { navigateTo, buildHref } from "../route.ts";
import { useRefreshOnRuns } from "../runs/run.ts";
import { ActionButton } from "../ui/ActionButton.tsx";
import { Badge, ErrorNotice, Notice, QueryStatus } from "../ui/feedback.tsx";
import { useSessionState } from "../ui/hooks.ts";
import { Page } from "../ui/layout.tsx";
import { Preview } from "./Preview.tsx";
import { Steps } from "./Steps.tsx";
import { type IntegrationTable, type Sample, type Step, TableState } from "./table.ts";
import { AllRecordsTest } from "./AllRecordsTest.tsx";

const TableByName = graphql(
  `query TableByName($name: String!) { describeIntegrationTables(names: [$name]) { ...TableState } }`,
  [TableState],
);

const SaveSteps = graphql(
  `
  mutation SaveSteps($name: String!, $steps: [TransformStepInput!]!, $version: Long!) {
    alterIntegrationTable(name: $name, input: { transformSteps: $steps }, expectedVersion: $version) { ...TableState }
  }
`,
  [TableState],
);

const Rerun = graphql(
  `mutation Rerun($name: String!, $version: Long!) { rerunIntegrationTableTransformSteps(tableName: $name, expectedVersion: $version) { id } }`,
);

const BACK_LINK = { href: buildHref("tables"), label: "Transforms" };

function Workbench({ table: fetchedTable, refresh }: { table: IntegrationTable; refresh: () => void }) {
  const [saveResult, saveSteps] = useMutation(SaveSteps);
  const [rerunResult, startRerun] = useMutation(Rerun);
  const savedTable = saveResult.data?.alterIntegrationTable;
  const table = savedTable && savedTable.version > fetchedTable.version ? savedTable : fetchedTable;
  const [draft, setDraft] = useSessionState<{ version: number; steps: Step[] } | null>(`steps.${table.id}`, null);
  const [sample, setSample] = useState<Sample>("First");
  const steps = draft?.steps ?? table.transformSteps;
  const isOutdated = draft !== null && draft.version < table.version;

  async function saveDraft(version: number) {
    const { data } = await saveSteps({ name: table.name, steps, version });
    // Edits made during the request remain a draft, based on the new version.
    if (data)
      setDraft((current) =>
        current && current.steps !== steps ? { ...current, version: data.alterIntegrationTable.version } : null,
      );
    refresh();
  }

  async function confirmRerun() {
    const question = `Apply the saved steps to ${formatQuantity(table.recordCount, "record")} of ${table.name}?`;
    if (!confirm(`${question} This replaces all that earlier steps wrote to them.`)) return;
    const { data } = await startRerun({ name: table.name, version: table.version });
    if (data) navigateTo("runs", data.rerunIntegrationTableTransformSteps.id);
    else refresh();
  }

  const actions = draft ? (
    <>
      <button onClick={() => setDraft(null)}>Discard</button>
      <ActionButton
        scope="tables_write"
        className="primary"
        busy={saveResult.fetching}
        onClick={() => void saveDraft(isOutdated ? table.version : draft.version)}
      >
        {isOutdated ? "Replace their steps" : "Save steps"}
      </ActionButton>
    </>
  ) : (
    <ActionButton scope="tables_write" busy={rerunResult.fetching} onClick={() => void confirmRerun()}>
      Rerun on stored records
    </ActionButton>
  );
  return (
    <Page
      title={table.name}
      back={BACK_LINK}
      badge={draft && <Badge value="UNSAVED" />}
      subtitle={`${formatQuantity(table.recordCount, "record")}. Trying and testing change none of them.`}
      actions={actions}
    >
      {draft && !hasErrorCode(saveResult.error, "VERSION_CONFLICT") && <ErrorNotice error={saveResult.error} />}
      <ErrorNotice error={rerunResult.error} />
      {savedTable && !draft && (
        <Notice severity="success">Saved. New records get these steps; a rerun applies them to the stored ones.</Notice>
      )}
      {table.disableTransformSteps && (
        <Notice severity="warning">This table stores new records without running its steps.</Notice>
      )}
      {isOutdated && (
        <Notice severity="warning">
          <strong>Someone else has changed this table. Your steps are kept here, unsaved.</strong>
          <details>
            <summary>Their steps</summary>
            <pre>{JSON.stringify(table.transformSteps, (_, value: unknown) => value ?? undefined, 2)}</pre>
          </details>
        </Notice>
      )}
      <div className="workbench">
        <Steps
          fields={table.fields}
          steps={steps}
          onChange={(nextSteps) => setDraft({ version: draft?.version ?? table.version, steps: nextSteps })}
        />
        <div className="column">
          <Preview table={table} steps={steps} sample={sample} onSample={setSample} />
          <AllRecordsTest table={table} steps={steps} onSample={setSample} />
        </div>
      </div>
    </Page>
  );
}

export function TablePage({ item: name }: { item: string }) {
  const [result, refresh] = useQuery({ query: TableByName, variables: { name } });
  useRefreshOnRuns("TRANSFORM_TEST", refresh);
  const table = result.data?.describeIntegrationTables[0];
  if (table) return <Workbench table={table} refresh={refresh} />;
  return (
    <Page title={name} back={BACK_LINK}>
      <QueryStatus result={result} retry={refresh} />
    </Page>
  );
}
