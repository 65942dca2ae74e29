// Reads the source rows and passes them to a MERGE in the destination: within one request (`sync`), or as a stored run
// that a second request waits for (`start`, `wait`).
module.exports = (destination, sourceUrl, merge, runsFile) => {
  const [source, runs] = [sourceUrl, runsFile].map((address) => require("./database")(address));
  runs.connection.exec("CREATE TABLE runs (id INTEGER PRIMARY KEY, updated INTEGER)");
  const runResults = new Map();

  async function sync() {
    const [{ items }] = await source.query("SELECT json_agg(items)::text AS items FROM items");
    return (await destination.pool.query({ name: "merge", text: merge, values: [items] })).rowCount;
  }

  async function executeRun(id) {
    const updated = await sync();
    runs.query("UPDATE runs SET updated = $1 WHERE id = $2", updated, id);
    return updated;
  }

  function start() {
    const [{ id }] = runs.query("INSERT INTO runs DEFAULT VALUES RETURNING id");
    runResults.set(id, executeRun(id));
    return id;
  }

  return { sync, start, wait: ({ id }) => runResults.get(id) };
};
