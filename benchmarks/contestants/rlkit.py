import _thread
import threading
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

import rlkit
from benchmarks.contestants import warmed_up
from benchmarks.workloads import EPSILON, GRAD_CLIP, LEARNING_RATE, REPLAY_ITERATION, Workload
from rlkit.config.rules import spell
from rlkit.tracking.run_dir import RunDir


def arguments(work: Workload) -> list[str]:
    keys = {
        "quiet": True,
        "auto_defaults": False,
        "env.id": work.env,
        "env.normalize_reward": False,
        "env.vectorize": work.vectorize,
        "sampler.num_envs_per_worker": work.copies,
        "optimizer.lr": LEARNING_RATE,
        "optimizer.grad_clip": None if work.algorithm in ("sac", "td3") else GRAD_CLIP,
        "algorithm.name": work.algorithm,
        "model.fcnet_hiddens": work.hiddens,
    }
    if work.algorithm == "ppo":
        keys["algorithm.train_batch_size"] = work.batch
        keys["algorithm.sgd_minibatch_size"] = work.minibatch
        keys["algorithm.num_sgd_iter"] = work.epochs
    else:
        keys["model.fcnet_activation"] = "relu"
        keys["sampler.rollout_fragment_length"] = work.steps
        keys["algorithm.train_batch_size"] = work.minibatch
        keys["algorithm.replay_ratio"] = work.minibatch * work.epochs / work.batch
        keys["algorithm.num_steps_sampled_before_learning_starts"] = 0
        keys["algorithm.steps_per_iteration"] = REPLAY_ITERATION
    if work.algorithm == "dqn":
        keys |= {
            "algorithm.double_q": False,
            "algorithm.dueling": False,
            "algorithm.epsilon": EPSILON,
        }
        keys["algorithm.target_update_interval"] = REPLAY_ITERATION * work.epochs // work.batch
    if work.lstm:
        keys |= {"model.use_lstm": True, "model.vf_share_memory": True, "model.fcnet_hiddens": []}
        keys |= {"model.lstm_cell_size": work.lstm, "model.post_fcnet_hiddens": work.hiddens}
    if work.lstm_comes_last:
        keys |= {"model.fcnet_hiddens": work.hiddens, "model.post_fcnet_hiddens": []}
    return [*(f"{key}={spell(value)}" for key, value in keys.items()), *work.ours]


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    with TemporaryDirectory() as directory:
        files, is_tracked, skipped = RunDir(directory), "tracking.enabled=false" not in work.ours, 0

        def rows() -> int:
            return files.results.read_bytes().count(b"\n") if files.results.exists() else 0

        def wait_until(condition: Callable[[], object]) -> None:
            while not condition():
                time.sleep(0.02)

        def interrupt_when_done() -> None:
            nonlocal skipped
            wait_until(rows)
            warmed_up()
            if is_tracked:  # the helper's imports are start-up, and its logging is not
                wait_until(
                    (files.layout_picture if files.layout.exists() else files.mlflow_link).exists
                )
            skipped = rows() - 1
            time.sleep(seconds)
            wait_until(lambda: rows() > skipped + 1)
            _thread.interrupt_main()

        threading.Thread(target=interrupt_when_done, daemon=True).start()
        more = f"num_threads={threads}", f"device={device}", "stop.timesteps_total=null"
        try:
            rlkit.train(None, [*arguments(work), *more], run_dir=directory)
        except KeyboardInterrupt:
            first, *_, last = files.read_results()[skipped:]
    steps = last["timesteps_total"] - first["timesteps_total"]
    return steps / (last["time/total_s"] - first["time/total_s"])
