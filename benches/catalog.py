"""A catalog with many transfers: search, paging, mutations, import, export and start-up."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from cases import Case, Workload, create_sequential_cases
from environment import Environment
from ferryline import ApiClient, Json
from measure import Measurement, assert_equal, get_peak_bytes, measure_operations, measure_process
from reference_server import Implementation, ReferenceServer
from transfer_trees import (
    TREE_SIZE,
    build_documents,
    flatten_trees,
    generate_trees,
    import_documents,
    restore_catalog,
    to_document_format,
)

TRANSFER_COUNT = 100_000
SEARCH_COUNT = 50
MUTATION_COUNT = 300
PAGE_SIZE = 100
REFERENCE_MODULE = "transfers.js"
NODE_FIELDS = ["code", "description", "group", "source", "destination", "enabled"]
NODES = f"nodes {{ {' '.join(NODE_FIELDS)} }}"
SEARCH_QUERY = f"""query search($text: String!, $first: Int) {{
    flattenedTransfers(search: $text, first: $first) {{ totalCount {NODES} }} }}"""
PAGE_QUERY = f"""query page($first: Int, $after: String) {{
    flattenedTransfers(first: $first, after: $after) {{ {NODES} pageInfo {{ hasNextPage endCursor }} }} }}"""
EXPORT_QUERY = "query export { exportTransfers }"
OMITTED_DEFAULTS: Json = {"enabled": True, "add": True, "update": True, "delete": False, "subtransfers": []}


def get_trees(env: Environment) -> list[Json]:
    return generate_trees(env.scale_count(TRANSFER_COUNT))


def format_size(env: Environment) -> str:
    return f"{len(get_trees(env)) * TREE_SIZE:,} transfers"


def build_expected_nodes(trees: list[Json]) -> list[Json]:
    return [{name: transfer[name] for name in NODE_FIELDS} for transfer, _ in flatten_trees(trees)]


def create_full_catalog_cases(
    env: Environment, job_names: list[str], measure_steps: Callable[[ApiClient], Iterator[Measurement]]
) -> Iterator[Case]:
    def measure(implementation: Implementation) -> Iterator[Measurement]:
        with restore_catalog(implementation, env.scale_count(TRANSFER_COUNT)) as server:
            server.execute(SEARCH_QUERY, text="warm-up", first=1)
            yield from measure_steps(server)

    titles = [f"{name} among {format_size(env)}" for name in job_names]
    return create_sequential_cases(titles, measure, partial(measure, ReferenceServer(env, REFERENCE_MODULE)))


def create_search_cases(env: Environment) -> Iterator[Case]:
    trees = get_trees(env)

    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        def search_tree(tree: Json) -> None:
            matches = server.execute(SEARCH_QUERY, text=tree["code"].upper(), first=PAGE_SIZE)
            assert_equal("matches", matches, {"totalCount": TREE_SIZE, "nodes": build_expected_nodes([tree])})

        yield measure_operations(server.pid, trees[:: max(1, len(trees) // SEARCH_COUNT)], search_tree)

    return create_full_catalog_cases(env, ["Search"], measure_steps)


def create_paging_cases(env: Environment) -> Iterator[Case]:
    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        with measure_process(server.pid) as measurement:
            pages = [server.execute(PAGE_QUERY, first=PAGE_SIZE)]
            while (page_info := pages[-1]["pageInfo"])["hasNextPage"]:
                pages.append(server.execute(PAGE_QUERY, first=PAGE_SIZE, after=page_info["endCursor"]))
        nodes = [node for page in pages for node in page["nodes"]]
        assert_equal("nodes", nodes, build_expected_nodes(get_trees(env)))
        measurement.operation_count = len(pages)
        yield measurement

    return create_full_catalog_cases(env, [f"Read every page of {PAGE_SIZE}"], measure_steps)


def create_mutation_cases(env: Environment) -> Iterator[Case]:
    settings = {"description": "New", "group": "added", "source": "shop", "destination": "books", "enabled": True}
    transfers = [{"code": f"added{index:04}", **settings} for index in range(MUTATION_COUNT)]
    create = "mutation create($input: TransferInput!) { createTransfer(input: $input) { version } }"
    update = """mutation update($code: String!, $input: TransferPatch!) {
        updateTransfer(code: $code, input: $input) { version } }"""
    delete = "mutation delete($code: String!) { deleteTransfer(code: $code) }"
    patch = {"description": "Changed"}
    patched_transfers = [transfer | patch for transfer in transfers]

    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        for mutate, expected in (
            (lambda transfer: server.execute(create, input=transfer), transfers),
            (lambda transfer: server.execute(update, code=transfer["code"], input=patch), patched_transfers),
            (lambda transfer: server.execute(delete, code=transfer["code"]), []),
        ):
            yield measure_operations(server.pid, transfers, mutate)
            matches = server.execute(SEARCH_QUERY, text="added", first=MUTATION_COUNT)
            assert_equal("transfers", matches["nodes"], expected)

    job_names = [f"{verb} a transfer" for verb in ("Create", "Update", "Delete")]
    return create_full_catalog_cases(env, job_names, measure_steps)


def parse_export(text: str, attribute_names: list[str]) -> Any:
    """Keeps only `attribute_names` of each transfer, and restores the defaults that Ferryline omits."""

    def normalize(transfer: Json) -> Json:
        return {name: transfer.get(name, OMITTED_DEFAULTS.get(name)) for name in attribute_names}

    return json.loads(text, object_hook=normalize)


def create_import_export_cases(env: Environment) -> Iterator[Case]:
    trees = get_trees(env)
    documents = build_documents(trees)
    expected = [to_document_format(tree) for tree in trees]

    def measure(implementation: Implementation) -> Iterator[Measurement]:
        with implementation.start(on_postgres=True) as server:
            with measure_process(server.pid) as measurement:
                import_documents(server, documents)
            yield measurement
            env.vacuum_and_checkpoint("catalog")
            with measure_process(server.pid) as measurement:
                text = server.execute(EXPORT_QUERY)
            yield measurement
        assert_equal("export", parse_export(text, list(expected[0])), expected)

    titles = [f"Import {format_size(env)}", f"Export {format_size(env)}"]
    return create_sequential_cases(titles, measure, partial(measure, ReferenceServer(env, REFERENCE_MODULE)))


def create_start_up_cases(env: Environment) -> Iterator[Case]:
    def measure_first_response(start: AbstractContextManager[ApiClient], expected: list[Json]) -> Measurement:
        started_at = time.perf_counter()
        with start as server:
            assert_equal("first page", server.execute(PAGE_QUERY, first=TREE_SIZE)["nodes"], expected)
            return Measurement(time.perf_counter() - started_at, get_peak_bytes(server.pid))

    def measure_empty(implementation: Implementation) -> Measurement:
        return measure_first_response(implementation.start(), [])

    def measure_full(implementation: Implementation) -> Measurement:
        start = restore_catalog(implementation, env.scale_count(TRANSFER_COUNT))
        return measure_first_response(start, build_expected_nodes(get_trees(env)[:1]))

    reference = ReferenceServer(env, REFERENCE_MODULE)
    for state, measure in (("empty, on SQLite", measure_empty), (f"with {format_size(env)}", measure_full)):
        yield Case(f"From start to first response, {state}", measure, {"plain": partial(measure, reference)})


WORKLOADS: dict[str, Workload] = {
    "search": create_search_cases,
    "paging": create_paging_cases,
    "mutations": create_mutation_cases,
    "import-export": create_import_export_cases,
    "start-up": create_start_up_cases,
}
