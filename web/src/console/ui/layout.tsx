import { type ReactNode, useEffect, useId, useRef } from "react";

interface PageProps {
  title: string;
  back?: { href: string; label: string };
  badge?: ReactNode;
  subtitle?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, back, badge, subtitle, actions, children }: PageProps) {
  const heading = useRef<HTMLHeadingElement>(null);
  // Moves focus and scroll position to the top on navigation, as a page load does, for keyboards and screen readers.
  useEffect(() => {
    heading.current?.focus();
    scrollTo(0, 0);
  }, []);
  useEffect(() => void (document.title = `${title} · Ferryline`), [title]);
  return (
    <>
      <header className="page-head">
        <div>
          {back && (
            <a className="back" href={back.href}>
              {back.label}
            </a>
          )}
          <div className="row">
            <h1 ref={heading} tabIndex={-1}>
              {title}
            </h1>
            {badge}
          </div>
          {subtitle && <p className="muted">{subtitle}</p>}
        </div>
        <div className="row">{actions}</div>
      </header>
      {children}
    </>
  );
}

export function Card({ title, toolbar, children }: { title?: string; toolbar?: ReactNode; children: ReactNode }) {
  const id = useId();
  return (
    <section className="card" aria-labelledby={title && id}>
      {(title ?? toolbar) && (
        <header>
          {title && <h2 id={id}>{title}</h2>}
          {toolbar}
        </header>
      )}
      {children}
    </section>
  );
}

/** Omits the properties whose value is falsy. */
export function PropertyList({ properties }: { properties: Record<string, ReactNode> }) {
  return (
    <dl className="properties">
      {Object.entries(properties).map(([name, value]) =>
        value ? (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ) : null,
      )}
    </dl>
  );
}

/** A heading with the prefix `#` marks a numeric column. */
export function Table({ headings, children }: { headings: string[]; children: ReactNode }) {
  return (
    <div className="scroll">
      <table>
        <thead>
          <tr>
            {headings.map((name) => (
              <th key={name} className={name.startsWith("#") ? "number" : undefined}>
                {name.replace(/^#/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

/** Renders `value` as JSON, so that null, "null" and "" are distinguishable. */
export function JsonValue({ value = null }: { value: unknown }) {
  return <code className={value === null ? "muted" : undefined}>{JSON.stringify(value)}</code>;
}
