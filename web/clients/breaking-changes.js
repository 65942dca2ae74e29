// Fails if schema.graphql would break a client of a released version, by graphql-js's own check.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { buildSchema, findBreakingChanges } from "graphql";

/** By released version, each accepted change, and text of CHANGELOG.md that gives its upgrade step. */
const ACCEPTED_CHANGES = {
  "0.1.0": {
    "Field DataStore.tables changed type from [TableLayout!]! to [TableLayout!].": "`DataStore.tables`",
    "Field Transfer.problems changed type from [Problem!]! to [Problem!].": "`Transfer.problems`",
  },
};

const root = path.join(import.meta.dirname, "../..");
const readFile = (...parts) => fs.readFileSync(path.join(root, ...parts), "utf8");

const schema = buildSchema(readFile("schema.graphql"));
const changelog = readFile("CHANGELOG.md");
for (const version of fs.readdirSync(path.join(root, "tests/fixtures")).filter((name) => /^\d/.test(name))) {
  const releasedSchema = buildSchema(readFile("tests/fixtures", version, "schema.graphql"));
  const changes = findBreakingChanges(releasedSchema, schema).map(({ description }) => description);
  const accepted = ACCEPTED_CHANGES[version] ?? {};
  assert.deepEqual(changes.toSorted(), Object.keys(accepted).toSorted());
  for (const text of Object.values(accepted)) assert.ok(changelog.includes(text), `CHANGELOG.md lacks ${text}`);
}
