"""Workers that nobody asked for: only where they pay, and never to another result."""

import importlib
import os
import sys
from functools import partial

import gymnasium as gym
import pytest
import torch

from rlkit.config.parse import parse_config
from rlkit.envs.vector.calls import Call
from rlkit.job import prepare_job
from rlkit.planning import machine
from rlkit.planning.machine import Machine, Seat, probe_machine
from tests.games import TIC_TAC_TOE, league
from tests.helpers import iterate, keys, loop_of, untimed, weights

PLANT = """
import os, random, time
import gymnasium as gym, numpy as np, rlkit

GAIN, RARE_PAY = 1.0, 0.0

def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

class Plant(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, noise="own", hook=None):
        self.noise, self.pid = noise, os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, "f4"), {}

    def step(self, action):
        time.sleep(0.002) if self.noise == "remote" else compute(0.0004)
        draw = {"numpy": np.random, "python": random, "unseeded": np.random.default_rng()}
        luck = draw.get(self.noise, self.np_random).random()
        return np.float32([luck, action[0]]), GAIN * action[0] * luck, luck < 0.1, luck > 0.9, {}

class Curriculum:
    @rlkit.hookimpl
    def on_iteration_end(self):
        global GAIN
        GAIN += 1
"""
SCORES = """
import rlkit

class Scores:
    @rlkit.hookimpl
    def on_episode_end(self, episode, run):
        return {"when": run.timesteps_total + episode.total_reward}
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "plant.py").write_text(PLANT)
    (folder / "scores.py").write_text(SCORES)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("plant")
    for name in ("plant", "scores"):
        sys.modules.pop(name, None)


def job_of(env, settings=None, cores=2, is_steered=False, **short):
    own = {"env.id": env, "stop.timesteps_total": 10**7, "env.compile": False}
    options = keys(own | (settings or {}), **short)
    computer = Machine("cpu", 10**10, cores=cores)
    return prepare_job(parse_config(options), machine=computer, evaluates_on_request=is_steered)


def trained(job):
    with loop_of(job) as loop:
        rows = untimed(loop.iterate() for _ in "ab")
        return rows, [weights(model) for model in loop.models.values()]


DQN = {"algorithm.name": "dqn", "algorithm.num_steps_sampled_before_learning_starts": 64}
DQN |= {"algorithm.steps_per_iteration": 128}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("plant:Plant", {"callbacks": ["scores:Scores"], "fast_path": False, "N": 5}),
        (TIC_TAC_TOE, league() | {"N": 32}),
        ("mpe2:mpe/simple_spread-v4", DQN | {"N": 16}),
    ],
    ids=["eager, with a callback", "self-play", "a team with replay"],
)
def test_an_installed_env_gets_workers_and_the_same_weights(plant, env, settings):
    settings = {"model.fcnet_hiddens": [8], "env.normalize_obs": True} | settings
    copies = settings.pop("N")
    shared, alone = (job_of(env, settings, N=copies, B=64, workers=n) for n in (None, 0))
    assert (shared.plan.sampling.workers, alone.plan.sampling.workers) == (1, 0)
    (rows, ends), (expected_rows, expected_ends) = trained(shared), trained(alone)
    assert rows == expected_rows
    torch.testing.assert_close(ends, expected_ends, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "why"),
    [
        ("numpy", "global random generator"),
        ("python", "global random generator"),
        ("unseeded", "other steps in a fresh process"),
        ("remote", "waits for something"),
    ],
)
def test_an_env_that_a_worker_would_change_stays(plant, noise, why):
    job = job_of("plant:Plant", {"env.kwargs": {"noise": noise}})
    assert job.plan.sampling.workers == 0
    assert why in job.kept_here.why


@pytest.mark.slow
def test_a_patch_is_noticed_even_where_no_trial_step_reaches_it(plant):
    plant.RARE_PAY = 5.0
    assert job_of("plant:Plant").kept_here.why == "plant.RARE_PAY has been changed in this process"


@pytest.mark.slow
@pytest.mark.parametrize("number", ["np.random.normal()", "random.random()", "torch.randn(1)"])
def test_a_global_generator_is_noticed_where_no_trial_step_reaches_it(plant, number):
    storm = f"import torch\nclass Storm:\n    def __init__(self):\n        self.size = {number}\n"
    rare = "class Stormy(Plant):\n    def step(self, action):\n        self.pid or Storm()\n"
    exec(f"{storm}{rare}        return super().step(action)", vars(plant))
    assert "global random generator" in job_of("plant:Stormy").kept_here.why


class Logging(gym.Wrapper):
    pass


def on_iteration_end():
    pass


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"env.wrappers": [{"id": f"{__name__}:Logging"}]}, "your own code"),
        ({"env.kwargs": {"hook": on_iteration_end}}, "your own code"),
        ({"env.kwargs": {"hook": [object()]}}, "your own code"),
        ({"callbacks": [on_iteration_end]}, "callback on_iteration_end"),
        ({"callbacks": ["plant:Curriculum"]}, "callback Curriculum"),
        ({"sampler.on_env_error": "replace"}, "all of a worker's copies"),
        ({"batch_mode.name": "first_ready"}, "not be repeated"),
    ],
)
def test_what_could_share_state_or_change_the_result_keeps_it_here(plant, settings, why):
    job = job_of("plant:Plant", settings)
    assert job.plan.sampling.workers == 0
    assert why in job.kept_here.why


def test_a_trainer_and_an_instance_keep_the_copies_here(plant):
    assert "Trainer" in job_of("plant:Plant", is_steered=True).kept_here.why
    assert "your own code" in job_of(plant.Plant()).kept_here.why


def test_no_process_starts_that_cannot_repay_it(plant, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    for job in (
        job_of("plant:Plant", {"stop.timesteps_total": 500}),
        job_of("plant:Plant", {"stop.iterations": 2}, B=250),
        job_of("plant:Plant", {"stop.seconds": 5}),
        job_of("plant:Plant", cores=1),
        job_of("plant:Plant", N=1),
        job_of("FrozenLake-v1", N=2),
        job_of("CartPole-v1", {"env.compile": "auto"}, N=512),
    ):
        assert (job.plan.sampling.workers, job.kept_here) == (0, None)


def test_an_own_env_is_not_stepped_by_the_plan_and_the_run_says_once_what_workers_save(
    plant, capfd
):
    class Own(plant.Plant):
        def step(self, action):
            steps.append(self.pid)
            return super().step(action)

    for workers, notices in ((None, 1), (0, 0)):
        steps = []
        job = job_of(Own, {"fast_path": False}, N=2, B=70, epochs=1, workers=workers)
        with loop_of(job) as loop:
            iterate(loop), iterate(loop)
        assert steps == [os.getpid()] * 140
        assert capfd.readouterr().err.count("sampler.num_workers=auto would save") == notices


@pytest.mark.slow
def test_auto_shares_out_a_team_of_your_own(plant):
    from tests.teams import Unlike

    class Slow(Unlike):
        def step(self, actions):
            self.pid = os.getpid()
            compute(0.0004)
            return super().step(actions)

    compute = plant.compute
    shared, alone = (job_of(partial(Slow), N=4, B=24, workers=n) for n in ("auto", 0))
    with loop_of(shared) as loop:
        iterate(loop)
        assert len(set(loop.sampler.call(Call("pid", (), {})))) == 2
    torch.testing.assert_close(trained(shared), trained(alone), rtol=0, atol=0)


def test_runs_side_by_side_divide_the_cores(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 16)
    assert [probe_machine("cpu", seat=Seat(0, n)).cores for n in (1, 3, 40)] == [16, 5, 1]
