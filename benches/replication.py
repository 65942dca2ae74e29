"""Replication of a whole database, and the load of a table that the run creates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import reference_sql
from bulk_copy import ROW_COUNT, build_transfer, create_verified_case, measure_sling_command, measure_transfer
from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment
from ferryline import Json
from measure import Job, Measurement, assert_equal, measure_command
from tables import Table, build_mixed_table

LARGE_TABLE_COUNT = 4
LARGE_ROW_COUNT = 250_000
SMALL_TABLE_COUNT = 96
SMALL_ROW_COUNT = 500
MANY_TABLE_COUNT = 2_000
REPLICATION_TRANSFER: Json = {
    "code": "database",
    "description": "Benchmark",
    "source": "source",
    "destination": "destination",
    "sourceTables": {"include": ["*"]},
}


def build_numbered_tables(table: Table, prefix: str, count: int) -> list[Table]:
    return [replace(table, name=f"{prefix}_{index}") for index in range(count)]


def assert_tables_copied(env: Environment, tables: list[Table]) -> None:
    # One query covers several tables, since each query starts a client.
    chunk_size = 50
    for start in range(0, len(tables), chunk_size):
        chunk = tables[start : start + chunk_size]
        query = " UNION ALL ".join(f"SELECT '{t.name}', r::text FROM ({t.build_select_sql()}) r" for t in chunk)
        actual = env.compute_digest("destination", query)
        assert_equal(f"digest of {chunk[0].name} and later tables", actual, env.compute_digest("source", query))


def measure_pg_dump(env: Environment) -> Measurement:
    restore = [*env.build_psql_command("destination"), "--single-transaction", "--file=-"]
    return reference_sql.measure_pipe(["pg_dump", env.get_url("source")], restore)


def measure_sling_database(env: Environment) -> Measurement:
    flags = ["--src-stream", "public.*", "--tgt-object", "public.{stream_table}", "--mode", "full-refresh"]
    return measure_sling_command(env, *flags, direct_insert=True)


def measure_dlt_database(env: Environment) -> Measurement:
    script = PEERS_DIRECTORY / "dlt_database.py"
    return measure_command("python", script, env.get_url("source"), env.get_url("destination"))


def create_database_cases(env: Environment, tables: list[Table], peers: dict[str, Job]) -> Iterator[Case]:
    row_count = sum(table.row_count for table in tables)
    size = f"{len(tables):,} tables with {row_count:,} rows"
    verify = partial(assert_tables_copied, env, tables)
    # A file holds the statements, since 2,000 of them exceed the limit of a command line.
    script = env.directory / f"populate-{len(tables)}.sql"
    script.write_text("".join(f"{table.build_populate_sql()};\n" for table in tables))
    populate = f"\\include {script}"
    env.ensure_fixture("source", populate)

    env.ensure_fixture("before")
    measure_load = partial(measure_transfer, REPLICATION_TRANSFER, {"inserted": row_count})
    yield create_verified_case(env, f"Replicate {size} into an empty database", verify, measure_load, peers)

    env.ensure_fixture("before", populate)
    expected_counts = {"read": row_count, "inserted": 0, "updated": 0, "deleted": 0}
    measure_rerun = partial(measure_transfer, REPLICATION_TRANSFER | {"delete": True}, expected_counts)
    yield create_verified_case(env, f"Replicate {size} with nothing changed", verify, measure_rerun, {})


def create_mixed_database_cases(env: Environment) -> Iterator[Case]:
    large_table = build_mixed_table(env.scale_count(LARGE_ROW_COUNT)).with_columns(id=("text", "md5(n::text)"))
    tables = build_numbered_tables(large_table, "large", LARGE_TABLE_COUNT)
    tables += build_numbered_tables(build_mixed_table(env.scale_count(SMALL_ROW_COUNT)), "small", SMALL_TABLE_COUNT)
    peers: dict[str, Job] = {
        "psql": partial(measure_pg_dump, env),
        "sling": partial(measure_sling_database, env),
        "dlt": partial(measure_dlt_database, env),
    }
    yield from create_database_cases(env, tables, peers)


def create_many_table_cases(env: Environment) -> Iterator[Case]:
    """Measures the cost and the memory of each table, so it has no peer."""
    tables = build_numbered_tables(build_mixed_table(10), "tiny", env.scale_count(MANY_TABLE_COUNT))
    yield from create_database_cases(env, tables, {})


def create_new_table_cases(env: Environment) -> Iterator[Case]:
    table = replace(build_mixed_table(env.scale_count(ROW_COUNT)), insert_order="md5(n::text)")
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before")

    def measure_copy_into_keyed_table() -> Measurement:
        env.execute_sql("destination", table.build_create_sql())
        return reference_sql.measure_binary_copy(env)

    yield create_verified_case(
        env,
        f"Load {table.row_count:,} shuffled rows into a new table",
        partial(table.assert_copied, env),
        partial(measure_transfer, build_transfer(), {"inserted": table.row_count}),
        {"psql": measure_copy_into_keyed_table},
    )


WORKLOADS: dict[str, Workload] = {
    "database": create_mixed_database_cases,
    "many-tables": create_many_table_cases,
    "new-table": create_new_table_cases,
}
