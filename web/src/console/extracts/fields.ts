// The edit form's fields: how each is read from a configuration, and written to a patch.

import type { graphql } from "../api.ts";
import { type Extract, FORMATS, UPLOAD_SPACES } from "./extract.ts";

type Patch = ReturnType<typeof graphql.scalar<"ExtractConfigurationPatch">>;
type Unit = ReturnType<typeof graphql.scalar<"TimeUnit">>;

export interface Field {
  label: string;
  read: (extract: Extract) => string | number | null | undefined;
  type?: "number" | "datetime-local";
  options?: Record<string, string>;
  placeholder?: string;
  required?: boolean;
}

/** Formats `instant` as the value of a `datetime-local` input. */
function formatLocalTime(instant: string) {
  const date = new Date(instant);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

const UNITS: Record<Unit, string> = {
  SECONDS: "Seconds",
  MINUTES: "Minutes",
  HOURS: "Hours",
  DAYS: "Days",
  WEEKS: "Weeks",
  MONTHS: "Months",
};

export const FIELDS = {
  description: { label: "Description", read: (extract) => extract.description },
  extractType: { label: "Format", read: (extract) => extract.extractType, options: FORMATS },
  uploadSpace: { label: "Delivery", read: (extract) => extract.uploadSpace, options: UPLOAD_SPACES },
  targetName: { label: "Target data store", read: (extract) => extract.targetName, placeholder: "None for a download" },
  incremental: {
    label: "Rows",
    read: (extract) => String(extract.incremental),
    options: { false: "All, each time", true: "Only new ones" },
  },
  splitBy: { label: "Split by field", read: (extract) => extract.splitBy?.attribute, placeholder: "No split" },
  chunkSize: {
    label: "Records per file",
    read: (extract) => extract.chunkSize,
    type: "number",
    placeholder: "No limit",
  },
  every: {
    label: "Run every",
    read: (extract) => extract.scheduler?.frequency?.count,
    type: "number",
    placeholder: "On demand",
  },
  unit: { label: "Unit", read: (extract) => extract.scheduler?.frequency?.unit ?? "HOURS", options: UNITS },
  cron: { label: "Or by cron", read: (extract) => extract.scheduler?.cron, placeholder: "Such as 0 6 * * 1-5" },
  timeZone: { label: "Time zone", read: (extract) => extract.scheduler?.timeZone, placeholder: "UTC" },
  paused: {
    label: "Schedule",
    read: (extract) => String(extract.scheduler?.disabled ?? false),
    options: { false: "On", true: "Paused" },
  },
  startDate: {
    label: "Starts (your time)",
    read: (extract) => formatLocalTime(extract.startDate),
    type: "datetime-local",
    required: true,
  },
  endDate: {
    label: "Ends (your time)",
    read: (extract) => extract.endDate && formatLocalTime(extract.endDate),
    type: "datetime-local",
  },
} satisfies Record<string, Field>;

export type FieldName = keyof typeof FIELDS;
export type FormValues = Record<FieldName, string>;
export const FIELD_NAMES = Object.keys(FIELDS) as FieldName[];

export function getFormValues(extract: Extract) {
  return Object.fromEntries(FIELD_NAMES.map((name) => [name, String(FIELDS[name].read(extract) ?? "")])) as FormValues;
}

function buildScheduler({ every, unit, cron, timeZone, paused }: FormValues): Patch["scheduler"] {
  if (!every && !cron && !timeZone && paused === "false") return null;
  const frequency = every ? { count: Number(every), unit: unit as Unit } : null;
  return { frequency, cron: cron || null, timeZone: timeZone || null, disabled: paused === "true" };
}

/** Returns a patch with only the fields in `edits`, so that concurrent changes to other fields are preserved. */
export function buildPatch(extract: Extract, edits: Partial<FormValues>): Patch {
  const values = { ...getFormValues(extract), ...edits };
  const parseIfEdited = <T>(name: FieldName, parse: (text: string) => T) =>
    name in edits ? (values[name] ? parse(values[name]) : null) : undefined;
  const parseInstant = (text: string) => new Date(text).toISOString();
  return {
    description: parseIfEdited("description", String),
    extractType: parseIfEdited("extractType", (text) => text as Extract["extractType"]),
    uploadSpace: parseIfEdited("uploadSpace", (text) => text as Extract["uploadSpace"]),
    targetName: parseIfEdited("targetName", String),
    incremental: parseIfEdited("incremental", (text) => text === "true"),
    splitBy: parseIfEdited("splitBy", (attribute) => ({ attribute })),
    chunkSize: parseIfEdited("chunkSize", Number),
    startDate: parseIfEdited("startDate", parseInstant),
    endDate: parseIfEdited("endDate", parseInstant),
    scheduler: ["every", "unit", "cron", "timeZone", "paused"].some((name) => name in edits)
      ? buildScheduler(values)
      : undefined,
  };
}
