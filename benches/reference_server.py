"""The reference implementation of the API: Node with hand-written SQL, accepting the same requests as Ferryline."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from environment import PEERS_DIRECTORY, Environment, find_free_port, start_server
from ferryline import ApiClient, Build, prepare_catalog


@contextmanager
def start_node_server(module: str, database: str, *arguments: str) -> Iterator[ApiClient]:
    """Serves the operations of `module`, a file in `peers/api`. `database` is a PostgreSQL URL or a SQLite path."""
    port = find_free_port()
    token = "benchmark"
    script = PEERS_DIRECTORY / "api/server.js"
    with start_server(port, "node", script, str(port), token, module, database, *arguments) as pid:
        yield ApiClient(pid, port, token)


@dataclass(frozen=True)
class ReferenceServer:
    """Has the same `start` as `Build`, so that one function can drive and verify both."""

    env: Environment
    module: str

    @contextmanager
    def start(self, *, on_postgres: bool = False, data_directory: Path | None = None) -> Iterator[ApiClient]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            data_directory = data_directory or Path(temporary_directory)
            database = prepare_catalog(self.env, data_directory) if on_postgres else str(data_directory / "plain.db")
            with start_node_server(self.module, database) as server:
                yield server


Implementation = Build | ReferenceServer
