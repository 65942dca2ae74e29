import { useEffect, useRef } from "react";
import { formatEnum } from "../format.ts";

interface ControlProps<T> {
  label: string;
  value: T;
  onChange: (value: T) => void;
}

/** A search input that the `/` key focuses. */
export function SearchInput({ label, value, onChange }: ControlProps<string>) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    function onKeyDown(event: KeyboardEvent) {
      if (event.key !== "/" || event.target === input.current) return;
      event.preventDefault();
      input.current?.focus();
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      aria-keyshortcuts="/"
      placeholder={`${label} ( / )`}
      value={value}
      onChange={(event) => onChange(event.target.value)}
    />
  );
}

/** Selects one of `options`, or null for no filter. */
export function EnumFilter<T extends string>({
  label,
  value,
  onChange,
  options,
}: ControlProps<T | null> & { options: readonly T[] }) {
  return (
    <select aria-label={label} value={value ?? ""} onChange={(event) => onChange((event.target.value as T) || null)}>
      <option value="">Any {label.toLowerCase()}</option>
      {options.map((option) => (
        <option key={option} value={option}>
          {formatEnum(option)}
        </option>
      ))}
    </select>
  );
}

export function ToggleGroup<T extends string>({
  label,
  value,
  onChange,
  options,
}: ControlProps<T> & { options: readonly T[] }) {
  return (
    <div className="switch" role="group" aria-label={label}>
      {options.map((option) => (
        <button key={option} aria-pressed={option === value} onClick={() => onChange(option)}>
          {option}
        </button>
      ))}
    </div>
  );
}
