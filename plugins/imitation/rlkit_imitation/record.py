"""Records a policy's episodes as a Minari dataset."""

import argparse
import warnings
from contextlib import closing
from copy import deepcopy
from typing import Any

import gymnasium as gym
import minari
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer

import rlkit


def record(
    policy: rlkit.Policy,
    env: gym.Env[Any, Any],
    dataset: str,
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool = True,
) -> minari.MinariDataset:
    """`dataset` is a new id, such as `cartpole/expert-v0`."""
    if dataset in minari.list_local_datasets():
        raise rlkit.ConfigError(f"The dataset {dataset} exists already. Choose another id.")
    buffers = [_episode(policy, env, seed + index, deterministic) for index in range(episodes)]
    with warnings.catch_warnings(action="ignore"):  # about an author and a link, which are optional
        return minari.create_dataset_from_buffers(
            dataset, buffers, env, algorithm_name="rlkit", jpeg_encoding=False
        )


def _episode(policy: rlkit.Policy, env: Any, seed: int, deterministic: bool) -> EpisodeBuffer:
    (obs, info), reward, is_over = env.reset(seed=seed), None, False
    observations, steps = [deepcopy(obs)], []
    policy.reset()
    while not is_over:
        has_masks = env.has_wrapper_attr("action_masks")
        mask = env.get_wrapper_attr("action_masks")() if has_masks else info.get("action_mask")
        action = policy.act(
            obs, deterministic=deterministic, reward=reward, info=info, action_mask=mask
        )
        obs, reward, terminated, truncated, info = env.step(action)
        observations.append(deepcopy(obs))
        steps.append((action, reward, terminated, truncated))
        is_over = terminated or truncated
    actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
    return EpisodeBuffer(
        seed=seed,
        observations=_stacked(env.observation_space, observations),
        actions=_stacked(env.action_space, actions),
        rewards=rewards,
        terminations=terminations,
        truncations=truncations,
    )


def _stacked(space: gym.Space[Any], items: list[Any]) -> Any:
    room: Any = create_empty_array(space, len(items))
    return concatenate(space, items, room)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="anything that rlkit.load_policy opens")
    parser.add_argument("env", help="a Gymnasium id")
    parser.add_argument("dataset", help="a new id, such as cartpole/expert-v0")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", action="store_true", help="do not take the likeliest actions")
    given = parser.parse_args()
    try:
        policy = rlkit.load_policy(given.checkpoint)
        with closing(gym.make(given.env)) as env:
            made = record(policy, env, given.dataset, given.episodes, given.seed, not given.sample)
    except (ValueError, gym.error.Error) as error:
        parser.exit(1, f"{error}\n")
    print(f"Dataset: {made.id}, with {made.total_steps:,} steps")


if __name__ == "__main__":
    main()
