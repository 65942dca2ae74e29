// The GraphQL client. It has no cache, so every page shows the current server state.

import { initGraphQLTada } from "gql.tada";
import { createClient as createSocket } from "graphql-ws";
import { createContext } from "react";
import { Client, type CombinedError, fetchExchange, mapExchange, subscriptionExchange } from "urql";
import type { introspection } from "../../graphql-env.d.ts";
import type { Session } from "../session.tsx";
import { buildAuthorizationHeader, buildSocketOptions } from "../token.js";

export type { ResultOf, VariablesOf } from "gql.tada";

export const graphql = initGraphQLTada<{
  introspection: introspection;
  disableMasking: true;
  scalars: { ID: string; Long: number; DateTime: string; JSON: unknown };
}>();

export function hasErrorCode(error: CombinedError | undefined, code: string) {
  return error?.graphQLErrors.some(({ extensions }) => extensions.code === code) ?? false;
}

const RECONNECT_DELAY_MS = 2000;
const NORMAL_CLOSURE = 1000;
const FORBIDDEN = 4403;

/** The number of WebSocket reconnects. Events sent while disconnected are lost, so a change triggers a refetch. */
export const ReconnectCountContext = createContext(0);

export function createApiClient({ token, signOut }: Session, onConnectionChange: (state: "lost" | "open") => void) {
  const handleRejectedToken = () =>
    signOut("The server no longer accepts this token. It may have expired or been revoked.");
  const socket = createSocket({
    ...buildSocketOptions(token),
    lazyCloseTimeout: 10_000,
    retryAttempts: Infinity,
    retryWait: () => new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS)),
    shouldRetry: () => true,
    on: {
      connected: () => onConnectionChange("open"),
      closed: (event) => {
        const { code } = event as CloseEvent;
        if (code === FORBIDDEN) handleRejectedToken();
        else if (code !== NORMAL_CLOSURE) onConnectionChange("lost");
      },
    },
  });
  return new Client({
    url: "/graphql",
    preferGetMethod: false,
    fetchOptions: { headers: buildAuthorizationHeader(token) },
    exchanges: [
      mapExchange({ onError: (error) => hasErrorCode(error, "UNAUTHENTICATED") && handleRejectedToken() }),
      subscriptionExchange({
        forwardSubscription: (request) => ({
          subscribe: (sink) => ({ unsubscribe: socket.subscribe({ ...request, query: request.query ?? "" }, sink) }),
        }),
      }),
      fetchExchange,
    ],
  });
}
