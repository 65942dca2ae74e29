"""The structure of a workload: it prepares its data and yields one `Case` for each result to report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from environment import Environment
from ferryline import Build
from measure import BenchmarkError, Job, Measurement

BuildJob = Callable[[Build], Measurement]


@dataclass
class Case:
    """One comparison. Each contender prepares its own initial state, runs the job and verifies the result."""

    title: str
    measure_build: BuildJob
    """Measures one Ferryline binary: the build under test, or the baseline."""
    peers: dict[str, Job] = field(default_factory=dict)


Workload = Callable[[Environment], Iterator[Case]]


def create_sequential_cases(
    titles: Sequence[str],
    measure_build: Callable[[Build], Iterator[Measurement]],
    measure_reference: Callable[[], Iterator[Measurement]],
) -> Iterator[Case]:
    """Yields a case for each of `titles`, for steps that depend on the previous ones.

    Both callbacks yield one measurement per title. The first case runs all steps, and the others report the stored
    measurements, so that no step is repeated as the setup of another.
    """
    unreported: dict[tuple[Build | None, str], list[Measurement]] = defaultdict(list)

    def measure_step(title: str, build: Build | None) -> Measurement:
        if title == titles[0]:
            measurements = list(measure_build(build) if build else measure_reference())
            for step_title, measurement in zip(titles, measurements, strict=True):
                unreported[build, step_title].append(measurement)
        if not unreported[build, title]:
            raise BenchmarkError(f"see the error of the first step, {titles[0]!r}")
        return unreported[build, title].pop()

    for title in titles:
        yield Case(title, partial(measure_step, title), {"plain": partial(measure_step, title, None)})
