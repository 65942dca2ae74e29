import { type ResultOf, graphql } from "../api.ts";
import { RunState } from "../runs/run.ts";

export const TableState = graphql(
  `fragment TableState on IntegrationTable {
    id name version recordCount disableTransformSteps
    fields { name type }
    transformSteps {
      transformStepMethod name code codeName targetTableName
      mapOfPropertiesToFields { recordPath fieldName format }
    }
    latestTest { ...RunState }
  }`,
  [RunState],
);
export type IntegrationTable = ResultOf<typeof TableState>;

/** The API's input and output types for a step have the same fields. */
export type Step = IntegrationTable["transformSteps"][number];

/** The record to preview the steps on: the first, the last, or a record id. */
export type Sample = "First" | "Last" | number;
