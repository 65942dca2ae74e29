// Copies `items` and adds a column for each expression: `expressions.js SOURCE DESTINATION EXPRESSION...`.
const { Client } = require("pg");
const copyLines = require("./copy");

async function main(source, destination, ...expressions) {
  const evaluate = new Function("row", `return [${expressions}]`);
  const [reader, writer] = [new Client(source), new Client(destination)];
  await Promise.all([reader.connect(), writer.connect()]);
  // The rows contain no character that COPY escapes, so lines need no decoding.
  function appendColumns(line) {
    const [id, customer, name, email, quantity, price, weight] = line.split("\t", 7);
    const row = { id: +id, customer: +customer, name, email, quantity: +quantity, price: +price, weight: +weight };
    return `${line}\t${evaluate(row).join("\t")}\n`;
  }
  await copyLines(reader, "items", writer, "items", (lines) => lines.map(appendColumns).join(""));
}

main(...process.argv.slice(2));
