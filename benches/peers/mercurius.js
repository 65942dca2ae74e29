// Mercurius with graphql-jit, loaders and prepared statements: `mercurius.js URL PORT TOKEN PROCESSES`.
const cluster = require("node:cluster");
const { Pool } = require("pg");

const [url, port, token, processCount] = process.argv.slice(2);
const pool = new Pool({ connectionString: url });
const select = async (name, clauses, ...values) =>
  (await pool.query({ name, text: `SELECT * FROM transfers WHERE ${clauses}`, values })).rows;

const schema = `
  enum TransferStatus { IMPLEMENTING TESTING READY LIVE ARCHIVED }
  type Transfer {
    code: String!, description: String!, status: TransferStatus!, group: String
    source: String, sourceTable: String, destination: String, destinationTable: String
    enabled: Boolean!, add: Boolean!, update: Boolean!, delete: Boolean!
    subTransfers: [Transfer!]!
  }
  type Page { nodes: [Transfer!]! }
  type Query { transfer(code: String): Transfer, transfers(first: Int): Page!, flattenedTransfers(first: Int): Page! }`;

const resolvers = {
  Query: {
    transfer: async (_, { code }) => (await select("one", "code = $1", code))[0],
    transfers: async (_, { first }) => ({
      nodes: await select("roots", "parent IS NULL ORDER BY code LIMIT $1", first),
    }),
    flattenedTransfers: async (_, { first }) => ({ nodes: await select("flat", "true ORDER BY code LIMIT $1", first) }),
  },
};

async function loadSubTransfers(parents) {
  const codes = parents.map(({ obj }) => obj.code);
  const children = Map.groupBy(await select("children", "parent = ANY($1) ORDER BY code", codes), (row) => row.parent);
  return codes.map((code) => children.get(code) ?? []);
}

if (cluster.isPrimary && processCount > 1) {
  for (let i = 0; i < processCount; i++) cluster.fork();
} else {
  const loaders = { Transfer: { subTransfers: { loader: loadSubTransfers, opts: { cache: false } } } };
  require("fastify")()
    .addHook("onRequest", (request, reply, next) =>
      request.headers.authorization === `Bearer ${token}` ? next() : reply.code(401).send(),
    )
    .register(require("mercurius"), { schema, resolvers, loaders, jit: 1 })
    .listen({ host: "127.0.0.1", port: Number(port) });
}
