// Node with no sandbox: `plain-node.js URL SCRIPT`.
const [url, script] = process.argv.slice(2);
const step = new Function("record", script);
require("./records")(url, (records) => records.forEach(step));
