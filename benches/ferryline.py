"""Starts Ferryline servers, and calls their API."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any, BinaryIO

from environment import Environment, find_free_port, start_server
from measure import BenchmarkError, assert_equal

Json = dict[str, Any]
REQUEST_TIMEOUT_SECONDS = 3600


@dataclass
class ApiClient:
    """A client of a loopback server that implements Ferryline's API, or a part of it."""

    pid: int
    port: int
    token: str

    @contextmanager
    def post(self, path: str, body: bytes | BinaryIO, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=REQUEST_TIMEOUT_SECONDS, blocksize=1 << 20)
        with closing(connection):
            connection.request("POST", path, body, {"Authorization": f"Bearer {self.token}", **headers})
            response = connection.getresponse()
            if response.status != 200:
                raise BenchmarkError(f"HTTP {response.status}: {response.read(1500)!r}")
            yield response

    def stream_values(self, query: str, variables: Json, accept: str) -> Iterator[Any]:
        """Yields the values of the top-level fields of a JSON response, or of each server-sent event."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        with self.post("/graphql", body, {"Content-Type": "application/json", "Accept": accept}) as response:
            for line in response:
                if (text := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    result = json.loads(text)
                    assert_equal("errors", result.get("errors"), None)
                    yield from result["data"].values()

    def execute(self, query: str, **variables: object) -> Any:
        """Returns the value of the operation's first field."""
        return list(self.stream_values(query, variables, "application/json"))[0]

    def save_data_store(self, name: str, url: str) -> None:
        mutation = "mutation($i: DataStoreInput!) { saveDataStore(input: $i) { name } }"
        self.execute(mutation, i={"name": name, "url": url})

    def create_transfer(self, transfer: Json) -> None:
        self.execute("mutation($i: TransferInput!) { createTransfer(input: $i) { code } }", i=transfer)

    def run_transfer(self, code: str, dry_run: bool = False) -> Json:
        mutation = "mutation($code: String!, $dry: Boolean!) { runTransfer(code: $code, dryRun: $dry) { id } }"
        return self.wait_for_run(self.execute(mutation, code=code, dry=dry_run))

    def wait_for_run(self, run: Json) -> Json:
        """Waits for the final event of `run`, which must report success. Returns its counts."""
        fields = "status error counts { read inserted updated deleted rejected }"
        subscription = f"subscription($id: ID!) {{ runProgress(id: $id) {{ {fields} }} }}"
        *_, final_event = self.stream_values(subscription, {"id": run["id"]}, "text/event-stream")
        assert_equal("run status", (final_event["status"], final_event["error"]), ("SUCCEEDED", None))
        return dict(final_event["counts"])

    def upload_records(self, table: str, json_lines: Path) -> Json:
        headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(json_lines.stat().st_size)}
        with json_lines.open("rb") as body, self.post(f"/tables/{table}/records", body, headers) as response:
            return dict(json.load(response))


def prepare_catalog(env: Environment, data_directory: Path) -> str:
    """Returns the URL of the database `catalog`, which is emptied unless a server has used `data_directory`."""
    marker = data_directory / "used"
    if not marker.exists():
        env.recreate_database("catalog")
        marker.touch()
    return env.get_url("catalog")


@dataclass(frozen=True, eq=False)
class Build:
    """A Ferryline binary to measure."""

    env: Environment
    binary: Path

    @contextmanager
    def start(self, *, on_postgres: bool = False, data_directory: Path | None = None) -> Iterator[ApiClient]:
        """Starts empty, or on the state that an earlier server left in `data_directory` and the database `catalog`."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            data_directory = data_directory or Path(temporary_directory)
            port = find_free_port()
            flags = [
                f"--listen=127.0.0.1:{port}",
                f"--data-dir={data_directory}",
                f"--allow-path={self.env.directory}",
                "--rate-limit=0",
            ]
            if on_postgres:
                flags.append(f"--database-url={prepare_catalog(self.env, data_directory)}")
            with start_server(port, self.binary, "serve", *flags) as pid:
                # The server listens before it has written its token.
                with closing(HTTPConnection("127.0.0.1", port, timeout=REQUEST_TIMEOUT_SECONDS)) as connection:
                    connection.request("GET", "/readyz")
                    assert_equal("status of /readyz", connection.getresponse().status, 200)
                yield ApiClient(pid, port, (data_directory / "admin.token").read_text().strip())
