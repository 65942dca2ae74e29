// Tests the API with the reference client libraries.

import assert from "node:assert/strict";
import { test } from "node:test";
import { auditServer } from "graphql-http";
import { createClient as sseClient } from "graphql-sse";
import { createClient as socketClient } from "graphql-ws";
import WebSocket from "ws";
import { headers, url } from "./support.js";

test("every audit of GraphQL over HTTP that says MUST or SHOULD passes", async (t) => {
  const fetchFn = (input, init) => fetch(input, { ...init, headers: { ...init?.headers, ...headers } });
  const results = await auditServer({ url: `${url}/graphql`, fetchFn });
  const requiredResults = results.filter(({ name }) => /^(MUST|SHOULD)/.test(name));
  const listFailures = (audits) =>
    audits.filter(({ status }) => status !== "ok").map(({ name, reason }) => `${name}: ${reason}`);
  assert.ok(requiredResults.length > 20);
  assert.deepEqual(listFailures(requiredResults), []);
  t.diagnostic(
    `${requiredResults.length} required audits; of all ${results.length}, ${listFailures(results).length} failed`,
  );
});

const clientFactories = {
  "graphql-ws": (authorization) =>
    socketClient({
      url: `${url.replace("http", "ws")}/graphql`,
      webSocketImpl: WebSocket,
      connectionParams: authorization,
      retryAttempts: 0,
    }),
  "graphql-sse": (authorization) => sseClient({ url: `${url}/graphql`, headers: authorization, retryAttempts: 0 }),
};

async function collectResults(client, query, variables) {
  const collected = [];
  for await (const result of client.iterate({ query, variables })) collected.push(result);
  return collected;
}

for (const [name, connect] of Object.entries(clientFactories)) {
  test(`${name} starts a run and subscribes to it until it finishes`, async (t) => {
    const client = connect(headers);
    t.after(() => client.dispose());
    const [started] = await collectResults(client, `mutation { runTransfer(code: "CUSTOMERS", dryRun: true) { id } }`);
    const progress = "subscription ($id: ID!) { runProgress(id: $id) { status percentComplete counts { read } } }";
    const states = (await collectResults(client, progress, started.data.runTransfer)).map(
      ({ data }) => data.runProgress,
    );
    assert.deepEqual(states.at(-1), { status: "SUCCEEDED", percentComplete: 100, counts: { read: 8200 } });
    const percents = states.map((state) => state.percentComplete ?? 0);
    assert.deepEqual(
      percents,
      percents.toSorted((a, b) => a - b),
    );
  });

  test(`${name} receives the error code`, async (t) => {
    const client = connect(headers);
    t.after(() => client.dispose());
    const [result] = await collectResults(client, `subscription { runProgress(id: "999999") { status } }`);
    assert.equal(result.errors[0].extensions.code, "NOT_FOUND");
  });

  test(`${name} is rejected with an invalid token`, async () => {
    const subscription = collectResults(
      connect({ Authorization: "Bearer wrong" }),
      "subscription { runUpdates { id } }",
    );
    await assert.rejects(subscription, (error) => error.code === 4403 || error.response?.status === 401);
  });
}
