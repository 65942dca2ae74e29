"""Transfers with other table layouts and settings, compared with reference implementations."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import reference_sql
from bulk_copy import (
    ROW_COUNT,
    build_transfer,
    create_copy_case,
    create_verified_case,
    measure_transfer,
    start_with_data_stores,
)
from cases import BuildJob, Case, Workload, create_sequential_cases
from environment import PEERS_DIRECTORY, Environment
from ferryline import ApiClient, Build
from measure import Job, Measurement, assert_equal, measure_command, measure_process
from reference_server import start_node_server
from tables import Table, build_mixed_table, build_random_sql

LATENCY_RUN_COUNT = 20


def create_layout_cases(label: str, build_table: Callable[[Environment], Table], env: Environment) -> Iterator[Case]:
    table = build_table(env)
    size = f"{table.row_count:,} rows, {label}"
    env.ensure_fixture("source", table.build_populate_sql())

    env.ensure_fixture("before", table.build_create_sql())
    measure_load = partial(measure_transfer, build_transfer(), {"inserted": table.row_count})
    reference_load = partial(reference_sql.measure_binary_copy, env)
    yield create_copy_case(env, f"Initial load of {size}", table, measure_load, {"plain": reference_load})

    env.ensure_fixture("before", replace(table, insert_order="n").build_stale_sql())
    measure_resync = partial(measure_transfer, build_transfer(), table.get_resync_counts())
    reference_resync = partial(reference_sql.measure_resync, env, table)
    yield create_copy_case(env, f"Re-sync {size}", table, measure_resync, {"plain": reference_resync})


def build_text_key_table(env: Environment) -> Table:
    return build_mixed_table(env.scale_count(ROW_COUNT)).with_columns(id=("text", "md5(n::text)"))


def build_composite_key_table(env: Environment) -> Table:
    table = replace(build_mixed_table(env.scale_count(ROW_COUNT)), key="region, id")
    return table.with_columns(id=("bigint", "n / 20"), region=("text", "'region-' || n % 20"))


def build_shuffled_table(env: Environment) -> Table:
    return replace(build_mixed_table(env.scale_count(ROW_COUNT)), insert_order="md5(n::text)")


def build_wide_table(env: Environment) -> Table:
    templates = [("integer", "{}"), ("text", "'value ' || {}"), ("numeric(12,2)", "{} / 100.0")]
    extra_columns = {}
    for index in range(10, 200):
        sql_type, template = templates[index % len(templates)]
        extra_columns[f"c{index}"] = (sql_type, template.format(build_random_sql(index, 1_000_000)))
    return build_mixed_table(env.scale_count(50_000)).with_columns(**extra_columns)


def build_large_value_table(env: Environment) -> Table:
    # Concatenated hashes, which PostgreSQL cannot compress.
    body = "(SELECT string_agg(encode(sha512(int8send(n << 20 | i)), 'hex'), '') FROM generate_series(1, 8192) i)"
    return build_mixed_table(env.scale_count(500)).with_columns(body=("text", body))


def create_tree_cases(env: Environment) -> Iterator[Case]:
    headers = replace(build_mixed_table(env.scale_count(200_000)), name="headers")
    lines = replace(build_mixed_table(headers.row_count * 5), name="lines")
    lines = lines.with_columns(header=("bigint", f"1 + {build_random_sql(0, headers.row_count)}"))
    create_index = "CREATE INDEX ON lines (header)"
    env.ensure_fixture("source", headers.build_populate_sql(), lines.build_populate_sql(), create_index)
    # Generated keys start far from the source's, so that a key copied by mistake is detected.
    generated_key = ("bigint GENERATED ALWAYS AS IDENTITY (START 1000000000)", "")
    env.ensure_fixture(
        "before",
        headers.with_columns(id=generated_key).build_create_sql(),
        lines.with_columns(id=generated_key, header=("bigint NOT NULL REFERENCES headers", "")).build_create_sql(),
        create_index,
    )
    links = [{"field": "header", "parentField": "id"}]
    child = build_transfer("lines", autogenerateKey=True, delete=True, sourceLinks=links, destinationLinks=links)
    del child["source"], child["destination"]
    columns = ", ".join(headers.format_non_key_columns(f"{table}.") for table in ("headers", "lines"))
    join_query = f"SELECT {columns} FROM headers LEFT JOIN lines ON header = headers.id"

    def load_and_resync(measure_run: Callable[[int], Measurement]) -> Iterator[Measurement]:
        """`measure_run` takes the expected number of inserted rows."""
        env.recreate_database("destination", template="before")
        yield measure_run(headers.row_count + lines.row_count)
        env.vacuum_and_checkpoint("destination")
        # A rewritten row gets a new xmin.
        versions_query = "SELECT xmin FROM headers UNION ALL SELECT xmin FROM lines"
        loaded_versions = env.compute_digest("destination", versions_query)
        yield measure_run(0)
        assert_equal("row versions", env.compute_digest("destination", versions_query), loaded_versions)
        expected_digest = env.compute_digest("source", join_query)
        assert_equal("destination digest", env.compute_digest("destination", join_query), expected_digest)

    def measure_build(build: Build) -> Iterator[Measurement]:
        def measure_run(expected_inserts: int) -> Measurement:
            with measure_process(server.pid) as measurement:
                counts = server.run_transfer("headers")
            written = [counts[name] for name in ("inserted", "updated", "deleted")]
            assert_equal("rows written", written, [expected_inserts, 0, 0])
            return measurement

        with start_with_data_stores(build) as server:
            server.create_transfer(build_transfer("headers", autogenerateKey=True, delete=True, subTransfers=[child]))
            yield from load_and_resync(measure_run)

    def measure_reference() -> Iterator[Measurement]:
        return load_and_resync(lambda _: reference_sql.measure_tree_sync(env, headers, lines))

    size = f"{headers.row_count:,} headers and {lines.row_count:,} lines with generated keys"
    titles = [f"Initial load of {size}", f"Unchanged re-sync of {size}"]
    yield from create_sequential_cases(titles, measure_build, measure_reference)


def create_digest_case(
    env: Environment, title: str, expected_digest: str, measure_build: BuildJob, measure_reference: Job
) -> Case:
    """Returns a case in which each contender must leave the destination table with `expected_digest`."""

    def verify() -> None:
        assert_equal("destination digest", env.compute_digest("destination", "TABLE items"), expected_digest)

    return create_verified_case(env, title, verify, measure_build, {"plain": measure_reference})


def create_expression_cases(env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    destination_table = table.with_columns(label=("text", ""), total=("double precision", ""))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", destination_table.build_create_sql())
    expressions = {"label": "row.name.toUpperCase() + ' / ' + row.customer", "total": "row.quantity * row.weight"}
    mappings = [{"destination": name, "expression": expression} for name, expression in expressions.items()]
    arguments = [env.get_url("source"), env.get_url("destination"), *expressions.values()]
    yield create_digest_case(
        env,
        f"Initial load of {table.row_count:,} rows with two expressions",
        env.compute_digest("source", "SELECT *, upper(name) || ' / ' || customer, quantity * weight FROM items"),
        partial(measure_transfer, build_transfer(fieldMappings=mappings), {"inserted": table.row_count}),
        partial(measure_command, "node", PEERS_DIRECTORY / "expressions.js", *arguments),
    )


def create_rejected_row_cases(env: Environment) -> Iterator[Case]:
    quantity = f"CASE WHEN n % 100 = 0 THEN 100000 ELSE {build_random_sql(4, 1000)} END"
    table = build_mixed_table(env.scale_count(ROW_COUNT)).with_columns(quantity=("integer", quantity))
    env.ensure_fixture("source", table.build_populate_sql())
    counts = {"inserted": table.row_count - table.row_count // 100, "rejected": table.row_count // 100}
    valid_digest = env.compute_digest("source", "SELECT * FROM items WHERE id % 100 <> 0")
    rejected_digest = env.compute_digest("source", "SELECT * FROM items WHERE id % 100 = 0")

    def measure_reference(condition: str) -> Measurement:
        measurement = reference_sql.measure_validated_load(env, table, condition)
        assert_equal(
            "digest of the rejected rows", env.compute_digest("destination", "TABLE rejected"), rejected_digest
        )
        return measurement

    for cause, sql_type, condition in (
        ("overflow their type", "smallint", "quantity BETWEEN -32768 AND 32767"),
        ("violate a CHECK", "integer CHECK (quantity < 1000)", "quantity < 1000"),
    ):
        env.ensure_fixture("before", table.with_columns(quantity=(sql_type, "")).build_create_sql())
        yield create_digest_case(
            env,
            f"Initial load of {table.row_count:,} rows, of which 1% {cause}",
            valid_digest,
            partial(measure_transfer, build_transfer(continueOnError=True), counts),
            partial(measure_reference, condition),
        )


def create_dry_run_cases(env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_stale_sql())
    counts = table.get_resync_counts()
    report_file = env.directory / "report.json"

    def measure_reference() -> Measurement:
        measurement = reference_sql.measure_dry_run(env, table, report_file)
        report = json.loads(report_file.read_text())
        expected = [counts["inserted"], counts["updated"], min(1000, sum(counts.values()))]
        assert_equal("report", [report["inserted"], report["updated"], len(report["changes"])], expected)
        return measurement

    yield create_digest_case(
        env,
        f"Dry run of a re-sync of {table.row_count:,} rows",
        env.compute_digest("before", "TABLE items"),
        partial(measure_transfer, build_transfer(), counts, dry_run=True),
        measure_reference,
    )


def create_latency_cases(env: Environment) -> Iterator[Case]:
    table = build_mixed_table(10)
    env.recreate_database("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())

    def measure_runs(server: ApiClient, sync_table: Callable[[ApiClient], int]) -> Measurement:
        """`sync_table` returns the number of rows that it updated."""
        total = Measurement(operation_count=LATENCY_RUN_COUNT)
        sync_table(server)
        for _ in range(LATENCY_RUN_COUNT):
            env.execute_sql("source", "UPDATE items SET quantity = quantity + 1")
            with measure_process(server.pid) as measurement:
                assert_equal("rows updated", sync_table(server), table.row_count)
            total.seconds += measurement.seconds
            total.peak_bytes = measurement.peak_bytes
        return total

    def measure_build(build: Build) -> Measurement:
        with start_with_data_stores(build) as server:
            server.create_transfer(build_transfer())
            return measure_runs(server, lambda server: server.run_transfer("items")["updated"])

    def measure_node(sync_table: Callable[[ApiClient], int]) -> Measurement:
        merge_sql = reference_sql.build_merge_sql(table, "json_populate_recordset(null::items, $1)")
        urls = [env.get_url("destination"), env.get_url("source")]
        with (
            tempfile.TemporaryDirectory() as directory,
            start_node_server("sync.js", *urls, merge_sql, f"{directory}/runs.db") as server,
        ):
            return measure_runs(server, sync_table)

    peers: dict[str, Job] = {
        "plain": lambda: measure_node(lambda server: server.execute("query wait", id=server.execute("mutation start"))),
        "bare": lambda: measure_node(lambda server: server.execute("mutation sync")),
    }
    yield create_copy_case(env, "Ten changed rows, from mutation to final event", table, measure_build, peers)


WORKLOADS: dict[str, Workload] = {
    # These two come first, so that they reuse the source fixture of the round trips, which run before them.
    "expressions": create_expression_cases,
    "dry-run": create_dry_run_cases,
    "text-key": partial(create_layout_cases, "text key", build_text_key_table),
    "composite-key": partial(create_layout_cases, "composite key", build_composite_key_table),
    "shuffled": partial(create_layout_cases, "shuffled source", build_shuffled_table),
    "many-columns": partial(create_layout_cases, "200 columns", build_wide_table),
    "large-values": partial(create_layout_cases, "1 MB values", build_large_value_table),
    "tree": create_tree_cases,
    "bad-rows": create_rejected_row_cases,
    "latency": create_latency_cases,
}
