"""Real worker processes, and real signals."""

import os
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import rlkit
from rlkit.config.parse import parse_config
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.worker_failures import WorkerError
from rlkit.job import prepare_job
from rlkit.planning.machine import Machine
from tests.helpers import (
    cli,
    collect,
    is_gone,
    iterate,
    keys,
    learn,
    loop_for,
    loop_of,
    model_of,
    start_cli,
    untimed,
    wait_until,
    weights,
)
from tests.toys import Counter, Sampled
from tests.troubled import Troubled

KILLED = "exited with code 9" if sys.platform == "win32" else "was killed by SIGKILL"


def workers_of(process=None):
    children = psutil.Process(process and process.pid).children(recursive=True)
    return [child for child in children if "rlkit.envs.vector.worker" in child.cmdline()]


@pytest.mark.parametrize(("workers", "each", "size"), [(3, 7, 1009), (2, 5, 4)])
def test_the_batch_is_exact_by_the_envs_own_count(workers, each, size):
    env = partial(Troubled, tally="steps")
    with rlkit.Trainer(env, keys(workers=workers, N=each, B=size, epochs=1)) as trainer:
        assert len(workers_of()) == workers
        for iteration in (1, 2, 3):
            assert trainer.step()["batch/realized"] == size
            assert sum(path.stat().st_size for path in Path().glob("steps*")) == iteration * size
    assert not workers_of()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
def test_neither_the_split_nor_random_sleeps_change_a_weight(mode):
    def dawdling():
        env = gym.make("Pendulum-v1", max_episode_steps=17)
        nap = random.SystemRandom().random
        return gym.wrappers.TransformReward(env, lambda reward: time.sleep(nap() / 2000) or reward)

    def run(workers, each):
        with loop_for(dawdling, workers=workers, N=each, B=101, mode=mode) as loop:
            returns = [iterate(loop)["episode/return_mean"] for _ in "1" if iterate(loop)]
        return returns, weights(model_of(loop))

    in_process = run(0, 6)
    for split in [(2, 3), (3, 2)]:
        torch.testing.assert_close(run(*split), in_process, rtol=0, atol=0)


def test_two_workers_and_two_seeds_give_eight_streams():
    starts = set()
    for seed in (0, 1):
        with loop_for("CartPole-v1", seed=seed, workers=2, N=2, B=4) as loop:
            starts |= set(map(bytes, collect(loop)["obs"]))
    assert len(starts) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread watches its parent")
def test_a_worker_has_one_thread_and_no_torch():
    with loop_for("CartPole-v1", workers=1):
        (worker,) = workers_of()
        assert worker.num_threads() == 1
        assert not any("torch" in region.path for region in worker.memory_maps())


@pytest.mark.slow
def test_an_exception_in_a_worker_shows_its_traceback_and_saves_the_run():
    with pytest.raises(WorkerError, match=r'(?s)Worker \d .*troubled\.py", line.*at step 100'):
        rlkit.train(partial(Troubled, "raise"), keys(workers=2, N=1, B=60), run_dir="run")
    assert Path("run/checkpoints/iteration_000003.pt").exists()
    assert not workers_of()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "report"),
    [
        ("exit", "exited with code 7"),
        ("orphan", "exited with code 7"),
        ("kill", KILLED),
        ("hang", "did not answer"),
    ],
)
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
def test_a_lost_worker_is_replaced_and_its_episode_is_not_scored(trouble, report, mode, capsys):
    env, extra = partial(Troubled, trouble, once="happened"), {"sampler.timeout_s": 3}
    with loop_for(env, extra, workers=2, N=2, B=240, mode=mode) as loop:
        cut_off = 0
        for _ in range(3):
            batch = collect(loop)
            metrics = learn(loop, batch)
            assert metrics["batch/realized"] == 240
            assert metrics["episode/length_mean"] == metrics["episode/return_mean"] == 30
            assert metrics["batch/episodes"] == batch["terminated"].sum()
            np.testing.assert_array_equal(batch["obs"][:, 0], batch["age"])
            ends, led_to = batch.bootstrap_rows()
            np.testing.assert_array_equal(led_to[:, 0], batch["age"][ends] + 1)
            cut_off += batch["truncated"].sum()
        assert len(workers_of()) == 2
    assert cut_off == (2 if mode == "truncate_episodes" else 0)
    assert metrics["sampler/restarts"] == 1
    assert f") {report}" in capsys.readouterr().err


@pytest.mark.slow
def test_restarts_have_a_limit():
    settings = "env.id=tests.troubled:Troubled", "env.kwargs.trouble=exit", "tracking.enabled=false"
    done = cli(*settings, "sampler.num_workers=1", "sampler.max_restarts=2", expect=1)
    assert done.stderr.count("Replacing it") == 2
    assert "Worker 0 (env copies 0 to 7) exited with code 7" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_exit_leaves_workers_or_shared_memory_even_when_an_env_hangs(name):
    env = "env.id=tests.troubled:Troubled", "env.kwargs={trouble:hang,once:hanging}"
    with start_cli(*env, "sampler=workers", "tracking.enabled=false") as process:
        wait_until(Path("hanging").exists)
        workers = workers_of(process)
        regions = Path(f"/proc/{workers[0].pid}/maps").read_text().splitlines()
        os.kill(process.pid, signal.Signals[name])
        process.communicate(timeout=60)
    assert len(workers) == 2
    wait_until(lambda: all(map(is_gone, workers)), seconds=10)
    # Shared memory with no name goes when its last process does.
    shared = [region for region in regions if region.split()[1] == "rw-s"]
    assert shared
    assert all(region.endswith("(deleted)") for region in shared)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_never_ending_env_with_large_infos_needs_no_more_memory(workers):
    def resident():
        return sum(process.memory_info().rss for process in [psutil.Process(), *workers_of()])

    env = partial(Troubled, length=None, info_bytes=100_000)
    with loop_for(env, workers=workers, N=2, B=200, epochs=1) as loop:
        iterate(loop)
        before = resident()
        for _ in range(20):
            iterate(loop)
        assert resident() - before < 20e6  # keeping the infos would take 400 MB


class Slow(Sampled):
    """Only its middle action is legal."""

    def __init__(self, seconds, copy_index):
        super().__init__()
        self.seconds, self.copy = seconds, copy_index

    def action_masks(self):
        return np.array([0, 1, 0])

    def place(self):
        return self.copy, os.getpid()

    def step(self, action):
        assert action == 1
        end = time.perf_counter() + self.seconds
        while time.perf_counter() < end:  # it computes, and so needs a core
            pass
        *step, _ = super().step(action)
        return *step, {"is_success": self.copy % 2}


def on_cores(cores, env):
    options = keys({"env.id": env}, workers="auto", N=5, B=52)
    return prepare_job(parse_config(options), machine=Machine("cpu", 10**10, cores=cores))


def test_auto_lets_copies_go_at_their_own_pace_if_only_their_resets_are_slow():
    class SlowToReset(Slow):
        def reset(self, **options):
            time.sleep(0.01)
            return super().reset(**options)

    assert on_cores(3, partial(SlowToReset, 0.0005)).plan.sampling.is_paced


@pytest.mark.slow
def test_auto_shares_out_a_slow_env_to_the_same_result():
    assert on_cores(8, Counter).plan.sampling.workers == 0
    ends = []
    for cores, shares in ((1, [5]), (3, [1, 2, 2])):
        with loop_of(on_cores(cores, partial(Slow, 0.001))) as loop:
            copies, processes = zip(*loop.sampler.call(Call("place", (), {})), strict=True)
            rows = untimed([iterate(loop) for _ in range(2)])
        assert (copies, processes[0]) == ((0, 1, 2, 3, 4), os.getpid())
        assert [processes.count(each) for each in dict.fromkeys(processes)] == shares
        ends.append((rows[-1], weights(model_of(loop))))
    torch.testing.assert_close(*ends, rtol=0, atol=0)
