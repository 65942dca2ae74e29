// Pages are addressed by the fragment, as `#/section/item`, so the server needs no route for them.

import { useSyncExternalStore } from "react";

export type Section = "transfers" | "tables" | "extracts" | "runs";

export function buildHref(section: Section, item?: string) {
  return item === undefined ? `#/${section}` : `#/${section}/${encodeURIComponent(item)}`;
}

export function navigateTo(section: Section, item?: string) {
  location.hash = buildHref(section, item);
}

function subscribeToHash(onChange: () => void) {
  addEventListener("hashchange", onChange);
  return () => removeEventListener("hashchange", onChange);
}

export function useRoute() {
  const [, section, item] = useSyncExternalStore(subscribeToHash, () => location.hash).split("/");
  try {
    return { section: section || "transfers", item: item && decodeURIComponent(item) };
  } catch {
    return { section: "", item: undefined };
  }
}
