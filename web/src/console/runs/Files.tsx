import { useEffect } from "react";
import { useQuery } from "urql";
import { graphql } from "../api.ts";
import { formatBytes, formatCount } from "../format.ts";
import { Badge, EmptyState, QueryStatus } from "../ui/feedback.tsx";
import { Card, Table } from "../ui/layout.tsx";
import { useLocalPaging } from "../ui/paging.tsx";

const RunFiles = graphql(`
  query RunFiles($id: ID!) { run(id: $id) { manifestUrl files { name url recordCount byteCount deliveryStatus deliveryError } } }
`);

/** Download URLs expire after 15 minutes. */
const URL_REFRESH_INTERVAL_MS = 5 * 60_000;

export function Files({ id, title }: { id: string; title: string }) {
  const [result, refresh] = useQuery({ query: RunFiles, variables: { id } });
  useEffect(() => {
    const refreshUrls = () => refresh();
    const timer = setInterval(refreshUrls, URL_REFRESH_INTERVAL_MS);
    addEventListener("focus", refreshUrls);
    return () => {
      clearInterval(timer);
      removeEventListener("focus", refreshUrls);
    };
  }, [refresh]);
  const { files, manifestUrl } = result.data?.run ?? {};
  const [pageFiles, pager] = useLocalPaging(files ?? [], 20);
  return (
    <Card
      title={title}
      toolbar={
        manifestUrl && (
          <a href={manifestUrl} download>
            Manifest
          </a>
        )
      }
    >
      <QueryStatus result={result} retry={refresh} />
      {files?.length === 0 && <EmptyState title="No files">This run produced no files.</EmptyState>}
      {pageFiles.length > 0 && (
        <Table headings={["File", "#Records", "#Size", "Delivery"]}>
          {pageFiles.map(({ name, url, recordCount, byteCount, deliveryStatus, deliveryError }) => (
            <tr key={name}>
              <td>
                {url ? (
                  <a href={url} download>
                    {name}
                  </a>
                ) : (
                  name
                )}
              </td>
              <td className="number">{formatCount(recordCount)}</td>
              <td className="number">{formatBytes(byteCount)}</td>
              <td>
                <Badge value={deliveryStatus} />
                <small>{deliveryError}</small>
              </td>
            </tr>
          ))}
        </Table>
      )}
      {pager}
    </Card>
  );
}
