"""Round trips from PostgreSQL to another data store and back. Comparing the final table verifies every step."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bulk_copy import ROW_COUNT, build_transfer, measure_duckdb, measure_transfer, run_on_new_destination
from cases import Case, Workload, create_sequential_cases
from environment import Environment, start_mariadb
from ferryline import Build
from measure import Job, Measurement, assert_equal, capture_output, measure_command
from reference_sql import Command, measure_pipe
from tables import Table, build_mixed_table

# Neither SQLite nor MariaDB parses PostgreSQL's text format for booleans and time zones.
PORTABLE_QUERY = """SELECT id, customer, name, email, quantity, price, weight, active::int, due,
    changed AT TIME ZONE 'UTC' FROM items"""
TOTALS_QUERY = "SELECT count(*), sum(quantity) FROM items"
MAKE_STALE_SQL = "DELETE FROM items WHERE id % 100 = 0; UPDATE items SET quantity = quantity + 1 WHERE id % 100 = 50"


@dataclass
class Database:
    """A database other than PostgreSQL, with reference commands that use its command-line client."""

    name: str
    url: str
    build_command: Callable[[str], Command]
    copy_out_options: str
    """The COPY options that produce the input of `load_command` and `resync_command`."""
    load_command: Command
    resync_command: Command
    copy_in_options: str
    """The COPY options that parse the client's output."""


def prepare_table(env: Environment) -> Table:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())
    return table


def build_titles(table: Table, store_name: str, *outbound_jobs: str) -> list[str]:
    outbound = [f"{job} {table.row_count:,} rows from PostgreSQL into {store_name}" for job in outbound_jobs]
    return [*outbound, f"Load {table.row_count:,} rows from {store_name} into PostgreSQL"]


def create_database_cases(env: Environment, table: Table, database: Database) -> Iterator[Case]:
    def run_round_trip(load: Job, resync: Job, load_back: Job) -> Iterator[Measurement]:
        capture_output(*database.build_command("DROP TABLE IF EXISTS items"))
        yield load()
        # Without this check, the re-sync could hide an incomplete load.
        totals = capture_output(*database.build_command(TOTALS_QUERY)).replace(",", " ").split()
        assert_equal("totals", totals, env.execute_sql("source", TOTALS_QUERY).split("|"))
        capture_output(*database.build_command(MAKE_STALE_SQL))
        yield resync()
        yield run_on_new_destination(env, partial(table.assert_copied, env), load_back)

    def measure_build(build: Build) -> Iterator[Measurement]:
        transfer = build_transfer()
        load_counts = {"inserted": table.row_count}
        return run_round_trip(
            lambda: measure_transfer(transfer, load_counts, build, destination=database.url),
            lambda: measure_transfer(transfer, table.get_resync_counts(), build, destination=database.url),
            lambda: measure_transfer(transfer, load_counts, build, source=database.url),
        )

    def measure_reference() -> Iterator[Measurement]:
        copy_out = env.build_psql_command("source", f"COPY ({PORTABLE_QUERY}) TO STDOUT ({database.copy_out_options})")
        copy_in_sql = f"COPY items FROM STDIN ({database.copy_in_options})"
        copy_in = env.build_psql_command("destination", "SET timezone = 'UTC'", copy_in_sql)
        return run_round_trip(
            lambda: measure_pipe(copy_out, database.load_command),
            lambda: measure_pipe(copy_out, database.resync_command),
            lambda: measure_pipe(database.build_command("SELECT * FROM items"), copy_in),
        )

    titles = build_titles(table, database.name, "Load", "Re-sync")
    return create_sequential_cases(titles, measure_build, measure_reference)


def create_sqlite_cases(env: Environment) -> Iterator[Case]:
    table = prepare_table(env)
    file = env.directory / "items.db"
    sqlite_table = table.with_columns(id=("integer", ""))

    def build_command(*statements: str) -> Command:
        return ["sqlite3", "-bail", "-csv", str(file), *statements]

    def build_import_statements(schema: str, name: str) -> list[str]:
        # `.import` has no representation for NULL.
        return [f".import --schema {schema} /dev/stdin {name}", f"UPDATE {name} SET due = NULL WHERE due = ''"]

    columns = table.format_non_key_columns()
    new_values = table.format_non_key_columns("excluded.")
    upsert = f"""INSERT INTO items SELECT * FROM fresh WHERE true
        ON CONFLICT DO UPDATE SET ({columns}) = ({new_values}) WHERE ({columns}) IS NOT ({new_values})"""
    create_staging = f"CREATE TEMPORARY TABLE fresh ({sqlite_table.format_column_definitions()})"
    load = build_command("BEGIN", sqlite_table.build_create_sql(), *build_import_statements("main", "items"), "COMMIT")
    resync = build_command(create_staging, *build_import_statements("temp", "fresh"), upsert)
    database = Database("SQLite", f"sqlite:{file}", build_command, "FORMAT csv", load, resync, "FORMAT csv")
    yield from create_database_cases(env, table, database)


def create_mariadb_cases(env: Environment) -> Iterator[Case]:
    table = prepare_table(env)
    mariadb_table = table.with_columns(changed=("datetime(6)", ""))
    collation = "COLLATE utf8mb4_nopad_bin"
    load_data = "LOAD DATA LOCAL INFILE '/dev/stdin' INTO TABLE"
    upsert = f"""INSERT INTO items SELECT fresh.* FROM fresh LEFT JOIN items stale USING (id)
        WHERE NOT ({table.format_non_key_columns("stale.")}) <=> ({table.format_non_key_columns("fresh.")})
        ON DUPLICATE KEY UPDATE {", ".join(f"items.{name} = VALUES({name})" for name in table.columns)}"""
    create_staging = f"CREATE TEMPORARY TABLE fresh ({mariadb_table.format_column_definitions()}) ENGINE MyISAM"
    with start_mariadb(env.directory) as port:

        def build_command(sql: str) -> Command:
            address = ["--no-defaults", "--host=127.0.0.1", f"--port={port}", "--user=root", "--database=test"]
            return ["mariadb", *address, "--local-infile", "--quick", "--batch", "--skip-column-names", "-e", sql]

        load = build_command(f"{mariadb_table.build_create_sql()} {collation}; {load_data} items")
        resync = build_command(f"{create_staging} {collation}; {load_data} fresh; {upsert}")
        url = f"mysql://root@127.0.0.1:{port}/test"
        database = Database("MariaDB", url, build_command, "FORMAT text", load, resync, "NULL 'NULL'")
        yield from create_database_cases(env, table, database)


def create_file_cases(extension: str, env: Environment) -> Iterator[Case]:
    table = prepare_table(env)
    counts = {"inserted": table.row_count}

    def run_round_trip(
        write_file: Callable[[Path], Measurement], load_file: Callable[[Path], Measurement]
    ) -> Iterator[Measurement]:
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, f"items.{extension}")
            yield write_file(file)
            yield run_on_new_destination(env, partial(table.assert_copied, env), partial(load_file, file))

    def measure_build(build: Build) -> Iterator[Measurement]:
        def write_file(file: Path) -> Measurement:
            transfer = build_transfer(destinationTable=file.name)
            return measure_transfer(transfer, counts, build, destination=f"file:{file.parent}")

        def load_file(file: Path) -> Measurement:
            transfer = build_transfer(sourceTable=file.name)
            return measure_transfer(transfer, counts, build, source=f"file:{file.parent}")

        return run_round_trip(write_file, load_file)

    def measure_psql(database: str, direction: str, file: Path) -> Measurement:
        return measure_command(*env.build_psql_command(database, f"\\copy items {direction} '{file}' CSV HEADER"))

    def measure_reference() -> Iterator[Measurement]:
        if extension == "csv":
            return run_round_trip(partial(measure_psql, "source", "TO"), partial(measure_psql, "destination", "FROM"))
        return run_round_trip(
            lambda file: measure_duckdb("export", env.get_url("source"), file),
            lambda file: measure_duckdb("load", file, env.get_url("destination")),
        )

    titles = build_titles(table, f"a .{extension} file", "Load")
    yield from create_sequential_cases(titles, measure_build, measure_reference)


WORKLOADS: dict[str, Workload] = {
    "sqlite-store": create_sqlite_cases,
    "mariadb-store": create_mariadb_cases,
    "csv-store": partial(create_file_cases, "csv"),
    "parquet-store": partial(create_file_cases, "parquet"),
}
