import sbx

from benchmarks.contestants import sb3
from benchmarks.workloads import Workload


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    """It takes Stable-Baselines3's arguments. XLA chooses its own threads."""
    return sb3.run(work, threads, seconds, device, sbx)
