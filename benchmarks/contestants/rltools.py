import os

import gymnasium as gym
import rltools
from gymnasium.wrappers import RescaleAction

from benchmarks.contestants import rate
from benchmarks.workloads import LEARNING_RATE, REPLAY_ITERATION, Workload


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    """It compiles C++ for each workload, and steps the same Python envs. It clips no gradients."""
    os.environ["MKL_NUM_THREADS"] = str(threads)
    is_ppo = work.algorithm == "ppo"

    def make() -> gym.Env:
        env = RescaleAction(gym.make(work.env, disable_env_checker=True), -1, 1)
        env.reset(seed=0)
        return env

    options = {
        "OPTIMIZER_ALPHA": LEARNING_RATE,
        "EPISODE_STEP_LIMIT": make().spec.max_episode_steps,
    }
    for part in ("ACTOR", "CRITIC"):
        options[f"{part}_HIDDEN_DIM"] = work.hiddens[0]
        options[f"{part}_NUM_LAYERS"] = len(work.hiddens) + 1
        options[f"{part}_ACTIVATION_FUNCTION"] = "FAST_TANH" if is_ppo else "RELU"
        options |= {} if is_ppo else {f"{part}_BATCH_SIZE": work.minibatch}
    if is_ppo:
        options |= {"N_ENVIRONMENTS": work.copies, "ON_POLICY_RUNNER_STEPS_PER_ENV": work.steps}
        options |= {"BATCH_SIZE": work.minibatch, "N_EPOCHS": work.epochs, "STEP_LIMIT": 10**6}
    else:
        options |= {"STEP_LIMIT": 10**8, "REPLAY_BUFFER_CAP": 100_000}
    name = f"{work.algorithm}_{work.minibatch}"
    module = getattr(rltools, work.algorithm.upper())(
        make, enable_evaluation=False, interface_name=name, **options
    )
    state, calls = module.State(0), 1 if is_ppo else REPLAY_ITERATION

    def iterate() -> int:
        for _ in range(calls):
            state.step()
        return calls * work.batch

    return rate(iterate, seconds)
