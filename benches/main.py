"""Runs Ferryline and its peers alternately on the same data, verifies each result, and prints time and memory."""

import argparse
import json
import os
import signal
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import bulk_copy
import catalog
import file_formats
import file_sets
import graphql_queries
import paged_api
import record_requests
import records
import replication
import round_trips
import sorting
import transfer_variants
from cases import Case
from environment import PEERS_DIRECTORY, Environment, start_postgres
from ferryline import Build
from measure import BenchmarkError, Job, Measurement, capture_output

COMPARED_WORKLOADS = bulk_copy.WORKLOADS | replication.WORKLOADS | records.WORKLOADS | graphql_queries.WORKLOADS
COMPARED_WORKLOADS |= file_formats.WORKLOADS | file_sets.WORKLOADS | paged_api.WORKLOADS
WIDE_WORKLOADS = (
    round_trips.WORKLOADS
    | transfer_variants.WORKLOADS
    | record_requests.WORKLOADS
    | catalog.WORKLOADS
    | sorting.WORKLOADS
)
WORKLOADS = COMPARED_WORKLOADS | WIDE_WORKLOADS
WORKLOAD_GROUPS = {"compared": COMPARED_WORKLOADS, "wide": WIDE_WORKLOADS, "all": WORKLOADS}
PEER_NAMES = [
    "duckdb",
    "ingestr",
    "ingestr-split",
    "sling",
    "dlt",
    "psql",
    "node",
    "node-red",
    "mercurius",
    "mercurius-2",
    "plain",
    "bare",
]


def parse_arguments() -> argparse.Namespace:
    epilog = (
        f"compared: {' '.join(COMPARED_WORKLOADS)}. wide: {' '.join(WIDE_WORKLOADS)}. Peers: {' '.join(PEER_NAMES)}."
    )
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__, epilog=epilog, allow_abbrev=False)
    add = parser.add_argument
    add("workloads", nargs="*", default=["compared"], help="workload names, or compared (the default), wide or all")
    add(
        "--peers",
        nargs="*",
        choices=PEER_NAMES,
        default=PEER_NAMES,
        metavar="PEER",
        help="the peers to run (default all); without a value, no peer is installed or run",
    )
    add("--scale", type=float, default=1, help="multiplier for the row counts (default 1)")
    add("--rounds", type=int, default=3, help="measurements per contender; the median is reported (default 3)")
    add("--seconds", type=int, default=5, help="duration of each GraphQL load test (default 5)")
    add("--binary", type=Path, metavar="PATH", help="the Ferryline binary to measure, instead of a new release build")
    add("--baseline", type=Path, metavar="PATH", help="a second Ferryline binary, measured as the contender `baseline`")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys() - WORKLOAD_GROUPS.keys():
        parser.error(f"unknown workload: {', '.join(unknown)}")
    if min(arguments.scale, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--scale, --rounds and --seconds must be greater than 0")
    for flag, path in (("--binary", arguments.binary), ("--baseline", arguments.baseline)):
        if path and not (path.is_file() and os.access(path, os.X_OK)):
            parser.error(f"{flag} must be an executable file: {path}")
    return arguments


def print_setup(binaries: dict[str, Path], has_peers: bool) -> None:
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in cpu_info if line.startswith("model name")), "unknown")
    print(f"{len(os.sched_getaffinity(0))} cores of {processor}, load {os.getloadavg()[0]:.1f}")
    for name, binary in binaries.items():
        print(f"{name}: {binary} ({capture_output(binary, '--version')})")
    versions = [capture_output("postgres", "--version")]
    if has_peers:
        npm_versions = json.loads((PEERS_DIRECTORY / "package.json").read_text())["dependencies"]
        versions.append(f"node {capture_output('node', '--version')}")
        versions += [f"{name} {version(name)}" for name in ("duckdb", "ingestr", "sling-linux-amd64", "dlt")]
        versions += [f"{name} {npm_versions[name]}" for name in ("mercurius", "node-red")]
    print(", ".join(versions))


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def measure_rounds(contenders: dict[str, Job], round_count: int) -> dict[str, list[Measurement]]:
    """Interleaves the contenders, so that drift in the machine's speed affects all. Omits those that fail."""
    results: dict[str, list[Measurement]] = {name: [] for name in contenders}
    for round_index in range(round_count):
        # The order alternates, so that no contender always runs first, on cold caches.
        for name in list(reversed(results) if round_index % 2 else results):
            try:
                results[name].append(contenders[name]())
            except (BenchmarkError, OSError) as error:
                print(f"  {name:<13} FAILED: {error}", flush=True)
                del results[name]
    return results


def print_results(results: dict[str, list[Measurement]]) -> None:
    times = {name: sorted(each.seconds_per_operation for each in rounds) for name, rounds in results.items()}
    medians = {name: seconds[len(seconds) // 2] for name, seconds in times.items()}
    for name, rounds in results.items():
        time_range = f"({format_duration(times[name][0])} to {format_duration(times[name][-1])})"
        peak_bytes = max(measurement.peak_bytes for measurement in rounds)
        line = f"  {name:<13} {format_duration(medians[name]):>9} {time_range:<24} {peak_bytes / 1e6:>5.0f} MB"
        if rounds[0].operation_count > 1:
            line += f" {1 / medians[name]:>8,.0f}/s"
        if name != "ferryline" and "ferryline" in medians:
            line += f"   Ferryline is {medians[name] / medians['ferryline']:.2f}× as fast"
        print(line, flush=True)


def run_case(case: Case, builds: dict[str, Build], peer_names: list[str], round_count: int) -> bool:
    """Measures and prints `case`. Returns False if any contender failed."""
    print(f"\n{case.title}", flush=True)
    contenders: dict[str, Job] = {name: partial(case.measure_build, build) for name, build in builds.items()}
    contenders |= {name: job for name, job in case.peers.items() if name in peer_names}
    results = measure_rounds(contenders, round_count)
    print_results(results)
    return len(results) == len(contenders)


def main() -> int:
    arguments = parse_arguments()
    binaries = {"ferryline": (arguments.binary or PEERS_DIRECTORY.parents[1] / "target/release/ferryline").resolve()}
    if arguments.baseline:
        binaries["baseline"] = arguments.baseline.resolve()
    workload_names = dict.fromkeys(
        name for argument in arguments.workloads for name in WORKLOAD_GROUPS.get(argument, [argument])
    )
    # SIGTERM raises KeyboardInterrupt, so that the servers are stopped and their files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_setup(binaries, has_peers=bool(arguments.peers))
    all_passed = True
    with tempfile.TemporaryDirectory(prefix="ferryline-bench-") as directory, start_postgres(Path(directory)) as port:
        tempfile.tempdir = directory
        env = Environment(Path(directory), arguments.scale, arguments.seconds, port)
        builds = {name: Build(env, binary) for name, binary in binaries.items()}
        for name in workload_names:
            try:
                for case in WORKLOADS[name](env):
                    all_passed &= run_case(case, builds, arguments.peers, arguments.rounds)
            except (BenchmarkError, OSError) as error:
                print(f"\n{name} FAILED during setup: {error}", flush=True)
                all_passed = False
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
