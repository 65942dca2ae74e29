import assert from "node:assert/strict";
import { before, test } from "node:test";
import { forbidWarnings, importProgram, writeProgram } from "./program.js";
import { execute, fillServer, removeClientFields, token, url, waitUntil } from "./server.js";

const NODES = "edges { node { id code status lastRun { id status counts { read } } } }";

forbidWarnings();
let client;

before(async () => {
  client = (await importProgram(writeProgram("urql"))).connect(url, token);
  await fillServer();
});

async function query(text, variables, requestPolicy) {
  const { data, error } = await client.query(text, variables, { requestPolicy });
  assert.ifError(error);
  return removeClientFields(Object.values(data)[0]);
}

test("the pages of one order are joined, and equal the wire", async () => {
  const pageQuery = `query($first: Int, $after: String) {
    flattenedTransfers(orderBy: { field: STATUS, direction: DESC }, first: $first, after: $after) {
      ${NODES} pageInfo { hasNextPage endCursor } } }`;
  const firstPage = await query(pageQuery, { first: 4 });
  const bothPages = await query(pageQuery, { first: 4, after: firstPage.pageInfo.endCursor });
  assert.deepEqual(bothPages, await execute(pageQuery, { first: 8 }));
});

test("a mutation and a subscription update the cached objects", async () => {
  const transferQuery = '{ transfer(code: "copy0") { id description } }';
  const { id } = await query(transferQuery);
  await client.mutation('mutation { updateTransfer(code: "copy0", input: { description: "new" }) { id description } }');
  assert.deepEqual(await query(transferQuery, {}, "cache-only"), { id, description: "new" });

  const run = await execute('mutation { runTransfer(code: "copy0") { id } }');
  const runQuery = "query($id: ID!) { run(id: $id) { id status counts { read } } }";
  await query("query($id: ID!) { run(id: $id) { id counts { read } } }", run);
  let isFinished = false;
  const { unsubscribe } = client
    .subscription(
      "subscription($id: ID!) { runProgress(id: $id) { id status finishedAt counts { read inserted } } }",
      run,
    )
    .subscribe(({ data }) => (isFinished ||= Boolean(data?.runProgress.finishedAt)));
  await waitUntil("the run to end", () => isFinished);
  unsubscribe();
  assert.deepEqual(await query(runQuery, run, "cache-only"), await execute(runQuery, run));
});
