const integerFormat = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const decimalFormat = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const formatCount = (value: number) => integerFormat.format(value);

export const formatQuantity = (value: number, noun: string) => `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;

export const formatDateTime = (instant: string) => dateTimeFormat.format(new Date(instant));

/** Formats an enum value for display: `SUB_TRANSFER` becomes "Sub transfer". */
export const formatEnum = (value: string) => value.charAt(0) + value.slice(1).toLowerCase().replaceAll("_", " ");

export function formatDuration(milliseconds: number) {
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${formatCount(milliseconds)} ms`;
  if (seconds < 60) return `${decimalFormat.format(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function formatBytes(value: number) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${decimalFormat.format(value / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

export interface Schedule {
  cron: string | null;
  frequency: { count: number; unit: string } | null;
  timeZone: string | null;
  disabled: boolean;
}

export function formatSchedule(schedule: Schedule | null) {
  if (schedule?.disabled) return "Paused";
  if (schedule?.frequency)
    return `Every ${formatQuantity(schedule.frequency.count, schedule.frequency.unit.toLowerCase().slice(0, -1))}`;
  return schedule?.cron ? `${schedule.cron} (${schedule.timeZone ?? "UTC"})` : "On demand";
}
