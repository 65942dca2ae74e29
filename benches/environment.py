"""State shared by all workloads: a temporary directory, the data scale and temporary database servers."""

import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from measure import BenchmarkError, capture_output

PEERS_DIRECTORY = Path(__file__).resolve().parent / "peers"
START_TIMEOUT_SECONDS = 120


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_server(port: int, *command: str | Path, stop_signal: int = signal.SIGTERM) -> Iterator[int]:
    """Runs `command` for the duration of the block. Yields its process id once it listens on `port`."""
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchmarkError(f"{command[0]} did not start: {log.read()[-1500:]}")
                time.sleep(0.002)
            yield process.pid
        finally:
            process.send_signal(stop_signal)


@dataclass(eq=False)
class Environment:
    directory: Path
    scale: float
    load_seconds: int
    postgres_port: int
    fixtures: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The statements that created each read-only database, by database name."""
    digests: dict[tuple[tuple[str, ...], str], str] = field(default_factory=dict)
    """Cached digests, by fixture statements and query."""

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def get_url(self, database: str) -> str:
        return f"postgresql://postgres:unused@127.0.0.1:{self.postgres_port}/{database}?sslmode=disable"

    def build_psql_command(self, database: str, *statements: str) -> list[str]:
        commands = [f"--command={statement}" for statement in statements]
        return ["psql", "-XAtq", "--set=ON_ERROR_STOP=1", self.get_url(database), *commands]

    def execute_sql(self, database: str, *statements: str) -> str:
        return capture_output(*self.build_psql_command(database, *statements))

    def recreate_database(self, name: str, *statements: str, template: str = "template0") -> None:
        """Ends with a checkpoint, so that the cost of filling the database is not part of the next measurement."""
        self.fixtures.pop(name, None)
        # FILE_COPY ends with a checkpoint, and preserves the template's statistics.
        create = f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY"
        self.execute_sql("postgres", f"DROP DATABASE IF EXISTS {name} (FORCE)", create)
        if statements:
            self.execute_sql(name, *statements)
            self.vacuum_and_checkpoint(name)

    def vacuum_and_checkpoint(self, database: str) -> None:
        self.execute_sql(database, "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT")

    def ensure_fixture(self, name: str, *statements: str) -> None:
        """Creates the read-only database `name`, unless an earlier workload created it with the same `statements`."""
        if self.fixtures.get(name) != statements:
            self.recreate_database(name, *statements)
            self.fixtures[name] = statements

    def compute_digest(self, database: str, query: str) -> str:
        """Returns the row count and an order-independent hash of the rows of `query`."""
        digest_query = f"SELECT count(*), sum(hashtextextended(found::text, 0)) FROM ({query}) found"
        if database not in self.fixtures:
            return self.execute_sql(database, digest_query)
        if (key := (self.fixtures[database], query)) not in self.digests:
            self.digests[key] = self.execute_sql(database, digest_query)
        return self.digests[key]


@contextmanager
def start_postgres(directory: Path) -> Iterator[int]:
    """Runs PostgreSQL with default settings. Yields its port."""
    port = find_free_port()
    data_directory = directory / "postgres"
    init_options = ["--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8"]
    capture_output("initdb", "-D", data_directory, *init_options)
    address = ["-h", "127.0.0.1", "-p", str(port)]
    with start_server(port, "postgres", "-D", data_directory, *address, "-k", "", stop_signal=signal.SIGQUIT):
        # PostgreSQL listens shortly before it accepts connections.
        wait_script = f"until pg_isready {' '.join(address)}; do sleep .1; done"
        capture_output("timeout", str(START_TIMEOUT_SECONDS), "sh", "-c", wait_script)
        yield port


@contextmanager
def start_mariadb(directory: Path) -> Iterator[int]:
    """Runs MariaDB with default settings and the empty database `test`. Yields its port."""
    port = find_free_port()
    options = ["--no-defaults", f"--datadir={directory}/mariadb"]
    capture_output("mariadb-install-db", *options, "--auth-root-authentication-method=normal")
    address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={directory}/mariadb.sock"]
    with start_server(port, "mariadbd", *options, *address, "--character-set-server=utf8mb4"):
        yield port
