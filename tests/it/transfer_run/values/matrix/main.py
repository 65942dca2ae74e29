"""Copies edge values of every type of one store into every type of all stores, and prints each wrong result.

Usage: main.py SOURCE SERVER_URL FILES_DIRECTORY POSTGRES_URL MYSQL_URL, with an admin token in FERRYLINE_TOKEN.

A value must arrive as `oracle.is_same` defines, or its row must be rejected. Each row holds one value, so one run
tests many pairs of types. A second run must write nothing.
"""

import os
import sys
import time
from pathlib import Path

import oracle
import stores

MAX_COLUMNS = 90
# The types that must accept every portable value of their own kind. Those of the kind "text" must accept all.
WIDEST_TYPES = {
    "numeric",
    "double precision",
    "double",
    "text",
    "longtext",
    "TEXT",
    "bytea",
    "longblob",
    "BLOB",
    "BINARY",
    "timestamp",
    "datetime(6)",
    "DATETIME",
    "TIMESTAMP",
    "time(6)",
    "TIME",
    "jsonb",
    "JSON_TEXT",
    "JSON",
    "DECIMAL",
    "DECIMAL_TEXT",
}


def run_transfer(api, code):
    run_id = api.send("mutation($code: String!) { runTransfer(code: $code) { id } }", code=code)["id"]
    query = """query($id: ID!) { run(id: $id) { status error counts { inserted updated rejected }
        dataErrors(first: 1) { totalCount } } }"""
    deadline, delay = time.monotonic() + 90, 0.05
    while (run := api.send(query, id=run_id))["status"] in ("QUEUED", "RUNNING"):
        assert time.monotonic() < deadline, f"the run of {code} did not end"
        time.sleep(delay)
        delay = min(2 * delay, 0.5)
    assert run["status"] == "SUCCEEDED", f"{code}: {run['error']}"
    return run["counts"]


def is_required(value, is_portable, declared, is_same_store):
    """Whether the row may not be rejected. `declared` is None for a created column."""
    if is_same_store and declared == value.declared:
        return value.text not in ("0000-00-00", "abc")
    is_widest = declared in WIDEST_TYPES and stores.get_kind(declared) in ("text", value.kind)
    return is_portable and (declared is None or is_widest)


def check_transfer(api, source, destination, table, values, types):
    """`values` has a (column index, stored value, is portable) for each key. Yields a line for each wrong result."""
    source_table, destination_table = table
    code = f"{destination.name}_{destination_table}".replace(".", "_")
    definition = {
        "code": code,
        "description": "Type matrix",
        "source": source.name,
        "sourceTable": source_table,
        "destination": destination.name,
        "destinationTable": destination_table,
        "continueOnError": True,
        "tableLinks": [{"destination": "n"}],
        "fieldMappings": [{"destination": f"c{index}"} for index in range(values[-1][0] + 1)],
    }
    api.send("mutation($input: TransferInput!) { createTransfer(input: $input) { id } }", input=definition)
    counts = run_transfer(api, code)
    rows = destination.read_table(destination_table, types)
    assert (counts["inserted"], counts["rejected"]) == (len(rows), len(values) - len(rows)), f"{code}: {counts}"
    for key, (index, value, is_portable) in enumerate(values):
        declared = types[index] if types else None
        pair = f"{value} into {destination.name}{destination.suffix} {'(created)' if declared is None else declared}"
        if key not in rows:
            if is_required(value, is_portable, declared, source is destination):
                yield f"{pair}: rejected"
            continue
        try:
            is_same = rows[key] is not None and oracle.is_same(value, rows[key])
        except (ArithmeticError, AttributeError, KeyError, ValueError):
            # The oracle cannot read the value as the destination's kind, so it must not have arrived.
            is_same = False
        if not is_same:
            yield f"{pair}: {rows[key]}"
    if not destination.suffix and (counts := run_transfer(api, code))["inserted"] + counts["updated"] > 0:
        yield f"{sorted(set(types or []))} of {destination.name}: the second run wrote rows: {counts}"


def is_marked(value):
    return isinstance(value, str) and value.startswith("!")


def create_source(source, name, copy_count):
    """Creates a table with `copy_count` columns of each type. Returns its name and its values."""
    types = list(source.types) * copy_count
    rows = [(index, value) for index, declared in enumerate(types) for value in source.types[declared]]
    table = name + source.suffix
    source.create_table(table, types, [(index, value[1:] if is_marked(value) else value) for index, value in rows])
    stored = source.read_table(table, types)
    return table, [(index, stored[key], not is_marked(value)) for key, (index, value) in enumerate(rows)]


def check_source(api, source, all_stores):
    type_count = len(source.types)
    copy_count = min(MAX_COLUMNS // type_count, 12)
    single_table, single_values = create_source(source, "single", 1)
    wide_table, wide_values = create_source(source, "wide", copy_count)
    for destination in all_stores:
        yield from check_transfer(
            api, source, destination, (single_table, "created" + destination.suffix), single_values, None
        )
        destination_types = [] if destination.suffix else list(destination.types)
        for start in range(0, len(destination_types), copy_count):
            group = (destination_types * 2)[start : start + copy_count]
            types = [declared for declared in group for _ in range(type_count)]
            destination.create_table(f"existing{start}", types, [])
            yield from check_transfer(api, source, destination, (wide_table, f"existing{start}"), wide_values, types)


def main():
    source_name, server_url, directory, postgres_url, mysql_url = sys.argv[1:]
    api, directory = stores.Api(server_url, os.environ["FERRYLINE_TOKEN"]), Path(directory)
    all_stores = [stores.Postgres(postgres_url), stores.MySql(mysql_url), stores.Sqlite(directory), stores.Tables(api)]
    all_stores += [stores.Csv(directory), stores.JsonLines(directory), stores.Parquet(directory)]
    for store in all_stores:
        if store.url:
            api.send(
                "mutation($input: DataStoreInput!) { saveDataStore(input: $input) { id } }",
                input={"name": store.name, "url": store.url},
            )
    [source] = [store for store in all_stores if source_name == (store.suffix[1:] or store.name)]
    errors = sorted(set(check_source(api, source, all_stores)))
    sys.exit("\n".join(errors) or None)


main()
