import { createTransport } from "@graphiql/toolkit";
import { GraphiQL } from "graphiql";
import { createClient } from "graphql-ws";
import { useMemo } from "react";
import { mountPage } from "../session.tsx";
import { buildAuthorizationHeader, buildSocketOptions } from "../token.js";
import "graphiql/style.css";
import "./explorer.css";

/** Defined by build.js at bundle time. */
declare const WORKERS: Record<string, string> & { "editor.worker.js": string };
declare const EXAMPLES: string[];

Object.assign(globalThis, {
  MonacoEnvironment: {
    getWorker: (_id: string, label: string) => new Worker(WORKERS[`${label}.worker.js`] ?? WORKERS["editor.worker.js"]),
  },
});

const tabs = EXAMPLES.map((query) => ({ query }));

function Explorer({ token }: { token: string }) {
  // The token stays out of the headers editor, and so out of GraphiQL's history and shared collections.
  const transport = useMemo(
    () =>
      createTransport({
        url: "/graphql",
        headers: buildAuthorizationHeader(token),
        supportedMethods: ["POST"],
        enableIncrementalDelivery: false,
        subscriptionClient: createClient(buildSocketOptions(token)),
      }),
    [token],
  );
  const brand = (
    <a className="brand" href="/" title="Open the console">
      Ferryline
    </a>
  );
  return <GraphiQL transport={transport} defaultTabs={tabs} defaultQuery="" brand={brand} />;
}

mountPage(({ token }) => <Explorer token={token} />);
