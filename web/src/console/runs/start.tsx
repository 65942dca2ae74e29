import { useState } from "react";
import { type CombinedError, useClient } from "urql";
import { graphql } from "../api.ts";
import { navigateTo } from "../route.ts";
import { ActionButton } from "../ui/ActionButton.tsx";
import { RUN_KINDS } from "./run.ts";

const START_MUTATIONS = {
  TRANSFER: graphql(
    `mutation RunTransfer($subject: String!, $dryRun: Boolean!) { run: runTransfer(code: $subject, dryRun: $dryRun) { id } }`,
  ),
  EXTRACT: graphql(
    `mutation RunExtract($subject: String!, $dryRun: Boolean!) { run: runExtract(name: $subject, dryRun: $dryRun) { id } }`,
  ),
};

/** Starts a run and opens its page. */
export function useRunStarter(kind: keyof typeof START_MUTATIONS) {
  const client = useClient();
  const [state, setState] = useState<{ busy?: boolean; error?: CombinedError }>({});
  async function start(subject: string, dryRun: boolean) {
    setState({ busy: true });
    const { data, error } = await client.mutation(START_MUTATIONS[kind], { subject, dryRun });
    setState({ error });
    if (data) navigateTo("runs", data.run.id);
  }
  return { ...state, scope: RUN_KINDS[kind].scope, start };
}
export type RunStarter = ReturnType<typeof useRunStarter>;

interface Props {
  starter: RunStarter;
  subject: string;
  compact?: boolean;
  dryRunOnly?: boolean;
}

export function StartButtons({ starter: { scope, busy, start }, subject, compact, dryRunOnly }: Props) {
  return (
    <div className="buttons">
      <ActionButton
        scope={scope}
        busy={busy}
        className={compact ? "small" : ""}
        onClick={() => void start(subject, true)}
      >
        Dry run
      </ActionButton>
      {!dryRunOnly && (
        <ActionButton
          scope={scope}
          busy={busy}
          className={compact ? "small" : "primary"}
          onClick={() => void start(subject, false)}
        >
          Run
        </ActionButton>
      )}
    </div>
  );
}
