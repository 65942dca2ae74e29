import { type ReactNode, useState } from "react";
import { useQuery } from "urql";
import { type ResultOf, graphql } from "../api.ts";
import { buildHref } from "../route.ts";
import { LastRun } from "../runs/Progress.tsx";
import { RunState } from "../runs/run.ts";
import { StartButtons, type RunStarter } from "../runs/start.tsx";
import { Badge, ErrorNotice } from "../ui/feedback.tsx";

export const TransferSummary = graphql(
  `fragment TransferSummary on Transfer {
    id code description status enabled transferType mainTransferCode source sourceTable destination destinationTable
    parent { code } subTransfers { code } scatters { code } gathers { code }
    lastRun { ...RunState }
  }`,
  [RunState],
);
export type Transfer = ResultOf<typeof TransferSummary>;

const Tree = graphql(
  `query Tree($id: ID!) { flattenedTransfers(id: $id, first: 1000) { nodes { ...TransferSummary } } }`,
  [TransferSummary],
);

export const HEADINGS = ["Transfer", "From → to", "Status", "Last run", ""];

export const TRANSFER_TYPE_LABELS: Record<Transfer["transferType"], string> = {
  TRANSFER: "Transfer",
  SUB_TRANSFER: "Sub-transfer",
  SCATTER_TRANSFER: "Scatter",
  GATHER_TRANSFER: "Gather",
};

export const listChildren = (transfer: Transfer) => [
  ...transfer.subTransfers,
  ...transfer.scatters,
  ...transfer.gathers,
];

export const formatTableName = (store: string | null, table: string | null) =>
  [store, table].filter(Boolean).join(" / ");

interface RowProps {
  transfer: Transfer;
  starter: RunStarter;
  /** The toggle or connector line before the code in the tree view. */
  treePrefix?: ReactNode;
}

export function TransferRow({ transfer, starter, treePrefix }: RowProps) {
  const { code, parent } = transfer;
  const sourceName = formatTableName(transfer.source, transfer.sourceTable);
  const destinationName = formatTableName(transfer.destination, transfer.destinationTable);
  return (
    <tr>
      <td>
        <div className="tree-node">
          {treePrefix}
          <div>
            <a href={buildHref("transfers", code)}>{code}</a>
            <small>{transfer.description}</small>
          </div>
        </div>
      </td>
      <td className="endpoints">
        {sourceName}
        {destinationName && <small>→ {destinationName}</small>}
        {!sourceName && !destinationName && <span className="muted">Not set</span>}
      </td>
      <td>
        <Badge value={transfer.enabled ? transfer.status : "DISABLED"} />
      </td>
      {parent ? (
        <td colSpan={2}>
          <small>
            {TRANSFER_TYPE_LABELS[transfer.transferType]} of {parent.code}
          </small>
        </td>
      ) : (
        <>
          <td>
            <LastRun run={transfer.lastRun} />
          </td>
          <td>
            <StartButtons starter={starter} subject={code} compact />
          </td>
        </>
      )}
    </tr>
  );
}

/** Renders a root transfer and, when it is expanded, its descendants. */
export function TreeRows({ transfer, starter, defaultExpanded }: RowProps & { defaultExpanded: boolean }) {
  const [expandedOverride, setExpandedOverride] = useState<boolean>();
  const hasChildren = listChildren(transfer).length > 0;
  const isExpanded = hasChildren && (expandedOverride ?? defaultExpanded);
  const [{ data, error }] = useQuery({ query: Tree, variables: { id: transfer.id }, pause: !isExpanded });
  const descendants = (isExpanded && data?.flattenedTransfers.nodes.slice(1)) || [];
  const depths = new Map([[transfer.code, 0]]);
  for (const { code, parent } of descendants) depths.set(code, (depths.get(parent?.code ?? "") ?? 0) + 1);
  const toggle = hasChildren ? (
    <button
      className="toggle"
      aria-expanded={isExpanded}
      aria-label={`Children of ${transfer.code}`}
      onClick={() => setExpandedOverride(!isExpanded)}
    />
  ) : (
    <span className="toggle" />
  );
  return (
    <>
      <TransferRow transfer={transfer} starter={starter} treePrefix={toggle} />
      {descendants.map((child) => {
        const connector = (
          <span className="tree-connector" style={{ marginLeft: 8 + 22 * (depths.get(child.code) ?? 1) }} />
        );
        return <TransferRow key={child.id} transfer={child} starter={starter} treePrefix={connector} />;
      })}
      {error && (
        <tr>
          <td colSpan={HEADINGS.length}>
            <ErrorNotice error={error} />
          </td>
        </tr>
      )}
    </>
  );
}
