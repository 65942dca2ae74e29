// A JSON API with hand-written SQL: `server.js PORT TOKEN MODULE DATABASE [ARGUMENT...]`.
// It accepts Ferryline's requests without parsing GraphQL: the operation name selects a function of MODULE.
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");

async function main(port, token, module, database, ...moduleArguments) {
  const operations = await require(`./${module}`)(require("./database")(database), ...moduleArguments);

  async function handleRequest(request) {
    if (request.url !== "/graphql") return operations.upload(request);
    const { query, variables } = await json(request);
    const [, name] = query.match(/^\w+ (\w+)/);
    return { data: { [name]: await operations[name](variables) } };
  }

  createServer(async (request, response) => {
    if (request.headers.authorization !== `Bearer ${token}`) return response.writeHead(401).end();
    try {
      response.setHeader("Content-Type", "application/json").end(JSON.stringify(await handleRequest(request)));
    } catch (error) {
      response.writeHead(500).end(error.stack);
    }
  }).listen(Number(port), "127.0.0.1");
}

main(...process.argv.slice(2));
