"""Measurement of elapsed time and peak memory."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

SAMPLE_INTERVAL_SECONDS = 0.05
T = TypeVar("T")


class BenchmarkError(Exception):
    """A contender failed, or its result is wrong."""


@dataclass
class Measurement:
    seconds: float = 0
    peak_bytes: int = 0
    operation_count: int = 1
    """The number of equivalent operations that `seconds` covers."""

    @property
    def seconds_per_operation(self) -> float:
        return self.seconds / self.operation_count


Job = Callable[[], Measurement]


def assert_equal(label: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BenchmarkError(f"{label}: expected {str(expected)[:300]}, got {str(actual)[:300]}")


def get_peak_bytes(pid: int) -> int:
    """Returns the sum of the peak resident set sizes of the process `pid` and its running descendants."""
    total = 0
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        total += sum(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                total += sum(get_peak_bytes(int(child)) for child in (thread / "children").read_text().split())
    return total


@contextmanager
def measure_process(pid: int) -> Iterator[Measurement]:
    """Measures the block's duration and the memory of the process `pid`. The result is final after the block."""
    measurement = Measurement()
    finished = threading.Event()

    def sample_memory() -> None:
        # Waits before the first sample: a sample takes a millisecond, and would slow down a short job.
        is_last = False
        while not is_last:
            is_last = finished.wait(SAMPLE_INTERVAL_SECONDS)
            measurement.peak_bytes = max(measurement.peak_bytes, get_peak_bytes(pid))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    started_at = time.perf_counter()
    try:
        yield measurement
    finally:
        measurement.seconds = time.perf_counter() - started_at
        finished.set()
        sampler.join()


def measure_operations(pid: int, items: Sequence[T], operation: Callable[[T], object]) -> Measurement:
    """Calls `operation` once for each of `items`."""
    with measure_process(pid) as measurement:
        for item in items:
            operation(item)
    measurement.operation_count = len(items)
    return measurement


def measure_command(*command: str | Path) -> Measurement:
    """Runs `command` with a temporary home and working directory, so that no state carries over between rounds."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(["env", f"HOME={home}", *command], cwd=home, stdout=log, stderr=log)
        with measure_process(process.pid) as measurement:
            process.wait()
        if process.returncode != 0:
            log.seek(0)
            raise BenchmarkError(log.read()[-1500:])
    return measurement


def capture_output(*command: str | Path) -> str:
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        raise BenchmarkError(f"{command[0]}: {process.stderr[-1500:]}")
    return process.stdout.strip()
