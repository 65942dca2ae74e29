// The tests that the programs for Relay and for Apollo must both pass. They export the same functions.

import assert from "node:assert/strict";
import { RECORD_COUNT, TREE_DEPTH, colleagueToken, execute, removeClientFields, waitUntil } from "./server.js";

const PAGE_SIZE = 8;
const ORDERS = [undefined, { field: "STATUS" }, { field: "LAST_RUN_AT", direction: "DESC" }];
const UPDATE_EXTRACT = `mutation($id: ID!, $description: String) {
  updateExtractConfiguration(id: $id, input: { description: $description }) { version } }`;

const readExtract = (id) =>
  execute("query($id: ID) { extractConfiguration(id: $id) { id extractConfigurationName version description } }", {
    id,
  });

async function checkTrees(program, client) {
  const selection = `${"code children { ".repeat(TREE_DEPTH - 1)} code ${"}".repeat(TREE_DEPTH - 1)}`;
  const { nodes } = await execute(`{ transfers { nodes { ${selection} } } }`);
  assert.match(JSON.stringify(nodes), new RegExp(`"level${TREE_DEPTH}"`));
  assert.deepEqual(removeClientFields(await program.loadTrees(client), ["__typename", "id"]), nodes);
}

async function checkPaging(program, client, { orderBy, isBackward, joinsPages }) {
  const query = `query($orderBy: TransferOrder) {
    flattenedTransfers(orderBy: $orderBy) { nodes { id code status lastRun { id status } } } }`;
  const expected = (await execute(query, { orderBy })).nodes;
  const [size, position, hasMore, cursor] = isBackward
    ? ["last", "before", "hasPreviousPage", "startCursor"]
    : ["first", "after", "hasNextPage", "endCursor"];
  let nodes = [];
  let list;
  let pageCount = 0;
  do {
    list = await program.loadPage(client, { orderBy, [size]: PAGE_SIZE, [position]: list?.pageInfo[cursor] });
    pageCount++;
    assert.equal(list.totalCount, expected.length);
    const listed = removeClientFields(list.edges.map(({ node }) => node));
    const earlier = joinsPages ? [] : nodes;
    nodes = isBackward ? [...listed, ...earlier] : [...earlier, ...listed];
  } while (list.pageInfo[hasMore] && pageCount < expected.length);
  assert.equal(pageCount, 3);
  assert.deepEqual(nodes, expected);
}

async function checkConflict(program, client, id) {
  const extract = await program.loadExtract(client, id);
  assert.deepEqual(removeClientFields(extract), await readExtract(id));
  await execute(UPDATE_EXTRACT, { id, description: "theirs" }, colleagueToken);
  const saved = await program.updateExtract(client, extract, ({ description }) => ({
    description: `${description} and mine`,
  }));
  assert.equal(saved.description, "theirs and mine");
  assert.equal(saved.version, extract.version + 2);
  assert.deepEqual(removeClientFields(saved), await readExtract(id));
  await assert.rejects(program.updateExtract(client, saved, () => ({ chunkSize: -1 })));
}

async function checkColleagueSave(program, client, id) {
  const saves = [];
  const errors = [];
  const onSave = (extract, author) => saves.push({ ...removeClientFields(extract), author });
  const unsubscribe = program.watchExtract(client, await readExtract(id), onSave, (error) => errors.push(error));
  try {
    // Nothing signals that the subscription has started, so the colleague saves until a save arrives.
    let saveCount = 0;
    await waitUntil("the first save", async () => {
      await execute(UPDATE_EXTRACT, { id, description: `save ${saveCount++}` }, colleagueToken);
      return saves.length + errors.length > 0;
    });
    await execute(UPDATE_EXTRACT, { id, description: "last" }, colleagueToken);
    const findLastSave = () => saves.find(({ description }) => description === "last");
    await waitUntil("the last save", () => errors.length > 0 || findLastSave());
    assert.deepEqual(errors, []);
    assert.deepEqual(findLastSave(), { ...(await readExtract(id)), author: "colleague" });
  } finally {
    unsubscribe();
  }
}

async function checkTransformTest(program, client) {
  const states = [];
  await program.testSteps(client, "events", (run) => states.push(removeClientFields(run)));
  const { id } = states[0];
  const finalState = { id, status: "SUCCEEDED", percentComplete: 100, counts: { read: RECORD_COUNT, rejected: 3 } };
  assert.deepEqual(states.at(-1), finalState);
  const query = "query($id: ID!) { run(id: $id) { id status percentComplete counts { read rejected } } }";
  assert.deepEqual(await execute(query, { id }), finalState);
}

/** `joinsPages` is whether `loadPage` returns all loaded pages. `extractName` must not be in use. */
export async function runScenario(t, program, client, { joinsPages, extractName }) {
  await t.test("lists the deepest tree", () => checkTrees(program, client));
  for (const orderBy of ORDERS) {
    for (const isBackward of [false, true]) {
      await t.test(
        `pages ${isBackward ? "backward" : "forward"} in the order ${orderBy?.field ?? "of the trees"}`,
        () => checkPaging(program, client, { orderBy, isBackward, joinsPages }),
      );
    }
  }
  const { id } = await execute(
    `mutation($extractName: String!) { createExtractConfiguration(input: {
      extractConfigurationName: $extractName, description: "first", startDate: "2026-01-01T00:00:00Z"
      extractType: CSV, uploadSpace: DOWNLOAD, query: { entity: "events", fields: ["id"] }
    }) { id } }`,
    { extractName },
  );
  await t.test("recovers from a version conflict", () => checkConflict(program, client, id));
  await t.test("receives a colleague's save", () => checkColleagueSave(program, client, id));
  await t.test("follows a transform test to 100%", () => checkTransformTest(program, client));
}
