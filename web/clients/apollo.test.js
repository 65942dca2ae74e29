import assert from "node:assert/strict";
import { before, test } from "node:test";
import { parse } from "graphql";
import { forbidWarnings, importProgram, runTool, writeProgram } from "./program.js";
import { runScenario } from "./scenario.js";
import { execute, fillServer, removeClientFields, token, url } from "./server.js";

const takeWarnings = forbidWarnings();
let program;

before(async () => {
  const directory = writeProgram("apollo");
  runTool(directory, "graphql-codegen");
  const strictOptions = ["--strict", "--noUncheckedIndexedAccess", "--verbatimModuleSyntax"];
  const modules = ["cache", "client", "extracts", "tests", "transfers"].map((name) => `src/${name}.ts`);
  runTool(directory, "tsc", "--ignoreConfig", "--noEmit", "--skipLibCheck", ...strictOptions, ...modules);
  program = await importProgram(directory);
  await fillServer();
});

test("the Apollo program of the manual, with the default cache", (t) =>
  runScenario(t, program, program.connect(url, token), { joinsPages: false, extractName: "default" }));

test("the same program with the manual's cache settings", (t) =>
  runScenario(t, program, program.connect(url, token, program.cache), { joinsPages: true, extractName: "settings" }));

test("operations are batched, and a query's text is sent only once", async (t) => {
  const fetchSpy = t.mock.method(globalThis, "fetch");
  const client = program.connect(url, token);
  const fields = ["transfers", "runs"];
  const loadCount = async (field) => {
    const query = parse(`query { ${field} { totalCount } }`);
    return (await client.query({ query, fetchPolicy: "no-cache" })).data[field].totalCount;
  };
  const counts = await Promise.all(fields.map(loadCount));
  assert.deepEqual(await Promise.all(fields.map(loadCount)), counts);

  const batches = fetchSpy.mock.calls.map(({ arguments: [, { body }] }) => JSON.parse(body));
  assert.deepEqual(
    batches
      .flat()
      .map((operation) => "query" in operation)
      .toSorted(),
    [false, false, false, false, true, true],
  );
  assert.equal(batches.at(-1).length, 2);
  assert.deepEqual(counts, [6, (await execute("{ runs { totalCount } }")).totalCount]);
});

test("the cache settings keep all fields of an object without an id", async () => {
  async function readAfterTwoSelections(client) {
    const select = (fields) => parse(`{ run(id: "run_1") { id counts { ${fields} } } }`);
    await client.query({ query: select("read") });
    await client.query({ query: select("inserted") });
    return client.readQuery({ query: select("read inserted") });
  }
  const expected = { run: await execute('{ run(id: "run_1") { id counts { read inserted } } }') };
  assert.deepEqual(
    removeClientFields(await readAfterTwoSelections(program.connect(url, token, program.cache))),
    expected,
  );
  assert.deepEqual(takeWarnings(), []);

  // This also shows that the other tests would see a warning.
  assert.equal(await readAfterTwoSelections(program.connect(url, token)), null);
  assert.equal(takeWarnings().length, 1);
});

test("the cache settings name every type that is a Node", async () => {
  const { possibleTypes } = await execute('{ __type(name: "Node") { possibleTypes { name } } }');
  assert.deepEqual(program.cache.config.possibleTypes.Node, possibleTypes.map(({ name }) => name).toSorted());
  const query = parse('{ node(id: "transfer_1") { ... on Node { id } ... on Transfer { code } } }');
  const { data } = await program.connect(url, token, program.cache).query({ query });
  assert.deepEqual(removeClientFields(data.node), { id: "transfer_1", code: "copy0" });
});
