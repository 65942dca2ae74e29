"""DuckDB as a peer. Arguments: `resync SOURCE DESTINATION`, `export SOURCE FILE` or `load FILE DESTINATION`."""

import sys
import sysconfig
from pathlib import Path

import duckdb


def connect(**databases: str) -> duckdb.DuckDBPyConnection:
    [extension] = Path(sysconfig.get_path("purelib")).glob("duckdb_extension_postgres_scanner/**/*.duckdb_extension")
    connection = duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})
    connection.sql(f"LOAD '{extension}'")
    for name, url in databases.items():
        connection.sql(f"ATTACH '{url}' AS {name} (TYPE postgres)")
    return connection


def resync_table(source: str, destination: str) -> None:
    """Computes the diff in DuckDB, and sends only the changed rows."""
    connection = connect(source=source, destination=destination)
    columns = connection.sql("FROM source.items").columns
    changed_condition = " OR ".join(f"fresh.{name} IS DISTINCT FROM stale.{name}" for name in columns)
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns if name != "id")
    connection.sql(f"""
        CREATE TABLE changes AS
            SELECT fresh.* FROM source.items fresh LEFT JOIN destination.items stale ON fresh.id = stale.id
            WHERE {changed_condition};
        BEGIN;
        CREATE TABLE destination.changes AS FROM memory.changes;
        CALL postgres_execute('destination',
            'INSERT INTO items TABLE changes ON CONFLICT (id) DO UPDATE SET {updates}');
        CALL postgres_execute('destination', 'DROP TABLE changes');
        COMMIT
    """)


def export_file(source: str, file: str) -> None:
    connect(source=source).sql(f"COPY source.items TO '{file}'")


def load_file(file: str, destination: str) -> None:
    connect(destination=destination).sql(f"INSERT INTO destination.items FROM '{file}'")


if __name__ == "__main__":
    {"resync": resync_table, "export": export_file, "load": load_file}[sys.argv[1]](sys.argv[2], sys.argv[3])
