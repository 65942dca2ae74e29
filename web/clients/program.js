// Builds the program on a page of the manual, as a reader of that page would.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { afterEach, mock } from "node:test";
import { build } from "esbuild";

const ROOT = path.join(import.meta.dirname, "../..");
/** A line such as "`src/client.js`:", and the code block that follows it. */
const FILE_PATTERN = /^`(?<name>[\w./]+)`:\n\n```\w+\n(?<text>.*?)^```$/gms;

/** Writes the schema and the files of `docs/{page}.md` to a new directory, and returns its path. */
export function writeProgram(page) {
  // Below this directory, so that imports find its node_modules.
  const directory = path.join(import.meta.dirname, "dist", page);
  fs.rmSync(directory, { recursive: true, force: true });
  fs.mkdirSync(path.join(directory, "src"), { recursive: true });
  fs.copyFileSync(path.join(ROOT, "schema.graphql"), path.join(directory, "schema.graphql"));
  for (const { groups } of fs.readFileSync(path.join(ROOT, "docs", `${page}.md`), "utf8").matchAll(FILE_PATTERN)) {
    fs.writeFileSync(path.join(directory, groups.name), groups.text);
  }
  return directory;
}

/** Runs the executable `name` of an npm package, which must succeed without a warning. */
export function runTool(directory, name, ...args) {
  const executable = path.join(import.meta.dirname, "node_modules/.bin", name);
  const { status, stdout, stderr, error } = spawnSync(executable, args, { cwd: directory, encoding: "utf8" });
  assert.ifError(error);
  assert.equal(status, 0, stdout + stderr);
  assert.doesNotMatch(stdout + stderr, /\bwarn/i);
}

/** Bundles the program with the development builds of its libraries, which alone warn, and returns all its exports. */
export async function importProgram(directory, plugins = []) {
  const modules = fs.globSync("src/*.{js,ts}", { cwd: directory });
  const outfile = path.join(directory, "bundle.js");
  await build({
    stdin: { contents: modules.map((name) => `export * from "./${name}";`).join("\n"), resolveDir: directory },
    bundle: true,
    format: "esm",
    conditions: ["development"],
    define: { "process.env.NODE_ENV": '"development"' },
    outfile,
    plugins,
  });
  return import(outfile);
}

/** Fails each test during which a library has written to the console. Returns a function that takes those messages. */
export function forbidWarnings() {
  const messages = [];
  for (const method of ["warn", "error"]) mock.method(console, method, (...args) => messages.push(args.join(" ")));
  const takeWarnings = () => messages.splice(0);
  afterEach(() => assert.deepEqual(takeWarnings(), []));
  return takeWarnings;
}
