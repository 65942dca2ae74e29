import { type ComponentProps, createContext, use } from "react";

export const ScopesContext = createContext<string[]>([]);

export type WriteScope = `${"transfers" | "tables" | "extracts"}_write`;

export function useHasScope(scope: WriteScope) {
  const scopes = use(ScopesContext);
  return scopes.includes("admin") || scopes.includes(scope);
}

/**
 * A button that is disabled, with a tooltip, if the token lacks `scope`.
 * While `busy` it uses `aria-disabled` instead of `disabled`, so that it keeps keyboard focus.
 */
export function ActionButton({
  scope,
  busy,
  ...button
}: { scope: WriteScope; busy?: boolean } & ComponentProps<"button">) {
  if (!useHasScope(scope)) return <button {...button} disabled title={`Your token lacks the scope ${scope}.`} />;
  if (busy) return <button {...button} aria-disabled onClick={(event) => event.preventDefault()} />;
  return <button {...button} />;
}
