"""Re-sync, initial load and export, compared with other data integration tools."""

import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cases import BuildJob, Case, Workload
from environment import PEERS_DIRECTORY, Environment
from ferryline import ApiClient, Build, Json
from measure import Job, Measurement, assert_equal, measure_command, measure_process
from peers.duckdb_jobs import connect
from reference_sql import measure_binary_copy
from tables import Table, build_mixed_table

ROW_COUNT = 1_000_000
INGESTR_SPLIT_FLAGS = ["--extract-partition-by=id", "--extract-partition-interval=100000"]


def build_transfer(table: str = "items", **settings: object) -> Json:
    endpoints = {"source": "source", "sourceTable": table, "destination": "destination", "destinationTable": table}
    return {"code": table, "description": "Benchmark", "allFields": True, **endpoints, **settings}


@contextmanager
def start_with_data_stores(build: Build, **urls: str) -> Iterator[ApiClient]:
    """Saves the data stores `source` and `destination`: the databases of those names, unless `urls` overrides them."""
    with build.start() as server:
        for name in ("source", "destination"):
            server.save_data_store(name, urls.get(name) or build.env.get_url(name))
        yield server


def measure_transfer(
    transfer: Json, expected_counts: Json, build: Build, dry_run: bool = False, **urls: str
) -> Measurement:
    with start_with_data_stores(build, **urls) as server:
        server.create_transfer(transfer)
        with measure_process(server.pid) as measurement:
            counts = server.run_transfer(transfer["code"], dry_run)
    assert_equal("counts", {name: counts[name] for name in expected_counts}, expected_counts)
    return measurement


def run_on_new_destination(env: Environment, verify: Callable[[], None], job: Job) -> Measurement:
    """Recreates the database `destination` from the template `before`, then calls `job` and `verify`."""
    env.recreate_database("destination", template="before")
    measurement = job()
    verify()
    return measurement


def create_verified_case(
    env: Environment, title: str, verify: Callable[[], None], measure_build: BuildJob, peers: dict[str, Job]
) -> Case:
    """Returns a case whose contenders all run through `run_on_new_destination`."""
    run = partial(run_on_new_destination, env, verify)
    return Case(
        title,
        lambda build: run(partial(measure_build, build)),
        {name: partial(run, job) for name, job in peers.items()},
    )


def create_copy_case(
    env: Environment, title: str, table: Table, measure_build: BuildJob, peers: dict[str, Job]
) -> Case:
    """Returns a case in which each contender must leave `table` equal in the source and the destination."""
    return create_verified_case(env, title, partial(table.assert_copied, env), measure_build, peers)


def measure_ingestr(env: Environment, destination_url: str, *flags: str) -> Measurement:
    source_flags = [f"--source-uri={env.get_url('source')}", "--source-table=public.items"]
    batch_flags = ["--yes", "--progress=log", "--no-load-timestamp"]
    return measure_command("ingestr", "ingest", *source_flags, *batch_flags, f"--dest-uri={destination_url}", *flags)


def measure_sling_command(
    env: Environment, *flags: str, direct_insert: bool, source_url: str | None = None
) -> Measurement:
    [binary] = Path(sysconfig.get_path("purelib")).glob("sling_*/bin/sling*")
    connection_flags = ["--src-conn", source_url or env.get_url("source"), "--tgt-conn", env.get_url("destination")]
    setting = f"SLING_DIRECT_INSERT={str(direct_insert).lower()}"
    return measure_command("env", setting, binary, "run", *connection_flags, *flags)


def measure_sling(env: Environment, *flags: str, direct_insert: bool = False) -> Measurement:
    table_flags = ["--src-stream", "public.items", "--tgt-object", "public.items"]
    return measure_sling_command(env, *table_flags, *flags, direct_insert=direct_insert)


def measure_duckdb(job: str, source: str | Path, destination: str | Path) -> Measurement:
    return measure_command("python", PEERS_DIRECTORY / "duckdb_jobs.py", job, source, destination)


def measure_dlt(env: Environment, job: str) -> Measurement:
    script = PEERS_DIRECTORY / "dlt_load.py"
    return measure_command("python", script, job, env.get_url("source"), env.get_url("destination"))


def create_resync_cases(env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_stale_sql())
    destination_url = env.get_url("destination")
    merge_flags = ["--dest-table=public.items", "--incremental-strategy=merge", "--primary-key=id"]
    peers: dict[str, Job] = {
        "duckdb": lambda: measure_duckdb("resync", env.get_url("source"), destination_url),
        "ingestr": lambda: measure_ingestr(env, destination_url, *merge_flags),
        "ingestr-split": lambda: measure_ingestr(env, destination_url, *merge_flags, *INGESTR_SPLIT_FLAGS),
        "sling": lambda: measure_sling(env, "--mode", "incremental", "--primary-key", "id"),
        "dlt": lambda: measure_dlt(env, "merge"),
    }
    measure_build = partial(measure_transfer, build_transfer(), table.get_resync_counts())
    yield create_copy_case(env, f"Re-sync {table.row_count:,} rows", table, measure_build, peers)


def create_load_cases(env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", table.build_create_sql())
    destination_url = env.get_url("destination")
    append_flags = ["--dest-table=public.items", "--incremental-strategy=append"]
    peers: dict[str, Job] = {
        "psql": lambda: measure_binary_copy(env),
        "ingestr": lambda: measure_ingestr(env, destination_url, *append_flags),
        "ingestr-split": lambda: measure_ingestr(env, destination_url, *append_flags, *INGESTR_SPLIT_FLAGS),
        "sling": lambda: measure_sling(env, "--mode", "truncate", direct_insert=True),
        "dlt": lambda: measure_dlt(env, "append"),
    }
    measure_build = partial(measure_transfer, build_transfer(), {"inserted": table.row_count})
    yield create_copy_case(env, f"Initial load of {table.row_count:,} rows", table, measure_build, peers)


def measure_extract(build: Build, file: Path) -> Measurement:
    configuration = {
        "extractConfigurationName": "items",
        "startDate": "2020-01-01T00:00:00Z",
        "extractType": file.suffix[1:].upper(),
        "uploadSpace": "STORAGE",
        "targetName": "destination",
        "query": {"namespace": "source", "entity": "items"},
    }
    with start_with_data_stores(build, destination=f"file:{file.parent}") as server:
        create = "mutation($i: ExtractConfigurationInput!) { createExtractConfiguration(input: $i) { id } }"
        server.execute(create, i=configuration)
        with measure_process(server.pid) as measurement:
            server.wait_for_run(server.execute('mutation { runExtract(name: "items") { id } }'))
    return measurement


def create_export_cases(extension: str, env: Environment) -> Iterator[Case]:
    table = build_mixed_table(env.scale_count(ROW_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())

    def export_and_verify(export: Callable[[Path], Measurement]) -> Measurement:
        with tempfile.TemporaryDirectory() as directory, connect(source=env.get_url("source")) as duckdb:
            measurement = export(Path(directory, f"items.{extension}"))
            options = ", all_varchar = true" if extension == "csv" else ""
            duckdb.sql(f"CREATE VIEW items AS FROM read_{extension}('{directory}/**/*.{extension}'{options})")
            digest_query = "SELECT count(*), sum(hash(found)) FROM ({}) found"
            actual = duckdb.sql(digest_query.format(table.build_select_sql())).fetchall()
            expected = duckdb.sql(digest_query.format("FROM source.items")).fetchall()
        assert_equal("file digest", actual, expected)
        return measurement

    peers: dict[str, Callable[[Path], Measurement]] = {
        "duckdb": lambda file: measure_duckdb("export", env.get_url("source"), file),
        "ingestr": lambda file: measure_ingestr(env, f"{extension}://{file}", "--dest-table=items"),
    }
    yield Case(
        f"Export {table.row_count:,} rows as .{extension}",
        lambda build: export_and_verify(partial(measure_extract, build)),
        {name: partial(export_and_verify, export) for name, export in peers.items()},
    )


WORKLOADS: dict[str, Workload] = {
    "resync": create_resync_cases,
    "load": create_load_cases,
    "csv": partial(create_export_cases, "csv"),
    "parquet": partial(create_export_cases, "parquet"),
}
