// Bundles the console and the explorer into the directory given as the first argument.

import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const outputDirectory = process.argv[2] ?? "dist";
mkdirSync(join(outputDirectory, "assets"), { recursive: true });

/**
 * Writes gzipped assets. Returns the URL of each output file, keyed by its name without the content hash.
 * @param {import("esbuild").BuildOptions} options
 */
async function writeBundle(options) {
  const { outputFiles } = await build({
    bundle: true,
    minify: true,
    target: "es2022",
    jsx: "automatic",
    outdir: "assets",
    publicPath: "/assets",
    entryNames: "[name]-[hash]",
    loader: { ".svg": "copy", ".ttf": "file", ".woff2": "file" },
    ...options,
    write: false,
  });
  /** @type {Record<string, string>} */
  const urls = {};
  for (const { path, contents } of outputFiles) {
    const name = basename(path);
    writeFileSync(join(outputDirectory, "assets", `${name}.gz`), gzipSync(contents));
    urls[name.replace(/-\w{8}\./, ".")] = `/assets/${name}`;
  }
  return urls;
}

const workers = await writeBundle({
  entryPoints: {
    "editor.worker": "monaco-editor/editor/editor.worker.js",
    "json.worker": "monaco-editor/languages/features/json/json.worker.js",
    "graphql.worker": "monaco-graphql/esm/graphql.worker.js",
  },
});

const examples = readdirSync("examples")
  .sort()
  .map((name) => readFileSync(join("examples", name), "utf8"));

const assets = await writeBundle({
  entryPoints: { console: "src/console/main.tsx", explorer: "src/explorer/main.tsx", icon: "src/icon.svg" },
  format: "esm",
  splitting: true,
  chunkNames: "part-[hash]",
  define: { WORKERS: JSON.stringify(workers), EXAMPLES: JSON.stringify(examples) },
});

const template = readFileSync("src/page.html", "utf8");
for (const { file, entry, title } of [
  { file: "index.html", entry: "console", title: "Ferryline" },
  { file: "graphiql.html", entry: "explorer", title: "Explorer · Ferryline" },
]) {
  /** @type {Record<string, string | undefined>} */
  const values = { title, icon: assets["icon.svg"], style: assets[`${entry}.css`], script: assets[`${entry}.js`] };
  writeFileSync(
    join(outputDirectory, file),
    template.replace(/{(\w+)}/g, (_, /** @type {string} */ key) => values[key] ?? ""),
  );
}
