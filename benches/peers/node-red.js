// Node-RED, with a message for each record and the script in a function node: `node-red.js URL SCRIPT`.
const { once } = require("node:events");
const { writeFileSync } = require("node:fs");
const RED = require("node-red");

async function main(url, script) {
  const step = { id: "step", z: "flow", type: "function", func: `const { record } = msg; ${script}; msg.done()` };
  writeFileSync("flows.json", JSON.stringify([{ id: "flow", type: "tab" }, step]));
  RED.init({
    userDir: process.cwd(),
    flowFile: "flows.json",
    httpAdminRoot: false,
    httpNodeRoot: false,
    telemetry: { enabled: false, updateNotification: false },
  });
  await Promise.all([once(RED.events, "flows:started"), RED.start()]);
  const node = RED.nodes.getNode("step");
  const send = (record) => new Promise((done) => node.receive({ record, done }));
  await require("./records")(url, (records) => Promise.all(records.map(send)));
  process.exit();
}

main(...process.argv.slice(2));
