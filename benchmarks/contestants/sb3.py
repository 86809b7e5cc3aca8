from typing import Any

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.contestants import rate
from benchmarks.workloads import EPSILON, GRAD_CLIP, LEARNING_RATE, REPLAY_ITERATION, Workload


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    torch.set_num_threads(threads)
    # Its fastest setting: torch's argument checks cost it time on every update.
    torch.distributions.Distribution.set_default_validate_args(False)
    network: dict[str, Any] = {"net_arch": list(work.hiddens)}
    options: dict[str, Any] = {"batch_size": work.minibatch, "learning_rate": LEARNING_RATE}
    make, policy, steps = getattr(sb3, work.algorithm.upper()), "MlpPolicy", work.batch
    if work.algorithm == "ppo":
        options |= {"n_steps": work.steps, "n_epochs": work.epochs, "max_grad_norm": GRAD_CLIP}
    else:
        options |= {"train_freq": work.steps, "gradient_steps": work.epochs, "learning_starts": 0}
        options["buffer_size"], steps = 100_000, REPLAY_ITERATION
    if work.algorithm == "dqn":
        options |= {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON}
        options |= {"target_update_interval": REPLAY_ITERATION, "max_grad_norm": GRAD_CLIP}
    if work.lstm:
        from sb3_contrib import RecurrentPPO

        make, policy = RecurrentPPO, "MlpLstmPolicy"
        network |= {"lstm_hidden_size": work.lstm, "shared_lstm": True, "enable_critic_lstm": False}
    envs = make_vec_env(work.env, work.copies)
    model = make(policy, envs, policy_kwargs=network, device=device, seed=0, **options)

    def iterate() -> int:
        model.learn(steps, reset_num_timesteps=False)
        return steps

    return rate(iterate, seconds)
