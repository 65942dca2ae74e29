"""A directory of gzip CSV files as one table, compared with other tools."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bulk_copy import ROW_COUNT, build_transfer, create_copy_case, measure_duckdb, measure_transfer
from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment
from file_formats import measure_sling_files
from measure import Job, measure_command
from peers.duckdb_jobs import connect
from tables import build_mixed_table


def create_directory_cases(file_count: int, env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())
    rows_per_file = -(-table.row_count // file_count)
    with tempfile.TemporaryDirectory() as directory:
        with connect(source=env.get_url("source")) as duckdb:
            duckdb.sql("CREATE TABLE items AS FROM source.items")
            for index in range(file_count):
                rows = f"FROM items WHERE id > {index * rows_per_file} AND id <= {(index + 1) * rows_per_file}"
                duckdb.sql(f"COPY ({rows} ORDER BY id) TO '{directory}/items_{index:05}.csv.gz'")
        pattern = "items_*.csv.gz"
        peers: dict[str, Job] = {
            "duckdb": lambda: measure_duckdb("load", Path(directory, pattern), env.get_url("destination")),
            "sling": partial(measure_sling_files, env, Path(directory)),
            "dlt": lambda: measure_command(
                "python", PEERS_DIRECTORY / "dlt_files.py", directory, env.get_url("destination")
            ),
        }
        # The peers only insert, as the first case does. The second also finds the last version of each key.
        for mode, settings in (("Append", {"disableDestLookup": True}), ("Upsert", {})):
            transfer = build_transfer() | {"sourceTable": pattern, **settings}
            counts = {"inserted": table.row_count}
            measure_build = partial(measure_transfer, transfer, counts, source=f"file:{directory}")
            title = f"{mode} {table.row_count:,} rows from {file_count:,} gzip CSV files"
            yield create_copy_case(env, title, table, measure_build, peers)


WORKLOADS: dict[str, Workload] = {
    "gzip-files": partial(create_directory_cases, 1_000),
    "many-files": partial(create_directory_cases, 10_000),
}
