"""What the report adds to a run, imports included, and its size on simulated strata."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import DATA, POC, under

EXAMPLES = Path(__file__).parents[1] / "data"
TYPES = 'types = "P(Y[x1] = *, Y[x2] = *, Y[x3] = *)"'


def _simulated(strata: int) -> Path:
    """A study of all 27 response types of three treatments and three outcomes."""
    study = DATA / f"report-{strata}" / "types.toml"
    if not study.exists():
        shape = ["-m", "3", "-n", "3", "--strata", str(strata), "--format", "counts"]
        subprocess.check_output([POC, "simulate", "--out", study.parent, *shape])
        sources, _, _ = study.with_name("study.toml").read_text().partition("[queries]")
        study.write_text(f"{sources}[queries]\n{TYPES}\n")
    return study


def _measured(study: Path, repeats: int) -> tuple[float, float]:
    """The report stage's best time in a new process, and the file's size in MB."""
    with TemporaryDirectory() as out:
        command: list[str | Path] = [POC, "run", study, "--direct", "--json", "--out", out]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
        size = Path(out, runs[0]["report"]).stat().st_size
    return min(run["timings"]["report"] for run in runs), size / 1e6


def main() -> None:
    for name in ("cancer", "offers"):
        under(f"The report of the {name} example", _measured(EXAMPLES / name, 3)[0], "s", at_most=1)
    seconds, _ = _measured(_simulated(100_000), 2)
    under("The report of 100,000 strata and 27 queries", seconds, "s", at_most=2)
    _, size = _measured(_simulated(1_000_000), 1)
    under("The report of 1M strata and 27 queries", size, "MB", at_most=5)


if __name__ == "__main__":
    main()
