import { use, useEffect } from "react";
import { useSubscription } from "urql";
import { ReconnectCountContext, type ResultOf, graphql } from "../api.ts";
import type { WriteScope } from "../ui/ActionButton.tsx";

export const RunState = graphql(`
  fragment RunState on Run {
    id kind subject status dryRun phase percentComplete error warnings waitingFor attempt startedBy createdAt startedAt finishedAt
    counts { read inserted updated unchanged deleted rejected }
    countsByTransfer { code counts { read inserted updated unchanged deleted rejected } }
  }
`);
export type Run = ResultOf<typeof RunState>;

export const RUN_KINDS: Record<Run["kind"], { label: string; scope: WriteScope }> = {
  TRANSFER: { label: "Transfer", scope: "transfers_write" },
  TRANSFER_GROUP: { label: "Transfer group", scope: "transfers_write" },
  EXTRACT: { label: "Extract", scope: "extracts_write" },
  TRANSFORM_TEST: { label: "Transform test", scope: "tables_write" },
  TRANSFORM_RERUN: { label: "Transform rerun", scope: "tables_write" },
};

/** Returns 38 for `run_38`: messages, logs and file names show a run by its number. */
export const getRunNumber = (id: string) => id.replace(/^run_/, "");

export const isActive = ({ status }: Pick<Run, "status">) => status === "QUEUED" || status === "RUNNING";

const RunProgress = graphql(`subscription RunProgress($id: ID!) { runProgress(id: $id) { ...RunState } }`, [RunState]);

/** Returns the current state of `run`, subscribing to its progress while it is active. */
export function useLiveRun(run: Run) {
  const [{ data }] = useSubscription({ query: RunProgress, variables: { id: run.id }, pause: !isActive(run) });
  return isActive(run) && data?.runProgress.id === run.id ? data.runProgress : run;
}

const RunUpdates = graphql(`subscription RunUpdates($kind: RunKind) { runUpdates(kind: $kind) { id status } }`);
const REFRESH_DEBOUNCE_MS = 100;

/** Calls `refresh` when any run of `kind` changes status, and after a reconnect. */
export function useRefreshOnRuns(kind: Run["kind"] | null, refresh: () => void) {
  const [{ data }] = useSubscription(
    { query: RunUpdates, variables: { kind } },
    (
      state: { active: Map<string, string>; changeCount: number } = { active: new Map(), changeCount: 0 },
      { runUpdates: run },
    ) => {
      if (state.active.get(run.id) === run.status) return state;
      const active = new Map(state.active).set(run.id, run.status);
      if (!isActive(run)) active.delete(run.id);
      return { active, changeCount: state.changeCount + 1 };
    },
  );
  const changeCount = (data?.changeCount ?? 0) + use(ReconnectCountContext);
  useEffect(() => {
    if (!changeCount) return;
    const timer = setTimeout(() => refresh(), REFRESH_DEBOUNCE_MS);
    return () => clearTimeout(timer);
    // eslint-disable-next-line react-hooks/exhaustive-deps -- `refresh` changes with the query, which refetches anyway
  }, [changeCount]);
}
