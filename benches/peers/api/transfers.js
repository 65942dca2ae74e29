// One row per transfer, with its definition as JSON. On SQLite, only start-up and paging are supported.
const SEARCH_FIELDS = ["code", "description", "group", "source", "source_table", "destination", "destination_table"];

const toNode = ({ definition: { code, description, group, source, destination, enabled } }) => ({
  code,
  description,
  group,
  source,
  destination,
  enabled,
});

const flatten = (trees, parent) =>
  trees.flatMap(({ subtransfers = [], ...definition }) => [
    { code: definition.code, parent, definition },
    ...flatten(subtransfers, definition.code),
  ]);

module.exports = async ({ query }) => {
  const searchExpression = SEARCH_FIELDS.map((name) => `coalesce(definition->>'${name}', '')`).join(" || ' ' || ");
  await query(`CREATE TABLE IF NOT EXISTS transfers (
    code text PRIMARY KEY, parent text REFERENCES transfers ON DELETE CASCADE, version integer DEFAULT 1,
    definition jsonb NOT NULL, search_text text GENERATED ALWAYS AS (lower(${searchExpression})) STORED)`);
  await query("CREATE INDEX IF NOT EXISTS children ON transfers (parent)");
  const queryOne = async (...statement) => (await query(...statement))[0];
  return {
    async search({ text, first }) {
      // Without MATERIALIZED, the planner would scan the primary key index to satisfy the LIMIT.
      const rows = await query(
        `WITH found AS MATERIALIZED (SELECT code, definition FROM transfers WHERE search_text LIKE $1)
        SELECT definition, count(*) OVER () FROM found ORDER BY code LIMIT $2`,
        `%${text.toLowerCase().replace(/[\\%_]/g, "\\$&")}%`,
        first,
      );
      return { totalCount: rows[0]?.count ?? 0, nodes: rows.map(toNode) };
    },
    async page({ first, after = "" }) {
      const rows = await query(
        "SELECT definition FROM transfers WHERE code > $1 ORDER BY code LIMIT $2",
        after,
        first + 1,
      );
      const nodes = rows.slice(0, first).map(toNode);
      return { nodes, pageInfo: { hasNextPage: rows.length > first, endCursor: nodes.at(-1)?.code } };
    },
    create: ({ input }) =>
      queryOne("INSERT INTO transfers (code, definition) VALUES ($1, $2) RETURNING version", input.code, input),
    update: ({ code, input }) =>
      queryOne(
        "UPDATE transfers SET definition = definition || $2, version = version + 1 WHERE code = $1 RETURNING version",
        code,
        input,
      ),
    delete: async ({ code }) =>
      (await query("DELETE FROM transfers WHERE code = $1 RETURNING code", code)).map((row) => row.code),
    import: ({ text }) =>
      query(
        `INSERT INTO transfers (code, parent, definition)
        SELECT * FROM jsonb_to_recordset($1) AS input (code text, parent text, definition jsonb)
        ON CONFLICT (code) DO UPDATE SET definition = transfers.definition || excluded.definition, version = transfers.version + 1
        RETURNING code`,
        JSON.stringify(flatten(JSON.parse(text))),
      ),
    async export() {
      const children = Map.groupBy(
        await query("SELECT parent, definition FROM transfers ORDER BY code"),
        (row) => row.parent,
      );
      const buildSubtrees = (code) =>
        (children.get(code) ?? []).map(({ definition }) =>
          Object.assign(definition, { subtransfers: buildSubtrees(definition.code) }),
        );
      return JSON.stringify(buildSubtrees(null), null, 2);
    },
  };
};
