"""Writes and reads each kind of store with its own client. A table has the key `n`, and one value in each row."""

import csv
import json
import re
import sqlite3
import subprocess
import urllib.request
from decimal import Decimal
from urllib.parse import urlparse

import pyarrow
import pyarrow.parquet
import samples
from oracle import StoredValue, parse_json

KINDS = [
    (r".*\[\]$", "array"),
    (r"bool", "boolean"),
    (r"interval", "interval"),
    (r"timetz|time with time|inet|macaddr|numrange|point|pair", "parsed"),
    (r"real|float32|float(\(|$)", "float32"),
    (r"double", "float64"),
    (r"(tiny|small|big|u)?int|numeric|decimal|money|price|year|oid", "number"),
    (r"bytea|.*binary|.*blob|geometry", "bytes"),
    (r"bit", "bits"),
    (r"date|timestamp", "timestamp"),
    (r"time", "time"),
    (r"uuid", "uuid"),
    (r"json|list", "json"),
]


def get_kind(declared):
    return next((kind for pattern, kind in KINDS if re.match(pattern, declared.lower())), "text")


def run_client(command, script):
    result = subprocess.run(command, input=script, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Api:
    def __init__(self, url, token):
        self.url, self.headers = (
            f"{url}/graphql",
            {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        response = parse_json(self.opener.open(urllib.request.Request(self.url, body, self.headers), timeout=90).read())
        assert "errors" not in response, response["errors"]
        return next(iter(response["data"].values()))


class Store:
    """`create_table` takes the declared types of the columns c0, c1 and so on, and rows of (column index, value).
    `read_table` returns a dictionary from each row's key to its `StoredValue` value, or to None."""

    suffix = ""


class Postgres(Store):
    name, types = "postgres", samples.POSTGRES

    def __init__(self, url):
        self.url = url
        self.execute(samples.POSTGRES_SETUP)

    def execute(self, script):
        return run_client(["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url], f"SET TimeZone = UTC; {script};")

    def create_table(self, table, types, rows):
        columns = "".join(f", c{index} {declared}" for index, declared in enumerate(types))
        inserts = "".join(
            f"; INSERT INTO {table} (n, c{index}) VALUES ({key}, $${value}$$)"
            for key, (index, value) in enumerate(rows)
        )
        self.execute(f"BEGIN; CREATE TABLE {table} (n int PRIMARY KEY{columns}){inserts}; COMMIT")

    def read_table(self, table, types=None):
        types = (
            types
            or self.execute(
                "SELECT format_type(atttypid, atttypmod) FROM pg_attribute"
                f" WHERE attrelid = '{table}'::regclass AND attnum > 1 ORDER BY attnum"
            ).splitlines()
        )
        cases = ""
        for index, declared in enumerate(types):
            cast = "::numeric" if declared == "money" else "::text" if declared.startswith("char") else ""
            elements = f"c{index}" if declared.endswith("[]") else "NULL"
            cases += f" WHEN num_nonnulls(c{index}) = 1"
            cases += f" THEN json_build_array({index}, format('%s', c{index}{cast}), {elements})"
        rows = parse_json(self.execute(f"SELECT coalesce(json_object_agg(n, CASE{cases} END), '{{}}') FROM {table}"))
        return {
            int(key): row and StoredValue(get_kind(types[row[0]]), row[1], types[row[0]], row[2])
            for key, row in rows.items()
        }


class MySql(Store):
    name = "mysql"

    def __init__(self, url):
        self.url = url
        self.types = samples.MARIADB if "MariaDB" in self.execute("SELECT version()") else samples.MYSQL

    def execute(self, script):
        url = urlparse(self.url)
        command = [
            "mariadb",
            "--no-defaults",
            "-N",
            "-h",
            url.hostname,
            "-P",
            str(url.port),
            "-u",
            url.username,
            url.path[1:],
        ]
        return run_client(
            command, f"SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', innodb_strict_mode = 0; {script};"
        )

    def create_table(self, table, types, rows):
        script = f"CREATE TABLE {table} (n int PRIMARY KEY{''.join(f', c{i} {t}' for i, t in enumerate(types))}); BEGIN"
        for key, (index, value) in enumerate(rows):
            literal = {"bits": f"b'{value}'", "bytes": f"x'{value[2:]}'"}.get(get_kind(types[index]))
            literal = literal or f"CONVERT(x'{value.encode().hex()}' USING utf8mb4)"
            script += f"; INSERT INTO {table} (n, c{index}) VALUES ({key}, {literal})"
        self.execute(f"{script}; COMMIT")

    def read_table(self, table, types=None):
        types = (
            types
            or self.execute(
                f"""SELECT if(column_comment = 'JSON', 'json', column_type) FROM information_schema.columns
            WHERE table_schema = database() AND table_name = '{table}' AND ordinal_position > 1
            ORDER BY ordinal_position"""
            ).splitlines()
        )
        kinds = [
            "boolean" if declared == "bit(1)" else get_kind(declared).replace("bits", "bit_field") for declared in types
        ]
        formats = {
            "boolean": "{} + 0",
            "bit_field": "{} + 0",
            "float32": "{} + 0e0",
            "bytes": "concat('\\\\x', hex({}))",
        }
        cases = "".join(
            f" WHEN c{index} IS NOT NULL"
            f" THEN concat('{index} ', hex(CAST({formats.get(kind, '{}').format(f'c{index}')} AS CHAR)))"
            for index, kind in enumerate(kinds)
        )
        rows = {}
        for line in self.execute(f"SELECT n, CASE{cases} END FROM {table}").splitlines():
            key, index, *digits = line.split()
            rows[int(key)] = None
            if index != "NULL":
                declared = {"time": "time(0)", "datetime": "datetime(0)"}.get(types[int(index)], types[int(index)])
                rows[int(key)] = StoredValue(kinds[int(index)], bytes.fromhex("".join(digits)).decode(), declared)
        return rows


def from_python(value, declared, kind):
    if isinstance(value, bytes):
        return StoredValue(
            kind if kind == "uuid" else "bytes", value.hex() if kind == "uuid" else "\\x" + value.hex(), declared
        )
    return StoredValue(kind, str(int(value) if isinstance(value, bool) else value), declared)


class Sqlite(Store):
    name, types, url = "sqlite", samples.SQLITE, "sqlite:matrix.db"

    def __init__(self, directory):
        self.connection = sqlite3.connect(directory / "matrix.db", timeout=90)
        self.connection.execute("PRAGMA journal_mode = WAL")

    def create_table(self, table, types, rows):
        with self.connection:
            self.connection.execute(
                f"CREATE TABLE {table} (n INTEGER PRIMARY KEY{''.join(f', c{i} {t}' for i, t in enumerate(types))})"
            )
            for key, (index, value) in enumerate(rows):
                self.connection.execute(f"INSERT INTO {table} (n, c{index}) VALUES (?, ?)", (key, value))

    def read_table(self, table, types=None):
        types = [column[2] for column in self.connection.execute(f"PRAGMA table_info({table})")][1:]
        rows = {}
        for key, *values in self.connection.execute(f"SELECT * FROM {table}"):
            key = int(key)
            rows[key] = None
            for declared, value in zip(types, values, strict=True):
                if value is not None:
                    by_storage = {int: "number", float: "float64"}.get(type(value), "text")
                    kind = {"": by_storage, "REAL": "float64"}.get(declared, get_kind(declared))
                    rows[key] = from_python(value, declared, kind)
        return rows


def format_json(value):
    """Like `json.dumps`, with every digit of a Decimal."""
    return re.sub(r'"#([^"]*)#"', r"\1", json.dumps(value, default=lambda number: f"#{number}#"))


class Tables(Store):
    name, types, url = "tables", samples.TABLES, None

    def __init__(self, api):
        self.api = api

    def create_table(self, table, types, rows):
        fields = [{"name": "n", "type": "INTEGER"}] + [
            {"name": f"c{index}", "type": name} for index, name in enumerate(types)
        ]
        create = "mutation($input: IntegrationTableInput!) { createIntegrationTable(input: $input) { name } }"
        self.api.send(create, input={"name": table, "fields": fields})
        insert = """mutation($table: String!, $records: [RecordInput!]!) {
            insertRecords(tableName: $table, records: $records) { __typename } }"""
        if rows:
            self.api.send(
                insert,
                table=table,
                records=[{"fields": {"n": key, f"c{index}": value}} for key, (index, value) in enumerate(rows)],
            )

    def read_table(self, table, types=None):
        query = """query($name: String!) { describeIntegrationTables(names: [$name]) {
            fields { name type } records(first: 1000) { nodes { fields } } } }"""
        [result] = self.api.send(query, name=table)
        types, rows = {field["name"]: field["type"] for field in result["fields"]}, {}
        for record in result["records"]["nodes"]:
            key = record["fields"].pop("n")
            rows[int(key)] = None
            for name, value in record["fields"].items():
                if value is not None:
                    kind = "float64" if types[name] == "FLOAT" else get_kind(types[name])
                    rows[int(key)] = from_python(format_json(value) if kind == "json" else value, types[name], kind)
        return rows


class Files(Store):
    name, url = "files", None

    def __init__(self, directory):
        self.directory = directory


class Csv(Files):
    suffix, types = ".csv", {"text": [text for text in samples.TEXTS if text] + ["00000010", "25:30:00", "\\x02"]}

    def create_table(self, table, types, rows):
        with open(self.directory / table, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["n"] + [f"c{index}" for index in range(len(types))])
            writer.writerows(
                [key] + [""] * index + [value] + [""] * (len(types) - index - 1)
                for key, (index, value) in enumerate(rows)
            )

    def read_table(self, table, types=None):
        with open(self.directory / table, newline="") as file:
            # Python 3.10 cannot read NUL in CSV.
            rows = list(csv.reader(line.replace("\0", "␀") for line in file))[1:]
        return {int(key): StoredValue("text", "".join(cells).replace("␀", "\0")) for key, *cells in rows}


class JsonLines(Files):
    suffix, types = ".jsonl", {"json": samples.JSON_TEXTS + ["9007199254740993", '"2026-12-31"', "1e2"]}

    def create_table(self, table, types, rows):
        (self.directory / table).write_text(
            "".join(f'{{"n":{key},"c{index}":{value}}}\n' for key, (index, value) in enumerate(rows))
        )

    def read_table(self, table, types=None):
        rows = {}
        for line in (self.directory / table).read_text().splitlines():
            record = parse_json(line)
            key = int(record.pop("n"))
            rows[key] = next(
                (StoredValue("json", format_json(value)) for value in record.values() if value is not None), None
            )
        return rows


class Parquet(Files):
    suffix, types = ".parquet", samples.PARQUET

    def create_table(self, table, types, rows):
        columns = {"n": pyarrow.array(range(len(rows)))}
        special = {"decimal128(20, 3)": pyarrow.decimal128(20, 3), "list<int64>": pyarrow.list_(pyarrow.int64())}
        for column_index, name in enumerate(types):
            convert = Decimal if name.startswith("decimal") else lambda value: value
            values = [convert(value) if index == column_index else None for index, value in rows]
            columns[f"c{column_index}"] = pyarrow.array(values, special.get(name) or pyarrow.type_for_alias(name))
        pyarrow.parquet.write_table(pyarrow.table(columns), self.directory / table)

    def read_table(self, table, types=None):
        keys, *columns = pyarrow.parquet.read_table(self.directory / table).columns
        keys = [int(key) for key in keys.to_pylist()]
        rows = dict.fromkeys(keys)
        for column in columns:
            declared = str(column.type).removeprefix("extension<arrow.")
            kind = get_kind(declared)
            if kind in ("timestamp", "time"):
                column = column.cast(
                    pyarrow.timestamp(column.type.unit) if declared.startswith("timestamp") else column.type
                ).cast(pyarrow.string())
            for key, value in zip(keys, column.to_pylist(), strict=True):
                if value is not None:
                    rows[key] = from_python(
                        json.dumps(value) if isinstance(value, list) else value, declared.replace(", ", ","), kind
                    )
        return rows
