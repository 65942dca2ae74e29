// Sign-in, shared by the console and the explorer.

import { type ReactNode, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { buildAuthorizationHeader, loadToken, clearToken, storeToken } from "./token.js";
import "./session.css";

export interface Session {
  token: string;
  subject: string;
  scopes: string[];
  /** Clears the token and shows the sign-in form, with `reason` as its error message. */
  signOut: (reason?: string) => void;
}

type Viewer = Pick<Session, "subject" | "scopes">;
type State = { session: Session } | { errorMessage: string | undefined } | "checking";

async function fetchViewer(token: string): Promise<Viewer> {
  if (!/^[!-~]+$/.test(token))
    throw new Error("Invalid token: only printable ASCII characters without spaces are allowed.");
  const response = await fetch("/graphql", {
    method: "POST",
    headers: { ...buildAuthorizationHeader(token), "Content-Type": "application/json" },
    body: JSON.stringify({ query: "{ viewer { subject scopes } }" }),
  }).catch(() => {
    throw new Error("The server cannot be reached. Is it running?");
  });
  const body = (await response.json()) as { data?: { viewer: Viewer } | null; errors?: { message: string }[] };
  if (!body.data) throw new Error(body.errors?.[0]?.message);
  return body.data.viewer;
}

async function signIn(token: string | null, setState: (state: State) => void) {
  function signOut(errorMessage?: string) {
    clearToken();
    setState({ errorMessage });
  }
  if (!token) return signOut();
  try {
    const viewer = await fetchViewer(token);
    storeToken(token);
    setState({ session: { ...viewer, token, signOut } });
  } catch (error) {
    setState({ errorMessage: (error as Error).message });
  }
}

function SignInForm({ errorMessage, onToken }: { errorMessage: string | undefined; onToken: (token: string) => void }) {
  const [token, setToken] = useState("");
  return (
    <main className="sign-in">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          onToken(token.trim());
        }}
      >
        <h1 className="brand">Ferryline</h1>
        <label htmlFor="token">Token</label>
        <input id="token" type="password" required autoFocus value={token} onChange={(e) => setToken(e.target.value)} />
        {errorMessage && <p role="alert">{errorMessage}</p>}
        <button>Sign in</button>
        <p>
          The first start writes a token to <code>admin.token</code> in the data directory. Create others with{" "}
          <code>ferryline token create</code>. The token is stored for this tab only.
        </p>
      </form>
    </main>
  );
}

function SessionProvider({ page }: { page: (session: Session) => ReactNode }) {
  const [state, setState] = useState<State>("checking");
  useEffect(() => {
    const restoreSession = () => void signIn(loadToken(), setState);
    // Opening a start-up link in this tab changes only the fragment, so the page does not reload.
    const onHashChange = () => location.hash.startsWith("#token=") && restoreSession();
    restoreSession();
    addEventListener("hashchange", onHashChange);
    return () => removeEventListener("hashchange", onHashChange);
  }, []);
  if (state === "checking") return null;
  if ("session" in state) return page(state.session);
  return <SignInForm errorMessage={state.errorMessage} onToken={(token) => void signIn(token, setState)} />;
}

/** Renders `page` once the server has accepted the token of this tab. */
export function mountPage(page: (session: Session) => ReactNode) {
  const root = document.getElementById("root");
  if (root) createRoot(root).render(<SessionProvider page={page} />);
}
