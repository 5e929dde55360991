import sys
from pathlib import Path

# The coverage tests run the benchmark's designs, and `benchmarks` is not installed.
sys.path.append(str(Path(__file__).parents[2]))
