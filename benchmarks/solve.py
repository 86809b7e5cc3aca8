"""From the command to a solved CartPole, imports included: `python -m benchmarks.solve`."""

import os
import subprocess
import time
from tempfile import TemporaryDirectory

from benchmarks.commands import seconds_for, spread
from benchmarks.peers import python_for

SEEDS = 0, 1, 2

# The settings that the RL Baselines3 Zoo has for this env, and rlkit's own test for "solved".
SB3 = """
import sys, torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

class Solved(BaseCallback):
    def _on_step(self):
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        if self.n_calls % 32 == 0 and returns and sum(returns) / len(returns) >= 475:
            sys.exit(0)
        return True

torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
PPO(
    "MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=32, batch_size=256, n_epochs=20,
    gamma=0.98, gae_lambda=0.8, learning_rate=lambda left: 1e-3 * left,
    clip_range=lambda left: 0.2 * left, seed=int(sys.argv[1]), device="cpu",
).learn(100_000, Solved())
sys.exit("It was not solved.")
"""


def sb3_seconds(seed: int) -> float:
    python, started = python_for("sb3"), time.perf_counter()
    subprocess.run([python, "-c", SB3, str(seed)], check=True)
    return time.perf_counter() - started


def main() -> None:
    with TemporaryDirectory() as home:
        os.environ["XDG_CACHE_HOME"] = f"{home}/cache"
        cold = seconds_for(home, "+experiment=cartpole")  # compiles, and creates the store
        pairs = [
            (seconds_for(home, "+experiment=cartpole", f"seed={seed}"), sb3_seconds(seed))
            for seed in SEEDS
        ]
    ours, theirs = zip(*pairs, strict=True)
    print(f"rlkit {spread(ours)} s ({cold:.3g} cold), Stable-Baselines3 {spread(theirs)} s")
    print(f"ratio {spread([peer / own for own, peer in pairs])}")


if __name__ == "__main__":
    main()
