"""Running rlkit as its users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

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
    path = run_dir / "result.jsonl"
    *lines, _ = path.read_text().split("\n") if path.exists() else [""]
    return [json.loads(line) for line in lines]
