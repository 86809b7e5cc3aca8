"""rsl_rl on one of mjlab's tasks. The arguments are the task, copies, iterations and the seed.

It has mjlab's own settings for the task. Its curve is written to result.jsonl under rlkit's names.
"""

import json
import sys
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from mjlab.rl import MjlabOnPolicyRunner
from mjlab.tasks.registry import load_rl_cfg
from rlkit_mjlab.env import make


def main() -> None:
    task, (copies, iterations, seed) = sys.argv[1], map(int, sys.argv[2:])
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    env, config = make(copies, "cpu", task), load_rl_cfg(task)
    running, returns, step = torch.zeros(copies), deque[float](maxlen=100), env.step

    def counted_step(actions: torch.Tensor) -> Any:
        result = _, rewards, dones, _ = step(actions)
        returns.extend(running.add_(rewards)[dones > 0].tolist())
        running[dones > 0] = 0
        return result

    env.step = counted_step
    runner, rows = MjlabOnPolicyRunner(env, asdict(config), None, "cpu"), []
    started = time.perf_counter()
    for iteration in range(1, iterations + 1):
        runner.learn(1)
        row = {"timesteps_total": iteration * copies * config.num_steps_per_env}
        row |= {"episode/return_mean": fmean(returns)} if returns else {}
        rows.append(row | {"time/total_s": time.perf_counter() - started})
    Path("result.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
