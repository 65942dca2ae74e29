"""The column types of each store, with edge values. A leading ! marks a value that some stores cannot hold."""

UUID = "00000000-0000-4000-8000-0000000000e1"
TEXTS = ["", "007", "1.005", "101", "true", "Luís 😀 \\ \"x\"", "2026-12-31", "2026-12-31 23:59:59.9", "23:59:59.9",
         UUID, "b,a", "{1,2}", "[1, 2]", "10.0.0.1", "-1", "x" * 70]
JSON_TEXTS = ['{"a": [1, "é"]}', "![12345678901234567.89]", '"101"', "5", "1.005", "true", "[1, 2]"]

POSTGRES_SETUP = """CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('101', 'calm');
    CREATE TYPE pair AS (a int, b text); CREATE DOMAIN price AS numeric(6,2)"""

POSTGRES = {
    "boolean": ["t", "f"],
    "smallint": ["-32768", "5"],
    "bigint": ["9007199254740993", "20261231", "1"],
    "real": ["0.1", "3e38", "!NaN"],
    "double precision": ["48.8583701", "3.0149999999999997", "1e-300", "!-Infinity"],
    "numeric": ["12345678901234567890.123456789", "0.004", "!NaN"],
    "price": ["-1.50"],
    "numeric(5,-2)": ["12300"],
    "money": ["-1000.25"],
    "text": TEXTS,
    "varchar(3)": ["ab "],
    "char(4)": ["ab"],
    "citext": ["Ab"],
    '"char"': ["a"],
    "name": ["calm"],
    "mood": ["101"],
    "xml": ["<a>1</a>"],
    "oid": ["4294967295"],
    "bytea": ["\\x02", "\\x" + "e1" * 16],
    "bit(8)": ["00000010", "10000101"],
    "bit varying": ["0101", "1", "1" * 70],
    "date": ["2026-12-31", "!infinity", "!0044-03-15 BC"],
    "time": ["23:59:59.9", "!24:00:00"],
    "time(0)": ["00:00:01"],
    "timetz": ["12:00:00+02"],
    "timestamp": ["2026-12-31 23:59:59.9", "!12026-01-01 00:00:00"],
    "timestamp(0)": ["1969-12-31 00:00:00"],
    "timestamptz": ["1969-12-31 23:59:59.5+02", "!-infinity"],
    "interval": ["25:30:00.9", "-00:00:01", "1 mon"],
    "interval(0)": ["1 day"],
    "uuid": [UUID],
    "json": JSON_TEXTS,
    "jsonb": ['{"b": 1.10}'],
    "inet": ["192.168.100.100", "::1"],
    "macaddr": ["08:00:2b:01:02:03"],
    "numrange": ["[1,2]"],
    "point": ["(1,2)"],
    "pair": ['(1,"a b")'],
    "text[]": ['{a,"b c",NULL,"\\\\"}', "{}", "![0:1]={a,b}"],
    "numeric(5,2)[]": ["{{1.25},{2}}"],
}

MYSQL = {
    "tinyint(1)": ["1", "7"],
    "int(5) unsigned zerofill": ["42", "4294967295"],
    "bigint unsigned": ["18446744073709551615"],
    "bigint": ["-9223372036854775808"],
    "decimal(10,2)": ["-0.01"],
    "decimal(60,25)": ["1.0000000000000000000000001"],
    "float": ["1.2345678"],
    "double": ["0.30000000000000004"],
    "float(7,2)": ["12345.67"],
    "double(7,2)": ["1.1"],
    "bit(1)": ["1"],
    "bit(8)": ["00000010"],
    "bit(64)": ["1" * 64],
    "year": ["2005", "0000"],
    "longtext": ["Luís 😀", "!a\0b", "00000010"],
    "varchar(5) CHARSET latin1": ["Luís€"],
    "varchar(9) CHARSET utf8mb3": ["日本"],
    "enum('calm','101')": ["101"],
    "set('a','b')": ["a,b", ""],
    "binary(16)": ["\\x" + "00" * 16],
    "longblob": ["\\x00ff", "\\x"],
    "geometry": ["\\x000000000101000000000000000000f03f0000000000000040"],
    "date": ["9999-12-31", "!0000-00-00"],
    "time(6)": ["12:00:00.5", "!-838:59:58.5", "!25:30:00"],
    "time": ["00:00:00"],
    "datetime(6)": ["1000-01-01 00:00:00.000001"],
    "datetime": ["2026-03-29 02:30:00"],
    "timestamp(3) NULL": ["2038-01-19 03:14:07.999"],
    "json": ['{"a": 9007199254740993}', '"x"'],
}
MARIADB = {**MYSQL, "uuid": [UUID], "inet6": ["2001:db8::1"]}

SQLITE = {
    "BOOLEAN": [1],
    "INTEGER": [-(2**63), 2, "!abc"],
    "REAL": [1.005, 1e308],
    "NUMERIC(10,2)": [19.99, 3],
    "DECIMAL_TEXT": ["0.12345678901234567890123"],
    "TEXT": ["1e3", " a "],
    "BLOB": [b"\x00\xff"],
    "DATE": ["2026-12-31"],
    "TIME": ["23:59:59.9"],
    "DATETIME": ["2026-12-31T23:59:59.9"],
    "JSON_TEXT": ['{"a": 1.10}'],
    "": [5, 0.5, "101", b"\x02"],
}

TABLES = {
    "BOOLEAN": [True],
    "INTEGER": ["9223372036854775807"],
    "FLOAT": [2.5],
    "DECIMAL": ["0.004"],
    "TEXT": ["calm"],
    "BINARY": ["\\x02"],
    "DATE": ["2026-12-31"],
    "TIME": ["23:59:59.9"],
    "TIMESTAMP": ["2026-12-31T23:59:59.9Z"],
    "JSON": [[1, 2], "a"],
}

# By the names of pyarrow. Dates and times are counts of their unit.
PARQUET = {
    "bool": [True],
    "int8": [-128],
    "uint64": [2**64 - 1],
    "float": [0.1],
    "double": [1.005],
    "decimal128(20, 3)": ["1.005"],
    "string": ["101"],
    "binary": [b"\x02"],
    "date32": [-1],
    "time64[us]": [86_399_900_000],
    "timestamp[ms]": [-100],
    "list<int64>": [[1, 2]],
}
