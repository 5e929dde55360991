"""Runs just under the limits on size and past them, and how far `poc check` is off.

`python -m benchmarks.limits` takes some minutes and 4 GB. The records are simulated.
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import harness, shapes
from benchmarks.shapes import Shape, run, text
from poc_core.records.counting.counter import MOST_VALUES

ORDER = {"high": "P(Y[1] >= 90)"}
UNDER = (
    Shape(
        "At the limit on strata",
        MOST_VALUES,
        2 * MOST_VALUES,
        columns=lambda s, n: {"a": text(np.arange(n) % s)},
    ),
    replace(shapes.VALUES, name="At the limit on values", records=MOST_VALUES, queries=ORDER),
)
PAST = (
    replace(UNDER[1], name="Too many values", records=3 * MOST_VALUES),
    Shape(
        "Too many strata",
        10_000,
        3 * MOST_VALUES,
        columns=lambda *size: {"a": shapes.uniform(*size), "b": shapes.uniform(*size)},
    ),
)
CHAIN = {"chain": "P(Y[0] < Y[1], Y[1] < Y[2])"}
FORECAST = (
    shapes.WIDE[0],
    shapes.VALUES,
    Shape("Many queries", 100_000, 5_000_000, levels=3, queries={"type": "P(Y[0] = *, Y[1] = *)"}),
    Shape("A program", 20_000, 2_000_000, levels=4, sources=("trial", "registry"), queries=CHAIN),
    shapes.STRATA,
)

_REFUSED = "import subprocess, sys; sys.exit(subprocess.run(sys.argv[1:]).returncode != 2)"


def under() -> None:
    for shape in UNDER:
        ours = run(shape)
        harness.under(f"{shape.name}, in {ours.seconds:.0f} s", ours.memory, "GB", at_most=4)


def past() -> None:
    for shape in PAST:
        with tempfile.TemporaryDirectory() as name:
            command = [harness.POC, "run", shape.study(Path(name)), "--direct"]
            seconds, memory = harness.timed_process([sys.executable, "-c", _REFUSED, *command], 1)
        harness.under(f"{shape.name}, refused in {seconds:.0f} s", memory, "GB", at_most=3)


def forecasts() -> None:
    for shape in FORECAST:
        ours = run(shape)
        with tempfile.TemporaryDirectory() as name:
            said = subprocess.check_output(
                [harness.POC, "check", shape.study(Path(name))], text=True
            )
        found = re.search(r"about (\d+) (s|min) and (\S+) GB", " ".join(said.split()))
        seconds = int(found[1]) * (60 if found[2] == "min" else 1)
        for what, theirs, real in (("s", seconds, ours.seconds), ("GB", found[3], ours.memory)):
            work = f"{shape.name}: `poc check` said {theirs} {what} for {real:.1f}, off by"
            harness.under(work, max(float(theirs) / real, real / float(theirs)), "x", at_most=2)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (under, past, forecasts)}
    for part in sys.argv[1:] or parts:
        parts[part]()
