"""Trains d3rlpy on rlkit's logs, with the layers, rates, batch and updates of rlkit's defaults."""

import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from d3rlpy import algos, preprocessing


def dataset(path: str, is_discrete: bool) -> d3rlpy.dataset.MDPDataset:
    """d3rlpy too takes the last row of an episode that timed out as only an observation."""
    table = pd.read_parquet(path)
    is_final = table["reward"].isna().to_numpy()
    table = table.fillna(0)
    return d3rlpy.dataset.MDPDataset(
        table.filter(regex="^obs").to_numpy(np.float32),
        table.filter(regex="^action").to_numpy(np.int64 if is_discrete else np.float32),
        table["reward"].to_numpy(np.float32),
        table["terminated"].to_numpy(bool),
        is_final,
        action_space=d3rlpy.ActionSpace.DISCRETE if is_discrete else d3rlpy.ActionSpace.CONTINUOUS,
    )


def make(algorithm: str, env: gym.Env) -> algos.QLearningAlgoBase:
    """Rewards are scaled as in d3rlpy's own reproduction of each algorithm."""
    layers = d3rlpy.models.VectorEncoderFactory([128, 128], use_layer_norm=algorithm != "cql")
    shared = {"batch_size": 256, "observation_scaler": preprocessing.StandardObservationScaler()}
    if algorithm == "cql":
        own = {"learning_rate": 1e-3, "encoder_factory": layers, "target_update_interval": 100}
        return algos.DiscreteCQLConfig(**shared, **own).create()
    shared |= {
        "action_scaler": preprocessing.MinMaxActionScaler(
            env.action_space.low, env.action_space.high
        ),
        "tau": 0.05,
        "actor_learning_rate": 1e-3,
        "critic_learning_rate": 1e-3,
        "actor_encoder_factory": layers,
        "critic_encoder_factory": layers,
    }
    if algorithm == "td3bc":
        return algos.TD3PlusBCConfig(**shared).create()
    scaler = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    return algos.IQLConfig(**shared, value_encoder_factory=layers, reward_scaler=scaler).create()


def main() -> None:
    path, env_id, algorithm, updates, episodes, *seeds = sys.argv[1:]
    torch.set_num_threads(1)
    env, scores = gym.make(env_id), []
    data = dataset(path, algorithm == "cql")
    for seed in seeds:
        d3rlpy.seed(int(seed))
        model, ends = make(algorithm, env), []
        silent = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
        for _ in model.fitter(data, int(updates), 1000, **silent):
            ends.append(time.perf_counter())
        total = 0.0
        for episode in range(int(episodes)):
            obs, is_over = env.reset(seed=10_000 + episode)[0], False
            while not is_over:
                action = model.predict(obs[None].astype(np.float32))[0]
                obs, reward, terminated, truncated, _ = env.step(action)
                total, is_over = total + reward, terminated or truncated
        scores.append(round(total / int(episodes)))
    print(f"{scores}, {1000 * (len(ends) - 1) / (ends[-1] - ends[0]):.0f} updates/s")


if __name__ == "__main__":
    main()
