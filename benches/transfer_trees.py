"""Deterministic trees of transfer definitions, and the documents that import them."""

import json
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from ferryline import ApiClient, Json
from reference_server import Implementation

TREE_SIZE = 7
# Keeps a request under the limit of 16 MiB.
TREES_PER_IMPORT = 1000
FIELDS = "code description status group source sourceTable destination destinationTable enabled add update delete"


def generate_tree(code: str, depth: int = 3) -> Json:
    table = f"table_{code}"
    values = [code, f"Keeps {table} in sync", "TESTING", "nightly", "shop", table, "books", table]
    transfer: Json = dict(zip(FIELDS.split(), [*values, True, True, True, False], strict=True))
    if depth > 1:
        transfer["subTransfers"] = [generate_tree(code + suffix, depth - 1) for suffix in "ab"]
    return transfer


@cache
def generate_trees(transfer_count: int) -> list[Json]:
    return [generate_tree(f"t{index:06}") for index in range(max(1, transfer_count // TREE_SIZE))]


def flatten_trees(trees: list[Json], parent_code: str | None = None) -> Iterator[tuple[Json, str | None]]:
    """Yields each transfer, without its children, and the code of its parent, in pre-order."""
    for transfer in trees:
        yield {name: transfer[name] for name in FIELDS.split()}, parent_code
        yield from flatten_trees(transfer.get("subTransfers", []), transfer["code"])


def to_document_format(transfer: Json) -> Json:
    """Converts the API's keys and status to those of an import document."""
    attributes = {name.replace("Table", "_table"): transfer[name] for name in FIELDS.split()}
    children = [to_document_format(child) for child in transfer.get("subTransfers", [])]
    return attributes | {"status": transfer["status"].title(), "subtransfers": children}


def build_documents(trees: list[Json]) -> list[str]:
    batches = (trees[start : start + TREES_PER_IMPORT] for start in range(0, len(trees), TREES_PER_IMPORT))
    return [json.dumps([to_document_format(tree) for tree in batch]) for batch in batches]


def import_documents(server: ApiClient, documents: list[str]) -> None:
    for document in documents:
        server.execute("mutation import($text: String!) { importTransfers(document: $text) { code } }", text=document)


@cache
def create_catalog_snapshot(implementation: Implementation, transfer_count: int) -> tuple[Path, str]:
    """Imports the trees once for each implementation, since their catalog schemas may differ.

    Returns the data directory, and the name of a template database that holds the catalog.
    """
    data_directory = Path(tempfile.mkdtemp())
    template = f"catalog_{uuid.uuid4().hex}"
    with implementation.start(on_postgres=True, data_directory=data_directory) as server:
        import_documents(server, build_documents(generate_trees(transfer_count)))
    implementation.env.vacuum_and_checkpoint("catalog")
    implementation.env.recreate_database(template, template="catalog")
    return data_directory, template


def restore_catalog(implementation: Implementation, transfer_count: int) -> AbstractContextManager[ApiClient]:
    """Restores a catalog with `generate_trees(transfer_count)`. Entering the result starts a new server on it."""
    data_directory, template = create_catalog_snapshot(implementation, transfer_count)
    implementation.env.recreate_database("catalog", template=template)
    return implementation.start(on_postgres=True, data_directory=data_directory)
