"""One timed run: `python -m benchmarks.contestants LIBRARY WORKLOAD THREADS SECONDS`."""

import sys
from importlib import import_module

from benchmarks.workloads import WORKLOADS

library, workload, threads, seconds = sys.argv[1:]
run = import_module(f"benchmarks.contestants.{library}").run
print("rate", run(WORKLOADS[workload], int(threads), float(seconds), "cpu"), flush=True)
