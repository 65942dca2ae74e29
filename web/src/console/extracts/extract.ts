import { type ResultOf, graphql } from "../api.ts";

export const ExtractSettings = graphql(`
  fragment ExtractSettings on ExtractConfiguration {
    id name: extractConfigurationName status version description startDate endDate
    extractType uploadSpace targetName incremental chunkSize balanceQueryName
    splitBy { attribute }
    scheduler { cron frequency { count unit } timeZone disabled }
    query { namespace entity fields clustering }
    nextRuns(count: 1)
  }
`);
export type Extract = ResultOf<typeof ExtractSettings>;

export function formatSource({ query, balanceQueryName }: Extract) {
  return balanceQueryName ?? (query?.entity && `${query.namespace ?? "tables"} / ${query.entity}`);
}

export const FORMATS: Record<Extract["extractType"], string> = {
  CSV: "CSV",
  JSONL: "JSON Lines",
  PARQUET: "Parquet",
  JSON: "JSON",
  XLSX: "Excel workbook",
  D365_JOURNAL: "D365 journal",
};

export const UPLOAD_SPACES: Record<Extract["uploadSpace"], string> = {
  DOWNLOAD: "Download",
  STORAGE: "Directory or S3",
  KAFKA: "Kafka",
  D365: "Dynamics 365",
};

export function formatDelivery({ extractType, uploadSpace, targetName }: Extract) {
  return `${FORMATS[extractType]} ${uploadSpace === "DOWNLOAD" ? "for download" : `to ${targetName ?? UPLOAD_SPACES[uploadSpace]}`}`;
}

/** An ended extract must not be run: `runExtract` takes a name, which another extract may have reused. */
export const hasEnded = ({ endDate }: Extract) => endDate !== null && Date.parse(endDate) <= Date.now();
