import { test } from "node:test";
import { transformFileAsync } from "@babel/core";
import relayPlugin from "babel-plugin-relay";
import { forbidWarnings, importProgram, runTool, writeProgram } from "./program.js";
import { runScenario } from "./scenario.js";
import { fillServer, token, url } from "./server.js";

const babelPlugin = {
  name: "babel",
  setup: (build) =>
    build.onLoad({ filter: /dist\/relay\/src\/\w+\.js$/ }, async ({ path }) => ({
      contents: (await transformFileAsync(path, { plugins: [relayPlugin] })).code,
    })),
};

const directory = writeProgram("relay");
runTool(directory, "relay-compiler");
// Built first, since Babel 8 reports deprecated calls in babel-plugin-relay on the console.
const program = await importProgram(directory, [babelPlugin]);
forbidWarnings();

test("the Relay program of the manual", async (t) => {
  await fillServer();
  await runScenario(t, program, program.connect(url, token), { joinsPages: true, extractName: "relay" });
});
