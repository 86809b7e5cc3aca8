"""Draws a schedule: `python -m rlkit_scheduling.gantt RUN_DIR chart.png`."""

import argparse
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

import rlkit
from rlkit_scheduling.flexible import FlexibleJobShop
from rlkit_scheduling.job_shop import JobShop
from rlkit_scheduling.schedule import Operation, makespan


def solve(policy: rlkit.Policy, env: Any, **reset: Any) -> list[Operation]:
    """Return the schedule that the policy's likeliest actions build."""
    observation, is_done = env.reset(**reset)[0], False
    policy.reset()
    while not is_done:
        action = policy.act(observation, action_mask=env.action_masks())
        observation, _, is_done, _, _ = env.step(action)
    return env.schedule


def gantt(schedule: list[Operation]) -> Figure:
    """Return a chart with a row for each machine and a colour for each job."""
    machines, length = 1 + max(operation.machine for operation in schedule), makespan(schedule)
    figure = Figure(figsize=(10, 1.2 + 0.28 * machines), layout="constrained")
    axes, colours = figure.subplots(), colormaps["tab20"]
    for job, machine, start, end in schedule:
        axes.barh(machine, end - start, 0.8, start, color=colours(job % 20), edgecolor="white")
        if end - start > length / 60:
            axes.text((start + end) / 2, machine, str(job), ha="center", va="center", fontsize=7)
    axes.set(xlabel="time", ylabel="machine", yticks=range(machines), xlim=(0, length))
    axes.set_title(f"Makespan {length}. Bars are numbered by job.", loc="left")
    axes.invert_yaxis()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="anything that rlkit.load_policy opens")
    parser.add_argument("chart", help="the image to write")
    parser.add_argument("--jobs", type=int, default=15)
    parser.add_argument("--machines", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0, help="of the random instance")
    given = parser.parse_args()
    try:
        policy = rlkit.load_policy(given.checkpoint)
    except rlkit.RlkitError as error:
        parser.exit(2, f"{error}\n")
    kind = JobShop if policy.action_space.shape == () else FlexibleJobShop
    gantt(solve(policy, kind(given.jobs, given.machines), seed=given.seed)).savefig(given.chart)


if __name__ == "__main__":
    main()
