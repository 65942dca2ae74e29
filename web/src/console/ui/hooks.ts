import { useEffect, useState } from "react";

/** Returns `value` once it has been unchanged for `delayMs`. */
export function useDebounced<T>(value: T, delayMs = 250) {
  const [debounced, setDebounced] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebounced(value), delayMs);
    return () => clearTimeout(timer);
  }, [value, delayMs]);
  return debounced;
}

/** Like `useState`, but persisted in sessionStorage: it survives navigation, reloads and sign-in within the tab. */
export function useSessionState<T>(name: string, initialValue: T) {
  const key = `ferryline.kept.${name}`;
  const [value, setValue] = useState(
    () => (JSON.parse(sessionStorage.getItem(key) ?? "null") as T | null) ?? initialValue,
  );
  useEffect(() => sessionStorage.setItem(key, JSON.stringify(value)), [key, value]);
  return [value, setValue] as const;
}
