/* global GraphiQL, React, ReactDOM, graphqlWs */

import examples from "./examples.js";
import { buildAuthorizationHeader, loadToken, buildSocketOptions } from "./token.js";

const token = loadToken() ?? prompt("Your token, such as the one in admin.token:")?.trim() ?? "";
const fetcher = GraphiQL.createFetcher({
  url: "/graphql",
  headers: buildAuthorizationHeader(token),
  enableIncrementalDelivery: false,
  wsClient: graphqlWs.createClient(buildSocketOptions(token)),
});
const explorer = React.createElement(GraphiQL, { fetcher, defaultTabs: examples.map((query) => ({ query })) });
ReactDOM.createRoot(document.getElementById("root")).render(explorer);
