"""What all benchmarks share: a clock, a peak-memory gauge, and one line for each result.

Run one benchmark with `python -m benchmarks.NAME`, and all with `make bench`.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

T = TypeVar("T")

DATA = Path(__file__).parent / ".data"
"""Simulated inputs, kept between runs."""

POC = str(Path(sys.executable).with_name("poc"))

# A child inherits its parent's peak, so a small go-between starts the command and measures it.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def parquet(name: str, tables: Iterator[pa.Table]) -> Path:
    """A simulated input, which is written only if it is not there yet."""
    path = DATA / f"{name}.parquet"
    if not path.exists():
        DATA.mkdir(exist_ok=True)
        draft, first = path.with_suffix(".draft"), next(tables)
        with pq.ParquetWriter(draft, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
        draft.replace(path)
    return path


def timed(work: Callable[[], T], repeats: int = 3) -> tuple[float, T]:
    """The best of several times, in seconds, and the work's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def timed_process(command: Sequence[str | Path], repeats: int = 3) -> tuple[float, float]:
    """A whole process's best time in seconds, and its highest peak memory in GB."""
    measure = [sys.executable, "-c", _MEASURE, *map(str, command)]
    runs = [subprocess.check_output(measure, text=True).split() for _ in range(repeats)]
    unit = 1 if sys.platform == "darwin" else 1024
    return min(float(run[0]) for run in runs), max(int(run[1]) for run in runs) * unit / 1e9


def faster(work: str, ours: float, peer: str, theirs: float, *, at_least: float) -> None:
    """Report how many times as fast we are."""
    ratio = theirs / ours
    figure = f"{ratio:,.1f}x as fast as {peer} ({_seconds(ours)}, {_seconds(theirs)})"
    _line(work, figure, f"at least {at_least:,g}x", ratio >= at_least)


def within(work: str, ours: float, peer: str, theirs: float, *, at_most: float = 0) -> None:
    """Report our time as a multiple of another's. Without `at_most`, it has no target."""
    ratio = ours / theirs
    figure = f"{ratio:.2f}x the time of {peer} ({_seconds(ours)}, {_seconds(theirs)})"
    if at_most:
        _line(work, figure, f"at most {at_most:g}x", ratio <= at_most)
    else:
        print(f"| {work} | {figure} | none | |", flush=True)


def under(work: str, value: float, unit: str, *, at_most: float) -> None:
    """Report a plain figure, such as memory."""
    _line(work, f"{value:.3g} {unit}", f"at most {at_most:.3g} {unit}", value <= at_most)


def _seconds(value: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if value >= scale:
            return f"{value / scale:.3g} {unit}"
    return f"{value * 1e9:.3g} ns"


def _line(work: str, figure: str, target: str, met: bool) -> None:
    print(f"| {work} | {figure} | {target} | {'met' if met else 'MISSED'} |", flush=True)
