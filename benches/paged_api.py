"""A paged JSON API into PostgreSQL, compared with other data integration tools."""

import json
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bulk_copy import build_transfer, create_copy_case
from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment, find_free_port, start_server
from ferryline import Build
from measure import Job, Measurement, assert_equal, measure_command, measure_process
from tables import build_mixed_table

RECORD_COUNT = 200_000
PAGE_SIZE = 1_000


def measure_api_transfer(url: str, record_count: int, build: Build) -> Measurement:
    pagination = {"type": "nextUrl", "path": "next"}
    table = {"path": "items", "records": "data", "primaryKey": ["id"], "pagination": pagination}
    store = {"name": "source", "url": url, "options": {"allowHttp": True, "tables": {"items": table}}}
    with build.start() as server:
        server.execute("mutation($i: DataStoreInput!) { saveDataStore(input: $i) { name } }", i=store)
        server.save_data_store("destination", build.env.get_url("destination"))
        server.create_transfer(build_transfer())
        with measure_process(server.pid) as measurement:
            counts = server.run_transfer("items")
    assert_equal("inserted rows", counts["inserted"], record_count)
    return measurement


def measure_sling_api(env: Environment, url: str) -> Measurement:
    [binary] = Path(sysconfig.get_path("purelib")).glob("sling_*/bin/sling*")
    specification = env.directory / "sling-api.yaml"
    specification.write_text((PEERS_DIRECTORY / "sling-api.yaml").read_text().replace("BASE_URL", url))
    connection = json.dumps({"type": "api", "spec": f"file://{specification}"})
    source_flags = ["--src-conn", "API", "--src-stream", "items"]
    destination_flags = ["--tgt-conn", env.get_url("destination"), "--tgt-object", "public.items"]
    settings = [f"API={connection}", "SLING_DIRECT_INSERT=true"]
    return measure_command("env", *settings, binary, "run", *source_flags, *destination_flags)


def create_api_cases(env: Environment) -> Iterator[Case]:
    """Each contender infers the columns, and creates the table."""
    table = build_mixed_table(env.scale_count(RECORD_COUNT))
    env.ensure_fixture("source", table.build_populate_sql())
    env.ensure_fixture("before", "SELECT")
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.NamedTemporaryFile() as records:
        export_command = env.build_psql_command("source", "SELECT row_to_json(items) FROM items ORDER BY id")
        subprocess.run(export_command, stdout=records, check=True)
        with start_server(port, "node", PEERS_DIRECTORY / "paged-api.js", str(port), records.name, str(PAGE_SIZE)):
            peers: dict[str, Job] = {
                name: partial(measure_command, "python", PEERS_DIRECTORY / script, url, env.get_url("destination"))
                for name, script in (("dlt", "dlt_api.py"), ("duckdb", "duckdb_api.py"))
            }
            peers["sling"] = partial(measure_sling_api, env, url)
            title = f"Load {table.row_count:,} records from an API, in pages of {PAGE_SIZE:,}"
            yield create_copy_case(env, title, table, partial(measure_api_transfer, url, table.row_count), peers)


WORKLOADS: dict[str, Workload] = {"paged-api": create_api_cases}
