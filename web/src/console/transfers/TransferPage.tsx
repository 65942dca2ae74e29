import { useQuery } from "urql";
import { type ResultOf, graphql } from "../api.ts";
import { moment, schedule } from "../format.ts";
import { href } from "../route.ts";
import { History } from "../runs/RunList.tsx";
import { StartButtons, useStarter } from "../runs/start.tsx";
import { Badge, Failure, Notice, Status } from "../ui/feedback.tsx";
import { Card, Facts, Page, Table, Value } from "../ui/layout.tsx";
import { ROLES, TransferSummary, childrenOf, place } from "./rows.tsx";

const OneTransfer = graphql(
  `query OneTransfer($code: String!) {
    transfer(code: $code) {
      ...TransferSummary
      group cursorField cursor nextRuns(count: 1)
      add update delete deleteAll allFields move actions autogenerateKey disableDestLookup continueOnError
      scheduler { cron frequency { count unit } timeZone disabled }
      tableLinks { destination source expression }
      fieldMappings { destination source expression }
    }
  }`,
  [TransferSummary],
);
type Transfer = NonNullable<ResultOf<typeof OneTransfer>["transfer"]>;

// Asked for apart, since it waits for the data stores.
const Problems = graphql(`query Problems($code: String!) { transfer(code: $code) { problems { field message } } }`);

const FLAGS = {
  add: "Adds new rows",
  update: "Updates changed rows",
  delete: "Deletes rows that the source has lost",
  deleteAll: "Empties the destination first",
  move: "Deletes written rows from the source",
  allFields: "Maps fields of the same name",
  actions: "Reads a change log",
  autogenerateKey: "Lets the destination make keys",
  disableDestLookup: "Inserts without looking",
  continueOnError: "Sets bad rows aside",
} as const;

const link = ({ code }: { code: string }) => (
  <a key={code} href={href("transfers", code)}>
    {code}
  </a>
);

function Definition({ transfer }: { transfer: Transfer }) {
  const children = childrenOf(transfer);
  const flags = (Object.keys(FLAGS) as (keyof typeof FLAGS)[]).filter((flag) => transfer[flag]);
  const mappings = [...transfer.tableLinks, ...transfer.fieldMappings];
  return (
    <Card title="Definition">
      <Facts
        of={{
          From: place(transfer.source, transfer.sourceTable),
          To: place(transfer.destination, transfer.destinationTable),
          [`${ROLES[transfer.transferType]} of`]: transfer.parent && link(transfer.parent),
          Children: children.length > 0 && <span className="row">{children.map(link)}</span>,
          Group: transfer.group,
          Schedule: !transfer.parent && schedule(transfer.scheduler),
          "Next run": transfer.nextRuns[0] && moment(transfer.nextRuns[0]),
          Cursor: transfer.cursorField && (
            <>
              {transfer.cursorField} at <Value of={transfer.cursor} />
            </>
          ),
        }}
      />
      <ul className="chips">
        {flags.map((flag) => (
          <li key={flag} className="badge">
            {FLAGS[flag]}
          </li>
        ))}
      </ul>
      {mappings.length > 0 && (
        <Table head={["Destination field", "Filled from"]}>
          {mappings.map(({ destination, source, expression }, index) => (
            <tr key={index}>
              <td>
                {destination} {index < transfer.tableLinks.length && <Badge of="KEY" />}
              </td>
              <td>{expression?.trim() ? <code>{expression}</code> : source?.trim() || destination}</td>
            </tr>
          ))}
        </Table>
      )}
    </Card>
  );
}

export function TransferPage({ item: code }: { item: string }) {
  const [result, refresh] = useQuery({ query: OneTransfer, variables: { code } });
  const transfer = result.data?.transfer;
  const [checked] = useQuery({ query: Problems, variables: { code }, pause: !transfer });
  const problems = checked.data?.transfer?.problems ?? [];
  const starter = useStarter("TRANSFER");
  return (
    <Page
      title={code}
      back={{ href: href("transfers"), label: "Transfers" }}
      badge={transfer && <Badge of={transfer.enabled ? transfer.status : "DISABLED"} />}
      lead={transfer?.description}
      actions={transfer && !transfer.parent && <StartButtons starter={starter} subject={transfer.code} />}
    >
      <Status of={result} retry={refresh} />
      <Failure error={starter.error ?? checked.error} />
      {problems.length > 0 && (
        <Notice tone="warn">
          <strong>It cannot run as it stands</strong>
          <ul>
            {problems.map(({ field, message }, index) => (
              <li key={index}>
                {field && <code>{field}: </code>}
                {message}
              </li>
            ))}
          </ul>
        </Notice>
      )}
      {transfer && <Definition transfer={transfer} />}
      {transfer && <History kind="TRANSFER" subject={transfer.mainTransferCode ?? transfer.code} />}
    </Page>
  );
}
