"""A later process asks for the compiled steps that an earlier one kept."""

import os
import subprocess
import sys

import pytest

# It prints the cache's key for each step, and runs the trace in place of compiling it.
KEYS = """
from functools import partial

import torch

import rlkit
from rlkit.models.compiling import TracedStep


def uncompiled(step):
    print(step._digest())
    return partial(torch.no_grad()(step._module.forward), *step._storages)


TracedStep.ahead_of_time = uncompiled
replay = "algorithm.num_steps_sampled_before_learning_starts=0 algorithm.steps_per_iteration=64"
for run in (
    f"algorithm.name=td3 env.id=Pendulum-v1 {replay}",
    f"algorithm.name=dqn model.use_lstm=true model.lstm_use_prev_action=true {replay}",
    "model.use_attention=true model.frame_stack=2 algorithm.num_sgd_iter=4",
):
    common = "compile=true strict=true device=cpu quiet=true tracking.enabled=false"
    sizes = "stop.iterations=1 algorithm.train_batch_size=128"
    rlkit.train(overrides=f"{run} {common} {sizes}".split())
"""


@pytest.mark.slow
def test_the_keys_do_not_depend_on_the_order_of_a_set():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", KEYS], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        ).split()
        for seed in ("1", "2")
    )
    assert len(first) == 7  # acting and the step for each run, and TD3's second phase
    assert first == second
