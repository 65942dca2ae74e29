import { useState } from "react";
import { formatCount } from "../format.ts";

/** Tracks the stack of cursors up to the current page. A change in `filters` resets it to the first page. */
export function usePaging(first: number, ...filters: unknown[]) {
  const key = JSON.stringify(filters);
  const [cursorStack, setCursorStack] = useState({ key, cursors: [] as string[] });
  const cursors = cursorStack.key === key ? cursorStack.cursors : [];
  return {
    variables: { first, after: cursors.at(-1) },
    cursors,
    setCursors: (nextCursors: string[]) => setCursorStack({ key, cursors: nextCursors }),
  };
}

interface PaginationProps {
  offset: number;
  itemCount: number;
  totalCount: number;
  onPrevious?: () => void;
  onNext?: () => void;
}

function PaginationControls({ offset, itemCount, totalCount, onPrevious, onNext }: PaginationProps) {
  if (!onPrevious && !onNext) return null;
  return (
    <footer>
      <span className="muted">
        {formatCount(offset + 1)}–{formatCount(offset + itemCount)} of {formatCount(totalCount)}
      </span>
      <button disabled={!onPrevious} onClick={onPrevious}>
        Previous
      </button>
      <button disabled={!onNext} onClick={onNext}>
        Next
      </button>
    </footer>
  );
}

interface Connection {
  nodes: unknown[];
  totalCount: number;
  pageInfo: { hasNextPage: boolean; endCursor: string | null };
}

export function Pager({ paging, page }: { paging: ReturnType<typeof usePaging>; page: Connection }) {
  const { cursors, setCursors, variables } = paging;
  const nextCursor = page.pageInfo.hasNextPage ? page.pageInfo.endCursor : null;
  return (
    <PaginationControls
      offset={cursors.length * variables.first}
      itemCount={page.nodes.length}
      totalCount={page.totalCount}
      onPrevious={cursors.length > 0 ? () => setCursors(cursors.slice(0, -1)) : undefined}
      onNext={nextCursor ? () => setCursors([...cursors, nextCursor]) : undefined}
    />
  );
}

/** Paginates `items` on the client. */
export function useLocalPaging<T>(items: T[], pageSize: number) {
  const [offset, setOffset] = useState(0);
  const pageItems = items.slice(offset, offset + pageSize);
  const pager = (
    <PaginationControls
      offset={offset}
      itemCount={pageItems.length}
      totalCount={items.length}
      onPrevious={offset > 0 ? () => setOffset(offset - pageSize) : undefined}
      onNext={offset + pageSize < items.length ? () => setOffset(offset + pageSize) : undefined}
    />
  );
  return [pageItems, pager] as const;
}
