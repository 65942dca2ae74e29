// Streams `sourceTable` into `destinationTable` in COPY's text format. `rewriteBatch` maps an array of lines to text.
const { pipeline } = require("node:stream/promises");
const copy = require("pg-copy-streams");
const readLineBatches = require("./lines");

module.exports = async function copyLines(reader, sourceTable, writer, destinationTable, rewriteBatch) {
  async function* rewriteAll() {
    for await (const lines of readLineBatches(reader.query(copy.to(`COPY ${sourceTable} TO STDOUT`))))
      yield await rewriteBatch(lines);
  }
  await pipeline(rewriteAll, writer.query(copy.from(`COPY ${destinationTable} FROM STDIN`)));
  await Promise.all([reader.end(), writer.end()]);
};
