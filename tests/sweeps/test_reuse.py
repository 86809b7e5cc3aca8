"""Jobs that follow each other in one process."""

import os
import py_compile
import signal
from pathlib import Path

import pytest

from tests.helpers import cli, read_results, start_cli, untimed, wait_until

pytestmark = pytest.mark.slow

SHORT = "tracking.enabled=false", "device=cpu", "hydra.sweep.dir=sweep", "env.compile=false"
SHORT += "algorithm.train_batch_size=64", "sampler.num_workers=0", "fast_path=false"
ENV = """
import os, typing, warnings
from pathlib import Path
import gymnasium as gym, numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

MADE = []

class Mine(CartPoleEnv):
    def __init__(self, does):
        super().__init__()
        self.does = does
        MADE.append(self)
        Path(f"{does}.pid").write_text(str(os.getpid()))
        if does == "meddle":
            np.random.set_bit_generator(np.random.PCG64())
        if does == "crash":
            os._exit(7)
        if does == "hoard" and not hasattr(np, "hoard"):
            np.hoard = np.ones(1_300_000_000, np.uint8)
        if does == "load":
            import built
        if does == "patch":
            step = CartPoleEnv.step
            CartPoleEnv.step = lambda env, action: step(env, 0)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, len(MADE) + np.random.random() + len(os.environ.get("BONUS", "")), *rest

    def close(self):
        if self.does == "meddle" and len(MADE) > 1:
            import torch
            torch.set_default_dtype(torch.float64)
            torch.set_default_device("meta")
            warnings.simplefilter("error")
            os.environ["BONUS"] = "yes"
            os.chdir(Path(__file__).with_name("sweep"))

Maybe = typing.Optional[Mine]
gym.register("Mine-v0", Mine)
"""


@pytest.fixture(autouse=True)
def env():
    Path("mine.py").write_text(ENV)


def results(job):
    return untimed(read_results(f"sweep/{job}"))


def test_a_job_finds_nothing_of_earlier_ones():
    jobs = "meddle", "reused", "patch", "crash", "fresh"
    varied = f"env.kwargs.does={','.join(jobs)}"
    done = cli("-m", *SHORT, "env.id=mine:Mine-v0", varied, "stop.iterations=2", expect=1)
    meddle, reused, patch, crash, fresh = (Path(f"{job}.pid").read_text() for job in jobs)
    assert meddle == reused == patch
    assert len({patch, crash, fresh}) == 3
    assert results(1) == results(4) != results(2)
    assert len(results(1)) == 2
    assert done.stderr.count("holds on to code of mine") == 1
    assert "The process of job 3 ended with 7" in done.stderr


@pytest.mark.parametrize(
    ("does", "why"), [("hoard", "GB in memory"), ("load", "built is compiled")]
)
def test_what_cannot_be_taken_back_ends_the_sharing(does, why):
    Path("source.py").touch()
    py_compile.compile("source.py", "built.pyc")
    jobs = "first", does, "last"
    varied = f"env.kwargs.does={','.join(jobs)}"
    said = cli("-m", *SHORT, "env.id=mine:Mine", varied, "stop.iterations=1").stderr
    first, culprit, last = (Path(f"{job}.pid").read_text() for job in jobs)
    assert first == culprit != last
    assert said.count(why) == 1


@pytest.mark.parametrize(
    "elsewhere",
    [["env.kwargs.does=patch"], ["env.kwargs.does=nothing", "hydra/launcher=joblib"]],
    ids=["its own", "a launcher's"],
)
def test_a_job_in_another_process_prints_a_name_that_the_output_cannot_encode(
    elsewhere, monkeypatch
):
    if "hydra/launcher=joblib" in elsewhere:
        pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    (home := Path("José")).mkdir()
    monkeypatch.chdir(home)
    Path("mine.py").write_text(ENV)
    jobs = "env.id=mine:Mine", "seed=0,1", "stop.iterations=1", *elsewhere
    said = cli("-m", *SHORT, *jobs, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert str(Path(r"xe9", "sweep", "1")) in said


@pytest.mark.skipif(os.name == "nt", reason="it signals a process")
def test_ctrl_c_reaches_a_job_in_a_process_of_its_own():
    jobs = "env.kwargs.does=patch", "stop.iterations=1,1000000"
    with start_cli("-m", *SHORT, "env.id=mine:Mine", *jobs) as process:
        wait_until(Path("sweep/1/result.jsonl").exists)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=200)[1]
    assert (process.returncode, "starts a new process" in said) == (128 + signal.SIGINT, True)
    assert Path(f"sweep/1/checkpoints/iteration_{len(results(1)):06d}.pt").exists()
