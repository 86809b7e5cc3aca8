"""Running rlkit as its users do."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rlkit.tracking.run_dir import RunDir

ROOT = Path(__file__).parents[1]


def start(home: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", "rlkit", "device=cpu", *arguments],
        cwd=home,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def seconds_for(home: str, *arguments: str, status: int = 0) -> float:
    started = time.perf_counter()
    if start(home, *arguments).wait() != status:
        sys.exit(f"rlkit {' '.join(arguments)} did not exit with {status}")
    return time.perf_counter() - started


def results(run_dir: Path) -> list[dict[str, float]]:
    return RunDir(run_dir).read_results()


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"
