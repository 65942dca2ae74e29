"""Sorted and filtered pages of a catalog with many transfers and runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cases import Case, Workload, create_sequential_cases
from catalog import TRANSFER_COUNT, format_size
from environment import Environment
from ferryline import ApiClient, Build, Json
from measure import Measurement, assert_equal, measure_process
from transfer_trees import restore_catalog

RUN_COUNT = 400_000
PAGE_SIZE = 50
PAGE_COUNT = 10
PROGRESS = (
    '{"phase":null,"percent":100,"parts":[],"warnings":[],'
    '"counts":{"read":0,"inserted":0,"updated":0,"unchanged":0,"deleted":0,"rejected":0}}'
)
# The roots take turns, in an order that differs from that of their codes. One run in seven fails.
SET_SEARCH_PATH = "SET search_path = ferryline"
INSERT_RUNS = """
    WITH roots AS (
        SELECT id, code, row_number() OVER (ORDER BY md5(code)) - 1 AS turn, count(*) OVER () AS root_count
        FROM transfers WHERE parent_id IS NULL
    ), numbered AS (
        SELECT roots.*, n, localtimestamp - interval '2 days' + n * interval '10 ms' AS created_at
        FROM roots, generate_series(turn, {run_count} - 1, root_count) n
    )
    INSERT INTO runs (kind, subject, subject_key, dry_run, parameters, row_scopes, started_by, status, attempt,
        stop_requested, progress, sequence, created_at, started_at, finished_at)
    SELECT '"TRANSFER"', code, id::text, false, 'null', '[]', 'schedule',
        CASE WHEN n % 7 = 0 THEN '"FAILED"' ELSE '"SUCCEEDED"' END, 1, false, '{progress}', 1,
        created_at, created_at, created_at
    FROM numbered ORDER BY n"""
# The code of a transfer starts with that of its root, which has seven characters.
TRANSFERS_WITH_LAST_RUNS = """transfers JOIN (
    SELECT DISTINCT ON (subject) subject, status AS run_status, created_at AS run_at FROM runs ORDER BY subject, id DESC
    ) last_runs ON subject = left(code, 7)"""
CODE = 'code COLLATE "C"'
LATEST_RUN_FIRST = "orderBy: {field: LAST_RUN_AT, direction: DESC}"


@dataclass
class Listing:
    title: str
    field: str
    arguments: str
    selection: str
    """The fields of each node. The first identifies it."""
    expected_sql: str
    """Selects that first field of all nodes, in the order of paging."""
    is_backward: bool = False


def select_codes(order: str, condition: str = "true") -> str:
    return f"SELECT code FROM {TRANSFERS_WITH_LAST_RUNS} WHERE {condition} ORDER BY {order}"


LISTINGS = [
    Listing("Flat, by code", "flattenedTransfers", "orderBy: {field: CODE}", "code", select_codes(CODE)),
    # All transfers have the same status, so every comparison goes on to the codes.
    Listing(
        "Flat, by status, backward",
        "flattenedTransfers",
        "orderBy: {field: STATUS}",
        "code status",
        select_codes(f"{CODE} DESC"),
        is_backward=True,
    ),
    Listing(
        "Flat, by time of change",
        "flattenedTransfers",
        "orderBy: {field: UPDATED_AT, direction: DESC}",
        "code updatedAt",
        select_codes(f"updated_at DESC, {CODE} DESC"),
    ),
    Listing(
        "Flat, by last run",
        "flattenedTransfers",
        LATEST_RUN_FIRST,
        "code lastRun { status }",
        select_codes(f"run_at DESC, {CODE} DESC"),
    ),
    Listing(
        "Failed main transfers with five runs each",
        "transfers",
        f"lastRunStatus: FAILED, {LATEST_RUN_FIRST}",
        "code runs(first: 5) { nodes { status } }",
        select_codes("run_at DESC", """parent_id IS NULL AND run_status = '"FAILED"'"""),
    ),
    Listing(
        "Failed runs with their transfers, backward",
        "runs",
        "status: FAILED",
        "id transfer { code }",
        """SELECT 'run_' || id FROM runs WHERE status = '"FAILED"' ORDER BY runs.id""",
        is_backward=True,
    ),
]


def measure_listing(env: Environment, server: ApiClient, listing: Listing) -> Measurement:
    size, position, edge = ("last", "before", "start") if listing.is_backward else ("first", "after", "end")
    query = f"""query($cursor: String) {{
        {listing.field}({listing.arguments}, {size}: {PAGE_SIZE}, {position}: $cursor) {{
            totalCount nodes {{ {listing.selection} }} pageInfo {{ {edge}Cursor }} }} }}"""
    expected = env.execute_sql("catalog", SET_SEARCH_PATH, listing.expected_sql).splitlines()
    # The first request after a start parses the definitions, and loads the last runs.
    server.execute(query)
    pages: list[Json] = []
    with measure_process(server.pid) as measurement:
        while len(pages) < PAGE_COUNT and len(pages) * PAGE_SIZE < len(expected):
            pages.append(server.execute(query, cursor=pages[-1]["pageInfo"][f"{edge}Cursor"] if pages else None))
    key = listing.selection.split()[0]
    keys = [node[key] for page in pages for node in page["nodes"][:: -1 if listing.is_backward else 1]]
    assert_equal("nodes", keys, expected[: PAGE_COUNT * PAGE_SIZE])
    assert_equal("totalCount", pages[-1]["totalCount"], len(expected))
    measurement.operation_count = len(pages)
    return measurement


def create_sorting_cases(env: Environment) -> Iterator[Case]:
    run_count = env.scale_count(RUN_COUNT)

    def measure(build: Build) -> Iterator[Measurement]:
        start = restore_catalog(build, env.scale_count(TRANSFER_COUNT))
        env.execute_sql("catalog", SET_SEARCH_PATH, INSERT_RUNS.format(run_count=run_count, progress=PROGRESS))
        env.vacuum_and_checkpoint("catalog")
        with start as server:
            for listing in LISTINGS:
                yield measure_listing(env, server, listing)

    titles = [f"{listing.title}: one page among {format_size(env)} and {run_count:,} runs" for listing in LISTINGS]
    for case in create_sequential_cases(titles, measure, lambda: iter(())):
        yield replace(case, peers={})


WORKLOADS: dict[str, Workload] = {"sorting": create_sorting_cases}
