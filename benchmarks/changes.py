"""What a change costs, on one thread: `python -m benchmarks.changes [WORKLOAD ...]`."""

import argparse
from statistics import median

from benchmarks.contestants.rlkit import arguments
from benchmarks.loops import loop_of
from benchmarks.workloads import WORKLOADS
from rlkit.config.compose import compose_config
from rlkit.job import Job, prepare_job
from rlkit.training.loop import TrainingLoop

ROUNDS = 9


def job_for(name: str) -> Job:
    return prepare_job(compose_config([*arguments(WORKLOADS[name]), "device=cpu", "num_threads=1"]))


def iteration_ms(loop: TrainingLoop) -> tuple[float, float]:
    """Of sampling, and of learning."""
    metrics = loop.iterate()
    return 1000 * metrics["time/sample_s"], 1000 * metrics["time/learn_s"]


def table_row(name: str, base: str) -> str:
    with loop_of(job_for(base)) as unchanged, loop_of(job_for(name)) as changed:
        changed.start()
        pairs = [(iteration_ms(unchanged), iteration_ms(changed)) for _ in range(2 * ROUNDS)]
    rounds = pairs[ROUNDS:]  # by then steps are seldom recorded again
    shares = [sum(before) / sum(after) for before, after in rounds]
    sampling, learning = (
        " to ".join(f"{median(pair[side][part] for pair in rounds):.0f}" for side in (0, 1))
        for part in (0, 1)
    )
    share = f"**{median(shares):.2f}** ({min(shares):.2f} to {max(shares):.2f})"
    return f"| `{name}` | {share} | {sampling} | {learning} |"


def main() -> None:
    bases = {name: work.base for name, work in WORKLOADS.items() if work.base}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(bases)}")
    print("| workload | share (range) | sampling ms | learning ms |\n|---|---|---|---|")
    for name in parser.parse_args().workloads or bases:
        print(table_row(name, bases[name]), flush=True)


if __name__ == "__main__":
    main()
