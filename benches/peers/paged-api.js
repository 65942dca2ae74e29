// Serves a JSON Lines file as a paged API: `paged-api.js PORT FILE PAGE_SIZE`. The pages are built in advance, so that
// the clients are measured and not this server.

const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");

const [port, file, pageSizeText] = process.argv.slice(2);
const pageSize = Number(pageSizeText);
const origin = `http://127.0.0.1:${port}`;
const records = readFileSync(file, "utf8").trimEnd().split("\n");
const pages = [];
for (let start = 0; start < records.length; start += pageSize) {
  const next = start + pageSize < records.length ? `${origin}/items?page=${pages.length + 1}` : null;
  pages.push(Buffer.from(`{"data":[${records.slice(start, start + pageSize)}],"next":${JSON.stringify(next)}}`));
}

createServer((request, response) => {
  const page = pages[Number(new URL(request.url, origin).searchParams.get("page"))];
  response.writeHead(page ? 200 : 404, { "content-type": "application/json" }).end(page);
}).listen(Number(port), "127.0.0.1");
