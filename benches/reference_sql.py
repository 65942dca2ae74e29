"""Reference implementations of transfers between two PostgreSQL databases, with `psql`, COPY and MERGE."""

import shlex
from pathlib import Path

from environment import Environment
from measure import Measurement, measure_command
from tables import Table

Command = list[str]
# For a table that was empty when analyzed, the planner would choose a nested loop, which rescans it as it grows.
SESSION_SETTINGS = "SET work_mem = '64MB'; SET temp_buffers = '256MB'; SET enable_nestloop = off; SET jit = off"


def measure_pipe(producer: Command, consumer: Command) -> Measurement:
    return measure_command("bash", "-o", "pipefail", "-c", f"{shlex.join(producer)} | {shlex.join(consumer)}")


def build_copy_out_command(env: Environment, table_name: str) -> Command:
    return env.build_psql_command("source", f"COPY {table_name} TO STDOUT (FORMAT binary)")


def measure_binary_copy(env: Environment) -> Measurement:
    copy_in = env.build_psql_command("destination", "COPY items FROM STDIN (FORMAT binary)")
    return measure_pipe(build_copy_out_command(env, "items"), copy_in)


def measure_with_staging(env: Environment, tables: list[Table], *statements: str) -> Measurement:
    """Copies each of `tables` to a temporary table `fresh_NAME` in the destination, then runs `statements` there."""
    staging = []
    for table in tables:
        staging_table = f"fresh_{table.name}"
        program = shlex.join(build_copy_out_command(env, table.name)).replace("'", "''")
        staging += [
            f"CREATE TEMPORARY TABLE {staging_table} ({table.format_column_definitions()})",
            f"\\copy {staging_table} FROM PROGRAM '{program}' (FORMAT binary)",
            f"ANALYZE {staging_table} ({table.key})",
        ]
    return measure_command(
        *env.build_psql_command("destination", SESSION_SETTINGS, "BEGIN", *staging, *statements, "COMMIT")
    )


def build_join_condition(table: Table) -> str:
    return " AND ".join(f"stale.{name} = fresh.{name}" for name in table.key.split(", "))


def build_changed_condition(table: Table) -> str:
    return f"({table.format_non_key_columns('stale.')}) IS DISTINCT FROM ({table.format_non_key_columns('fresh.')})"


def build_merge_sql(table: Table, source_relation: str) -> str:
    """Returns a MERGE that writes only the rows of `source_relation` that are new or changed."""
    fresh_columns = ", ".join(f"fresh.{name}" for name in table.columns)
    return f"""MERGE INTO {table.name} stale USING {source_relation} fresh ON {build_join_condition(table)}
        WHEN MATCHED AND {build_changed_condition(table)}
            THEN UPDATE SET ({table.format_non_key_columns()}) = ({table.format_non_key_columns("fresh.")})
        WHEN NOT MATCHED THEN INSERT OVERRIDING SYSTEM VALUE VALUES ({fresh_columns})"""


def measure_resync(env: Environment, table: Table) -> Measurement:
    return measure_with_staging(env, [table], build_merge_sql(table, "fresh_items"))


def measure_dry_run(env: Environment, table: Table, report_file: Path) -> Measurement:
    """Writes what a dry run reports to `report_file`: the counts, and the first 1,000 changes."""
    query = f"""WITH changes AS (
            SELECT stale.id IS NULL AS is_new, stale, fresh
            FROM fresh_items fresh LEFT JOIN items stale ON {build_join_condition(table)}
            WHERE {build_changed_condition(table)})
        SELECT json_build_object(
            'inserted', count(*) FILTER (WHERE is_new), 'updated', count(*) FILTER (WHERE NOT is_new),
            'changes', array(SELECT change FROM changes change LIMIT 1000))
        FROM changes"""
    return measure_with_staging(env, [table], f"\\out {report_file}", query)


def measure_validated_load(env: Environment, table: Table, condition: str) -> Measurement:
    """Stores the rows that violate `condition` in the table `rejected`, and loads the others."""
    return measure_with_staging(
        env,
        [table],
        f"CREATE TABLE rejected AS SELECT * FROM fresh_items WHERE NOT ({condition})",
        f"INSERT INTO items SELECT * FROM fresh_items WHERE ({condition}) IS NOT FALSE",
    )


def measure_tree_sync(env: Environment, headers: Table, lines: Table) -> Measurement:
    """Inserts, updates and deletes. The table `NAME_keys` maps source keys to generated keys across runs."""
    writes: list[str] = []
    deletes: list[str] = []
    for table in (headers, lines):
        name = table.name
        key_map = f"{name}_keys"
        generated = {"id": "key_map.generated AS id", "header": "parent.generated AS header"}
        columns = ", ".join(generated.get(column, column) for column in table.columns)
        parent_join = "JOIN headers_keys parent ON parent.source = header" if table is lines else ""
        mapped_rows = (
            f"(SELECT {columns} FROM fresh_{name} JOIN {key_map} key_map ON key_map.source = id {parent_join})"
        )
        writes += [
            f"CREATE TABLE IF NOT EXISTS {key_map} (source bigint PRIMARY KEY, generated bigint NOT NULL)",
            f"""INSERT INTO {key_map} SELECT id, nextval('{name}_id_seq') FROM fresh_{name}
                WHERE NOT EXISTS (SELECT FROM {key_map} WHERE source = id)""",
            f"ANALYZE {key_map}",
            build_merge_sql(table, mapped_rows),
        ]
        deletes.append(f"""WITH deleted AS (
                DELETE FROM {key_map} WHERE NOT EXISTS (SELECT FROM fresh_{name} WHERE id = source) RETURNING generated)
            DELETE FROM {name} WHERE id = ANY (array(TABLE deleted))""")
    return measure_with_staging(env, [headers, lines], *writes, *reversed(deletes))
