"""Every timed benchmark, or those named, one after another, each in a process of its own."""

import subprocess
import sys

ALL = (
    "whole_run", "counting", "csv_ingest", "frames", "bounds", "plans", "assignments", "report",
    "clusters", "warehouse", "shapes", "peers_with_covariates", "uplift", "peer_plans",
    "small_files", "ordered", "streaming", "interfaces",
)  # fmt: skip

print("| Work | Measured | Target | |\n| --- | --- | --- | --- |", flush=True)
for name in sys.argv[1:] or ALL:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
