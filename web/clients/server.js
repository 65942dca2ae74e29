// Calls the server without a client library. tests/it/web runs each test file against its own empty server.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

export const url = `${process.env.FERRYLINE_URL}/graphql`;
export const token = process.env.FERRYLINE_TOKEN;
/** The token of the subject `colleague`. */
export const colleagueToken = process.env.FERRYLINE_COLLEAGUE_TOKEN;
export const TREE_DEPTH = 16;
export const RECORD_COUNT = 300;

/** Long, because tests run in parallel on a loaded machine. */
const TIMEOUT_MS = 90_000;

/** Returns the value of the operation's first field, as it is on the wire. */
export async function execute(query, variables, bearer = token) {
  const headers = { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify({ query, variables }) });
  const { data, errors } = await response.json();
  assert.equal(errors, undefined);
  return Object.values(data)[0];
}

export async function waitUntil(description, probe) {
  const deadline = Date.now() + TIMEOUT_MS;
  while (!(await probe())) {
    assert.ok(Date.now() < deadline, `timed out waiting for ${description}`);
    await setTimeout(50);
  }
}

/** Returns `value` without the fields that a client library adds. */
export const removeClientFields = (value, names = ["__typename"]) =>
  JSON.parse(JSON.stringify(value, (name, field) => (names.includes(name) ? undefined : field)));

/** Creates the table `events`, one tree of the greatest depth, and five transfers, of which the first three have run. */
export async function fillServer() {
  const step = { transformStepMethod: "JAVASCRIPT", code: "if (record.id % 100 === 0) throw new Error('bad')" };
  const createTable = "mutation($input: IntegrationTableInput!) { createIntegrationTable(input: $input) { id } }";
  await execute(createTable, { input: { name: "events", transformSteps: [step] } });
  const records = Array.from({ length: RECORD_COUNT }, (_, n) => ({ sourcePayload: { n } }));
  await execute(
    'mutation($records: [RecordInput!]!) { insertRecords(tableName: "events", records: $records) { ids } }',
    {
      records,
    },
  );

  const createTransfer = (input) =>
    execute("mutation($input: TransferInput!) { createTransfer(input: $input) { id } }", { input });
  // Created first, so that a transfer and its run have the same number, and differ in `status`.
  for (const [index, status] of ["LIVE", "READY", "TESTING", "LIVE", "IMPLEMENTING"].entries()) {
    const code = `copy${(index * 2) % 5}`;
    const source = { source: "tables", sourceTable: "events", fieldMappings: [{ destination: "id", source: "id" }] };
    const destination = { destination: "files", destinationTable: `${code}.csv`, deleteAll: true, update: false };
    await createTransfer({ code, description: "d", status, ...source, ...destination });
    if (index >= 3) continue;
    const run = await execute("mutation($code: String!) { runTransfer(code: $code) { id } }", { code });
    const hasEnded = async () => (await execute("query($id: ID!) { run(id: $id) { finishedAt } }", run)).finishedAt;
    await waitUntil("the run to end", hasEnded);
  }
  let tree = { code: `level${TREE_DEPTH}`, description: "d" };
  for (let level = TREE_DEPTH - 1; level > 0; level--) {
    tree = { code: `level${level}`, description: "d", subTransfers: [tree] };
  }
  await createTransfer({ ...tree, scatters: [{ code: "scatter", description: "d" }] });
}
