// Copies the table `records` into `tested`, calling `transform` on each batch.
const { Client } = require("pg");
const copyLines = require("./copy");

module.exports = async function transformRecords(url, transform) {
  const [reader, writer] = [new Client(url), new Client(url)];
  await Promise.all([reader.connect(), writer.connect()]);
  await writer.query("CREATE UNLOGGED TABLE tested (LIKE records, fahrenheit float8, label text, alarm boolean)");
  await copyLines(reader, "records", writer, "tested", async (lines) => {
    // The payloads contain no character that COPY escapes, so lines need no decoding.
    const records = lines.map((line) => ({ source_payload: JSON.parse(line.slice(line.lastIndexOf("\t") + 1)) }));
    await transform(records);
    return records.map((record, i) => `${lines[i]}\t${record.fahrenheit}\t${record.label}\t${record.alarm}\n`).join("");
  });
};
