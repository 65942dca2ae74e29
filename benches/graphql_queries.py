"""Throughput of GraphQL queries over stored transfers."""

import csv
import json
from collections.abc import Iterator
from functools import partial

from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment, find_free_port, start_server
from ferryline import ApiClient, Build, Json
from measure import Measurement, assert_equal, capture_output, measure_process
from transfer_trees import FIELDS, TREE_SIZE, flatten_trees, generate_trees, restore_catalog

TRANSFER_COUNT = 14_000
CONNECTION_COUNT = 16
TREE_SELECTION = f"{FIELDS} subTransfers {{ {FIELDS} subTransfers {{ {FIELDS} }} }}"


def create_peer_database(env: Environment, trees: list[Json]) -> None:
    rows = list(flatten_trees(trees))
    file = env.directory / "transfers.csv"
    with file.open("w", newline="") as output:
        csv.writer(output).writerows([*transfer.values(), parent_code] for transfer, parent_code in rows)
    columns = [f'"{name}" {"boolean" if isinstance(value, bool) else "text"}' for name, value in rows[0][0].items()]
    env.recreate_database(
        "source",
        f"CREATE TABLE transfers ({', '.join(columns)}, parent text, PRIMARY KEY (code))",
        f"\\copy transfers FROM '{file}' (FORMAT csv)",
        "CREATE INDEX ON transfers (parent, code); CREATE INDEX ON transfers (code) WHERE parent IS NULL",
    )


def measure_throughput(env: Environment, server: ApiClient, query: str, expected: object) -> Measurement:
    assert_equal("response before the load test", server.execute(query), expected)
    script = env.directory / "request.lua"
    script.write_text(f"""
        wrk.method, wrk.body = "POST", [[{json.dumps({"query": query})}]]
        wrk.headers["Content-Type"], wrk.headers["Authorization"] = "application/json", "Bearer {server.token}"
        function done(summary)
            local errors = summary.errors
            local error_count = errors.connect + errors.read + errors.write + errors.status
            print("totals", summary.requests, summary.duration, summary.bytes, error_count)
        end""")
    url = f"http://127.0.0.1:{server.port}/graphql"
    wrk = ["wrk", "-t1", f"-c{CONNECTION_COUNT}", "--timeout=60s", f"-s{script}", url]
    # Warms up connection pools and JIT compilers.
    capture_output(*wrk, f"-d{(env.load_seconds + 1) // 2}s")
    with measure_process(server.pid) as measurement:
        report = capture_output(*wrk, f"-d{env.load_seconds}s")
    request_count, microseconds, received_bytes, error_count = map(int, report.split("totals")[1].split())
    assert_equal("failed requests", error_count, 0)
    # A GraphQL error also has status 200, but its response is shorter.
    response_bytes = len(json.dumps(expected, separators=(",", ":")))
    assert_equal("all responses are complete", 0 < request_count * response_bytes <= received_bytes, True)
    assert_equal("response after the load test", server.execute(query), expected)
    return Measurement(microseconds / 1e6, measurement.peak_bytes, request_count)


def create_graphql_cases(env: Environment) -> Iterator[Case]:
    transfer_count = max(1000 + TREE_SIZE, env.scale_count(TRANSFER_COUNT))
    trees = generate_trees(transfer_count)
    create_peer_database(env, trees)

    def measure_build(query: str, expected: object, build: Build) -> Measurement:
        # Not the process that imported the transfers, so that the import's memory is not counted.
        with restore_catalog(build, transfer_count) as server:
            return measure_throughput(env, server, query, expected)

    def measure_mercurius(query: str, expected: object, process_count: int) -> Measurement:
        port = find_free_port()
        token = "benchmark"
        arguments = [env.get_url("source"), str(port), token, str(process_count)]
        script = PEERS_DIRECTORY / "mercurius.js"
        with start_server(port, "env", "NODE_ENV=production", "node", script, *arguments) as pid:
            return measure_throughput(env, ApiClient(pid, port, token), query, expected)

    middle_tree = trees[len(trees) // 2]
    transfers = [transfer for transfer, _ in flatten_trees(trees)]
    one_tree_query = f'{{ transfer(code: "{middle_tree["code"]}") {{ {TREE_SELECTION} }} }}'
    trees_query = f"{{ transfers(first: 50) {{ nodes {{ {TREE_SELECTION} }} }} }}"
    flat_query = f"{{ flattenedTransfers(first: 1000) {{ nodes {{ {FIELDS} }} }} }}"
    for title, query, expected in (
        ("one tree", one_tree_query, middle_tree),
        ("50 trees", trees_query, {"nodes": trees[:50]}),
        ("1,000 flat", flat_query, {"nodes": transfers[:1000]}),
    ):
        yield Case(
            f"GraphQL: {title} of {len(transfers):,} transfers",
            partial(measure_build, query, expected),
            {
                "mercurius": partial(measure_mercurius, query, expected, 1),
                "mercurius-2": partial(measure_mercurius, query, expected, 2),
            },
        )


WORKLOADS: dict[str, Workload] = {"graphql": create_graphql_cases}
