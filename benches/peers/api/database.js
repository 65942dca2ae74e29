// Prepared statements on PostgreSQL, given a URL, or on SQLite, given a path.
function connectPostgres(url) {
  const { Pool, types } = require("pg");
  types.setTypeParser(types.builtins.INT8, Number);
  const [pool, statementNames] = [new Pool({ connectionString: url }), new Map()];
  async function query(text, ...values) {
    if (!statementNames.has(text)) statementNames.set(text, `statement${statementNames.size}`);
    return (await pool.query({ name: statementNames.get(text), text, values })).rows;
  }
  return { pool, query };
}

function openSqlite(path) {
  const connection = new (require("node:sqlite").DatabaseSync)(path);
  // The same durability settings as Ferryline's catalog.
  connection.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  const statements = new Map();
  function query(text, ...values) {
    if (!statements.has(text)) statements.set(text, connection.prepare(text.replace(/\$\d/g, "?")));
    return statements.get(text).all(...values);
  }
  return { connection, query };
}

module.exports = (address) => (address.startsWith("postgresql:") ? connectPostgres(address) : openSqlite(address));
