"""Deterministic test tables. Every value is a function of the row number `n`, so every run has the same data."""

from dataclasses import dataclass, replace

from environment import Environment
from measure import assert_equal


def build_random_sql(seed: int, upper_bound: int) -> str:
    """Returns SQL for a pseudorandom integer in [0, `upper_bound`) that depends only on `n` and `seed`."""
    return f"(abs(hashint8extended(n, {seed}) % {upper_bound}))"


@dataclass(frozen=True)
class Table:
    columns: dict[str, tuple[str, str]]
    """The SQL type and the value expression of each column."""
    row_count: int
    key: str = "id"
    name: str = "items"
    insert_order: str = "n"

    def with_columns(self, **columns: tuple[str, str]) -> "Table":
        return replace(self, columns=self.columns | columns)

    def format_column_definitions(self) -> str:
        return ", ".join(f"{name} {sql_type}" for name, (sql_type, _) in self.columns.items())

    def format_non_key_columns(self, prefix: str = "") -> str:
        return ", ".join(prefix + name for name in self.columns if name not in self.key.split(", "))

    def build_create_sql(self) -> str:
        return f"CREATE TABLE {self.name} ({self.format_column_definitions()}, PRIMARY KEY ({self.key}))"

    def build_populate_sql(self, where: str = "true") -> str:
        """Returns SQL that creates the table and inserts the rows that match `where`."""
        values = ", ".join(value for _, value in self.columns.values())
        numbers = f"generate_series(1, {self.row_count}::bigint) n WHERE {where} ORDER BY {self.insert_order}"
        return f"{self.build_create_sql()}; INSERT INTO {self.name} SELECT {values} FROM {numbers}"

    def build_stale_sql(self) -> str:
        """Like `build_populate_sql`, but 1% of the rows differ and 1% are missing."""
        sql_type, value = self.columns["quantity"]
        stale_table = self.with_columns(quantity=(sql_type, f"{value} + (n % 100 = 50)::int"))
        return stale_table.build_populate_sql("n % 100 <> 0")

    def get_resync_counts(self) -> dict[str, int]:
        """Returns the counts of a run that updates the table created by `build_stale_sql`."""
        return {"inserted": self.row_count // 100, "updated": (self.row_count + 50) // 100, "deleted": 0}

    def build_select_sql(self) -> str:
        """Casts every column, because a peer may create other column types."""
        casts = ", ".join(f"{name}::{sql_type}" for name, (sql_type, _) in self.columns.items())
        return f"SELECT {casts} FROM {self.name}"

    def assert_copied(self, env: Environment) -> None:
        query = self.build_select_sql()
        assert_equal(
            "destination digest", env.compute_digest("destination", query), env.compute_digest("source", query)
        )


def build_mixed_table(row_count: int) -> Table:
    """Returns a table with ten columns of mixed types."""
    return Table(
        {
            "id": ("bigint", "n"),
            "customer": ("integer", build_random_sql(1, 100_000)),
            "name": ("text", f"'Item ' || left(md5(n::text), 8 + {build_random_sql(2, 16)}::int)"),
            "email": ("text", f"'user' || {build_random_sql(3, 1_000_000)} || '@example.com'"),
            "quantity": ("integer", build_random_sql(4, 1000)),
            "price": ("numeric(12,2)", f"{build_random_sql(5, 10_000_000)} / 100.0"),
            "weight": ("double precision", f"{build_random_sql(6, 1_000_000)} / 64.0"),
            "active": ("boolean", f"{build_random_sql(7, 2)} = 0"),
            "due": ("date", f"date '2020-01-01' + nullif({build_random_sql(8, 2000)}, 0)::int"),
            "changed": ("timestamptz", f"to_timestamp(1600000000 + {build_random_sql(9, 100_000_000)})"),
        },
        row_count,
    )
