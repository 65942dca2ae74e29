import type { ReactNode } from "react";
import type { CombinedError } from "urql";
import { formatEnum } from "../format.ts";

type Severity = "success" | "warning" | "error" | "info";

const SEVERITIES: Record<string, Severity | undefined> = {
  SUCCEEDED: "success",
  LIVE: "success",
  ACTIVE: "success",
  DELIVERED: "success",
  INSERT: "success",
  RUNNING: "info",
  READY: "info",
  UPDATE: "info",
  STOPPED: "warning",
  TESTING: "warning",
  DRAFT: "warning",
  UNKNOWN: "warning",
  OVERWRITE: "warning",
  FAILED: "error",
  DELETE: "error",
  ERROR: "error",
};

export function Badge({ value }: { value: string }) {
  return <span className={`badge ${SEVERITIES[value] ?? ""}`}>{formatEnum(value)}</span>;
}

export function Notice({ severity, children }: { severity: Severity; children: ReactNode }) {
  return (
    <div className={`notice ${severity}`} role={severity === "error" ? "alert" : "status"}>
      {children}
    </div>
  );
}

export function EmptyState({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

/** The placeholder for a list without rows. */
export function EmptyList({ noun, mutation, isFiltered }: { noun: string; mutation: string; isFiltered?: boolean }) {
  if (isFiltered)
    return <EmptyState title={`No ${noun} match`}>Change the search text or the status filter.</EmptyState>;
  return (
    <EmptyState title={`No ${noun} yet`}>
      Create one with <code>{mutation}</code> in <a href="/graphiql">the explorer</a>, or with{" "}
      <code>ferryline apply</code>. To look around first, start an empty server with <code>--demo</code>.
    </EmptyState>
  );
}

/** Returns one line per validation problem, or the error's message if it has none. */
function formatErrorLines({ message, extensions }: CombinedError["graphQLErrors"][number]) {
  const problems = (extensions.problems ?? []) as { field: string | null; message: string }[];
  if (problems.length === 0) return [message];
  return problems.map(({ field, message }) => {
    const location = field?.replace(/^transformSteps\[(\d+)\].*/, (_, index) => `Step ${Number(index) + 1}`);
    return location ? `${location}: ${message}` : message;
  });
}

export function ErrorNotice({ error, retry }: { error: CombinedError | undefined; retry?: () => void }) {
  if (!error) return null;
  const messages = new Set(error.graphQLErrors.flatMap(formatErrorLines));
  if (messages.size === 0) messages.add("The server cannot be reached.");
  return (
    <Notice severity="error">
      {[...messages].map((message) => (
        <p key={message}>{message}</p>
      ))}
      {retry && error.networkError && <button onClick={() => retry()}>Try again</button>}
    </Notice>
  );
}

/** Shows the error of a query, or a loading indicator until its first response. */
export function QueryStatus({
  result,
  retry,
}: {
  result: { data?: unknown; error?: CombinedError };
  retry?: () => void;
}) {
  if (result.error) return <ErrorNotice error={result.error} retry={retry} />;
  return result.data ? null : (
    <p className="loading" role="status">
      Loading…
    </p>
  );
}
