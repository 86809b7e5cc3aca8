"""One timed run: `python -m benchmarks.contestants LIBRARY WORKLOAD THREADS SECONDS`.

It trains for one iteration, prints a line, trains whole iterations for at least SECONDS more, and
prints the env steps per second of that second part.
"""

import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.workloads import GRAD_CLIP, LEARNING_RATE, WORKLOADS, Workload


def warmed_up() -> None:
    print("warm", flush=True)


def rlkit_overrides(work: Workload) -> dict[str, Any]:
    overrides: dict[str, Any] = {
        "device": "cpu",
        "quiet": True,
        "env.normalize_reward": False,
        "env.vectorize": work.vectorize,
        "sampler.num_envs_per_worker": work.copies,
        "algorithm.train_batch_size": work.batch,
        "algorithm.sgd_minibatch_size": work.minibatch,
        "algorithm.num_sgd_iter": work.epochs,
        "optimizer.lr": LEARNING_RATE,
        "optimizer.grad_clip": GRAD_CLIP,
    }
    if work.lstm:
        memory = {"use_lstm": True, "lstm_cell_size": work.lstm, "vf_share_memory": True}
        layers = {"fcnet_hiddens": [], "post_fcnet_hiddens": work.hiddens}
        return overrides | {"model": memory | layers}
    return overrides | {"model.fcnet_hiddens": work.hiddens}


def run_rlkit(work: Workload, threads: int, seconds: float) -> float:
    import _thread

    import rlkit
    from rlkit.runtime.run_dir import RunDir

    with TemporaryDirectory() as directory:
        files = RunDir(directory)

        def interrupt_when_done() -> None:
            while not (files.results.exists() and files.results.stat().st_size):
                time.sleep(0.02)
            warmed_up()
            time.sleep(seconds)
            while files.results.read_text().count("\n") < 2:
                time.sleep(0.02)
            _thread.interrupt_main()

        threading.Thread(target=interrupt_when_done, daemon=True).start()
        overrides = rlkit_overrides(work) | {"num_threads": threads, "stop.timesteps_total": None}
        try:
            rlkit.train(work.env, overrides, run_dir=directory)
        except KeyboardInterrupt:
            first, *_, last = files.read_results()
    assert Path("outputs/mlflow.db").exists(), "the measurement includes MLflow logging"
    steps = last["timesteps_total"] - first["timesteps_total"]
    return steps / (last["time/total_s"] - first["time/total_s"])


def run_sb3(work: Workload, threads: int, seconds: float) -> float:
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    # Its fastest setting: torch's argument checks cost it time on every update.
    torch.distributions.Distribution.set_default_validate_args(False)
    network: dict[str, Any] = {"net_arch": list(work.hiddens)}
    if work.lstm:
        network |= {"lstm_hidden_size": work.lstm, "shared_lstm": True, "enable_critic_lstm": False}
    model = (RecurrentPPO if work.lstm else PPO)(
        "MlpLstmPolicy" if work.lstm else "MlpPolicy",
        make_vec_env(work.env, work.copies),
        n_steps=work.steps,
        batch_size=work.minibatch,
        n_epochs=work.epochs,
        learning_rate=LEARNING_RATE,
        max_grad_norm=GRAD_CLIP,
        policy_kwargs=network,
        device="cpu",
        seed=0,
    )
    model.learn(work.batch)
    warmed_up()
    steps, started = 0, time.perf_counter()
    while steps == 0 or time.perf_counter() - started < seconds:
        model.learn(work.batch, reset_num_timesteps=False)
        steps += work.batch
    return steps / (time.perf_counter() - started)


CONTESTANTS = {"rlkit": run_rlkit, "sb3": run_sb3}

if __name__ == "__main__":
    library, workload, threads, seconds = sys.argv[1:]
    print(CONTESTANTS[library](WORKLOADS[workload], int(threads), float(seconds)))
