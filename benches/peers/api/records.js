// A table of JSON records, which the database validates on insert.
const { pipeline } = require("node:stream/promises");
const readLineBatches = require("../lines");

async function copyIn(pool, request) {
  const client = await pool.connect();
  // JSON contains no control characters, so each line is parsed as one column.
  const options = "FORMAT csv, QUOTE e'\\x01', DELIMITER e'\\x02'";
  const copy = client.query(require("pg-copy-streams").from(`COPY records (payload) FROM STDIN (${options})`));
  await pipeline(request, copy).finally(() => client.release());
  return copy.rowCount;
}

async function insertAll(connection, request) {
  const insert = connection.prepare("INSERT INTO records (payload) VALUES (?)");
  let count = 0;
  connection.exec("BEGIN");
  for await (const lines of readLineBatches(request)) for (const line of lines) count += insert.run(line).changes;
  connection.exec("COMMIT");
  return count;
}

module.exports = ({ pool, connection, query }) => {
  const [id, payload] = pool ? ["bigserial", "json"] : ["integer", "text CHECK (json_valid(payload))"];
  const idListQuery = pool
    ? "SELECT value::bigint FROM json_array_elements_text($1)"
    : "SELECT value FROM json_each($1)";
  async function select(clauses, ...values) {
    const rows = await query(`SELECT CAST(payload AS text) AS payload FROM records ${clauses}`, ...values);
    return rows.map((row) => ({ sourcePayload: JSON.parse(row.payload) }));
  }
  const scopes = {
    FIRST_RECORD: () => select("ORDER BY id LIMIT 1"),
    LAST_RECORD: () => select("ORDER BY id DESC LIMIT 1"),
    SPECIFIC_RECORDS: (ids) => select(`WHERE id IN (${idListQuery}) ORDER BY id`, JSON.stringify(ids)),
  };
  return {
    table: () =>
      query(`CREATE TABLE records (id ${id} PRIMARY KEY, created timestamptz DEFAULT CURRENT_TIMESTAMP,
        payload ${payload}, fahrenheit float8, label text, alarm boolean)`),
    upload: async (request) => ({
      inserted: await (pool ? copyIn(pool, request) : insertAll(connection, request)),
      errorCount: 0,
    }),
    async insert({ payload }) {
      const [{ id }] = await query("INSERT INTO records (payload) VALUES ($1) RETURNING id", JSON.stringify(payload));
      return { ids: [id], errorCount: 0 };
    },
    async last({ id }) {
      const [{ count }] = await query("SELECT count(*) AS count FROM records");
      return [{ recordCount: count, records: { nodes: await select("WHERE id = $1", id) } }];
    },
    page: async ({ id, first }) => [
      { records: { nodes: await select("WHERE id > $1 ORDER BY id LIMIT $2", id, first) } },
    ],
    async test({ scope, ids, code }) {
      const step = new Function("record", code);
      const records = (await scopes[scope](ids)).map(({ sourcePayload }) => {
        const record = { source_payload: sourcePayload };
        step(record);
        const { source_payload: payload, ...fields } = record;
        return { recordAfterBeingTransformed: { sourcePayload: payload, fields } };
      });
      return { records };
    },
  };
};
