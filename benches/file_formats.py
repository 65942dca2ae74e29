"""Workbooks and large compressed files: their speed beside other tools, and their memory."""

import gzip
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import xlsxwriter

from bulk_copy import ROW_COUNT, build_transfer, create_copy_case, measure_sling_command, measure_transfer
from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment
from ferryline import Build
from measure import Job, Measurement, assert_equal, measure_command
from peers.duckdb_jobs import connect
from tables import Table, build_mixed_table

WORKBOOK_ROW_COUNT = 200_000
FULL_SHEET_ROW_COUNT = 1_048_575
LARGE_CSV_BYTES = 2_000_000_000


def build_sheet_table(row_count: int) -> Table:
    """A cell has no time zone."""
    table = build_mixed_table(min(row_count, FULL_SHEET_ROW_COUNT))
    return table.with_columns(changed=("timestamp", f"{table.columns['changed'][1]} AT TIME ZONE 'UTC'"))


def write_workbook(env: Environment, table: Table, file: Path) -> None:
    """Writes the source's rows with shared strings, as Excel does."""
    with connect(source=env.get_url("source")) as duckdb, xlsxwriter.Workbook(file) as workbook:
        codes = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss"}
        formats = [
            workbook.add_format({"num_format": codes.get(kind, "General")}) for kind, _ in table.columns.values()
        ]
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, list(table.columns))
        for row_index, row in enumerate(duckdb.sql("FROM source.items ORDER BY id").fetchall(), start=1):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value, formats[column_index])


def measure_sling_files(env: Environment, path: Path) -> Measurement:
    flags = ["--src-stream", f"file://{path}", "--tgt-object", "public.items", "--mode", "truncate"]
    return measure_sling_command(env, *flags, direct_insert=True, source_url="file://")


def create_workbook_cases(env: Environment) -> Iterator[Case]:
    table = build_sheet_table(env.scale_count(WORKBOOK_ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "items.xlsx")
        write_workbook(env, table, file)
        peers: dict[str, Job] = {
            name: partial(measure_command, "python", PEERS_DIRECTORY / script, file, env.get_url("destination"))
            for name, script in (("duckdb", "duckdb_xlsx.py"), ("dlt", "dlt_files.py"))
        }
        peers["sling"] = partial(measure_sling_files, env, file)
        transfer = build_transfer(sourceTable=file.name, disableDestLookup=True)
        measure_build = partial(measure_transfer, transfer, {"inserted": table.row_count}, source=f"file:{directory}")
        yield create_copy_case(env, f"Append {table.row_count:,} rows from a workbook", table, measure_build, peers)


def create_full_sheet_cases(env: Environment) -> Iterator[Case]:
    """Measures memory, so it has no peer."""
    table = build_sheet_table(env.scale_count(FULL_SHEET_ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())
    counts = {"inserted": table.row_count}
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "items.xlsx")

        def measure_export(build: Build) -> Measurement:
            transfer = build_transfer(destinationTable=file.name)
            measurement = measure_transfer(transfer, counts, build, destination=f"file:{directory}")
            with zipfile.ZipFile(file) as archive:
                row_count = archive.read("xl/worksheets/sheet1.xml").count(b"</row>")
            assert_equal("rows of the sheet", row_count, table.row_count + 1)
            return measurement

        yield Case(f"Write a sheet of {table.row_count:,} rows", measure_export)
        write_workbook(env, table, file)
        transfer = build_transfer(sourceTable=file.name)
        measure_build = partial(measure_transfer, transfer, counts, source=f"file:{directory}")
        yield create_copy_case(env, f"Load a sheet of {table.row_count:,} rows", table, measure_build, {})


def create_large_gzip_cases(env: Environment) -> Iterator[Case]:
    """Measures memory, so it has no peer. The file repeats one gzip member, and so needs no large source table."""
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    export_command = env.build_psql_command("source", "COPY items TO STDOUT (FORMAT csv)")
    rows = subprocess.run(export_command, capture_output=True, check=True).stdout
    member_count = -(-env.scale_count(LARGE_CSV_BYTES) // len(rows))
    expected_sum = int(env.execute_sql("source", "SELECT sum(quantity) FROM items")) * member_count
    row_count = table.row_count * member_count
    with tempfile.TemporaryDirectory() as directory:
        header = gzip.compress(f"{','.join(table.columns)}\n".encode())
        Path(directory, "items.csv.gz").write_bytes(header + gzip.compress(rows, compresslevel=1) * member_count)

        def measure_conversion(build: Build) -> Measurement:
            transfer = build_transfer(sourceTable="items.csv.gz", destinationTable="items.parquet")
            url = f"file:{directory}"
            measurement = measure_transfer(transfer, {"inserted": row_count}, build, source=url, destination=url)
            with connect() as connection:
                query = f"SELECT count(*), sum(quantity::int) FROM '{directory}/items.parquet'"
                actual = connection.execute(query).fetchone()
            assert_equal("count and sum", actual, (row_count, expected_sum))
            return measurement

        yield Case(
            f"Convert a gzip file of {len(rows) * member_count / 1e9:.1f} GB of CSV to Parquet", measure_conversion
        )


WORKLOADS: dict[str, Workload] = {
    "xlsx": create_workbook_cases,
    "full-sheet": create_full_sheet_cases,
    "large-gzip": create_large_gzip_cases,
}
