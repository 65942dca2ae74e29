import { useReducer, useState } from "react";
import { Provider } from "urql";
import type { Session } from "../session.tsx";
import { ReconnectCountContext, createApiClient } from "./api.ts";
import { ExtractList } from "./extracts/ExtractList.tsx";
import { ExtractPage } from "./extracts/ExtractPage.tsx";
import { type Section, buildHref, useRoute } from "./route.ts";
import { RunList } from "./runs/RunList.tsx";
import { RunPage } from "./runs/RunPage.tsx";
import { TableList } from "./tables/TableList.tsx";
import { TablePage } from "./tables/TablePage.tsx";
import { TransferList } from "./transfers/TransferList.tsx";
import { TransferPage } from "./transfers/TransferPage.tsx";
import { EmptyState, Notice } from "./ui/feedback.tsx";
import { ScopesContext } from "./ui/ActionButton.tsx";
import { Page } from "./ui/layout.tsx";

const SECTIONS = [
  {
    id: "transfers",
    label: "Transfers",
    icon: "M4 8h15m-4-4 4 4-4 4M20 16H5m4-4-4 4 4 4",
    List: TransferList,
    Item: TransferPage,
  },
  {
    id: "tables",
    label: "Transforms",
    icon: "m8 7-5 5 5 5m8-10 5 5-5 5M13.5 5l-3 14",
    List: TableList,
    Item: TablePage,
  },
  {
    id: "extracts",
    label: "Extracts",
    icon: "M12 4v11m-4-4 4 4 4-4M4 16v4h16v-4",
    List: ExtractList,
    Item: ExtractPage,
  },
  { id: "runs", label: "Runs", icon: "M3 12h4l3-7 4 14 3-7h4", List: RunList, Item: RunPage },
] satisfies ({ id: Section } & Record<string, unknown>)[];

function Icon({ path }: { path: string }) {
  return (
    <svg viewBox="0 0 24 24" aria-hidden>
      <path d={path} />
    </svg>
  );
}

export function App({ session }: { session: Session }) {
  const [{ isOffline, reconnections: reconnectCount }, onConnectionChange] = useReducer(
    (previous, state: "lost" | "open") => ({
      isOffline: state === "lost",
      reconnections: previous.reconnections + Number(previous.isOffline && state === "open"),
    }),
    { isOffline: false, reconnections: 0 },
  );
  const [client] = useState(() => createApiClient(session, onConnectionChange));
  const { section, item } = useRoute();
  const activeSection = SECTIONS.find(({ id }) => id === section);
  return (
    <div className="app">
      <aside>
        <a className="brand" href="#/">
          Ferryline
        </a>
        <nav aria-label="Sections">
          {SECTIONS.map(({ id, label, icon }) => (
            <a key={id} href={buildHref(id)} aria-current={id === section ? "page" : undefined}>
              <Icon path={icon} /> {label}
            </a>
          ))}
          <a href="/graphiql">
            <Icon path="M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18m4 5-2 6-6 2 2-6z" /> Explorer
          </a>
        </nav>
        <footer>
          <span title={`Scopes: ${session.scopes.join(", ")}`}>{session.subject}</span>
          <button className="quiet" onClick={() => session.signOut()}>
            Sign out
          </button>
        </footer>
      </aside>
      <main>
        {isOffline && <Notice severity="warning">The connection to the server is lost. Trying again…</Notice>}
        <Provider value={client}>
          <ScopesContext value={session.scopes}>
            <ReconnectCountContext value={reconnectCount}>
              {activeSection && (item ? <activeSection.Item key={item} item={item} /> : <activeSection.List />)}
            </ReconnectCountContext>
          </ScopesContext>
        </Provider>
        {!activeSection && (
          <Page title="No such page">
            <EmptyState title="This URL matches no page">Choose a section from the menu.</EmptyState>
          </Page>
        )}
      </main>
    </div>
  );
}
