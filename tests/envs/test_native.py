"""Envs whose step is a C function, against the same in Python."""

import ctypes
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.execution.native.runtime import Governor
from tests.helpers import ROOT, collect, keys, loop_for, make_job

MANUAL = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/native-envs.md").read_text(), re.S))


@pytest.fixture
def puck(monkeypatch):
    if not shutil.which("cc") or sys.platform == "win32":
        pytest.skip("no C compiler")
    Path("puck.c").write_text(MANUAL["c"])
    Path("puck.py").write_text(MANUAL["python"])
    subprocess.run(shlex.split(MANUAL["sh"].splitlines()[0]), check=True)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("puck").Puck
    del sys.modules["puck"]


class PythonPuck(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.random = self.random if seed is None else seed
        self.random = (self.random * 6364136223846793005 + 1442695040888963407) % 2**64
        self.place, self.speed, self.steps = (self.random >> 11) / 2**52 - 1, 0, 0
        return np.float32([self.place, self.speed]), {}

    def step(self, action):
        self.speed += 0.1 * float(action[0])
        self.place, self.steps = self.place + 0.1 * self.speed, self.steps + 1
        return np.float32([self.place, self.speed]), -abs(self.place), False, self.steps == 50, {}


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "mode"), [(1, "complete_episodes"), (2, "truncate_episodes")])
def test_the_manuals_env_gives_the_batches_of_its_twin(puck, threads, mode, monkeypatch):
    def batches(env):
        with loop_for(env, {"num_threads": threads}, B=1501, N=5, mode=mode) as loop:
            found = [dict(collect(loop)) for _ in range(3)]
            return found, loop.sampler.take_metrics(), loop.sampler._rollouts._driver._routines[0]

    monkeypatch.setattr(Governor, "is_parallel", True)
    monkeypatch.setattr("rlkit.execution.native.runtime.SHORTEST_TO_SHARE_NS", 0)
    monkeypatch.setattr("rlkit.execution.routine.Routine.close", lambda self: None)
    (native, metrics, routine), (plain, expected, _) = batches(puck), batches(PythonPuck)
    assert metrics == pytest.approx(expected)
    for batch, twin in zip(native, plain, strict=True):
        for name, column in twin.items():
            np.testing.assert_allclose(batch[name], column, atol=1e-5, err_msg=name)
    assert not routine._needs_python
    assert (routine._walker.parallel is not None) == (threads > 1)


@pytest.mark.slow
def test_the_manuals_command_learns(puck):
    arguments = shlex.split(MANUAL["sh"].splitlines()[1])[3:]
    others = "device=cpu", "quiet=true", "tracking.enabled=false", "evaluation.every_iterations=999"
    result = rlkit.train(None, [*arguments, *others])
    # To leave the puck where it starts would cost 25 on average.
    assert result.history[0]["episode/return_mean"] < -20
    assert result.metrics["evaluation/return_mean"] > -12


class Dial(rlkit.NativeEnv):
    """It turns by one or two places, in episodes of three steps. Its C function is ctypes' own."""

    observation_space = spaces.Dict(place=spaces.Discrete(9, start=1), age=spaces.Box(0, 3, (1,)))
    action_space, has_action_masks = spaces.Discrete(3), True

    def __init__(self, fails=False):
        self.fails = fails

    def start(self, buffers, seeds):
        def step(copy):
            now, final = buffers.observations, buffers.final_observations
            now["place"][copy] += buffers.actions[copy]
            now["age"][copy] += 1
            buffers.rewards[copy] = buffers.reported[copy] = buffers.actions[copy]
            buffers.truncated[copy] = buffers.success[copy] = now["age"][copy, 0] == 3
            if buffers.truncated[copy]:
                for key, first in (("place", 1), ("age", 0)):
                    final[key][copy], now[key][copy] = now[key][copy], first
            return 7 if self.fails and copy == 1 else 0

        buffers.observations["place"][:], buffers.action_masks[:, 0] = 1, False
        return rlkit.NativeStep(ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64)(step))


def test_dicts_masks_and_reports_arrive_as_the_function_wrote_them():
    with loop_for(Dial, {"env.info_keys": ["turn"]}, B=900, N=3) as loop:
        batch, codec = collect(loop), loop.sampler.collectors[0].codec
        metrics, (ends, finals) = loop.sampler.take_metrics(), batch.bootstrap_rows()
    turns = batch["action"].reshape(-1, 3)
    assert set(turns.flat) == {1, 2}
    assert (codec.entry(batch["obs"], "place").reshape(-1, 3) == 1 + turns.cumsum(1) - turns).all()
    assert (ends % 3 == 2).all()
    assert (codec.entry(finals, "place") == 1 + turns.sum(1)).all()
    assert (batch["info.turn"] == batch["action"]).all()
    assert metrics["episode/turn"] == metrics["episode/return_mean"]
    assert metrics["episode/success_rate"] == 1


def test_a_result_other_than_0_stops_the_run():
    with pytest.raises(rlkit.TrainingError, match="copy 1, the native step returned 7"):
        rlkit.train(Dial, keys({"env.kwargs": {"fails": True}}, B=8))


@pytest.mark.parametrize("setting", [{"env.horizon": 5}, {"sampler.num_workers": 2}], ids=str)
def test_what_cannot_reach_the_function_is_refused(setting):
    with pytest.raises(rlkit.ConfigError, match=next(iter(setting))):
        make_job(Dial, setting)


@pytest.mark.parametrize(
    "array", [np.zeros((4, 2))[:, 0], {"place": np.zeros(4)}], ids=["strided", "dict"]
)
def test_an_argument_that_c_cannot_index_is_refused(array):
    with pytest.raises(rlkit.ConfigError, match="array number 2"):
        rlkit.NativeStep(1, np.zeros(4), array)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.zeros(2, np.int64)], "holds int64, but its function reads int32"),
        ([np.zeros(2, np.float32)], "holds float32, but its function reads int32"),
        ([np.zeros(2, np.int32)] * 2, "given 2 arrays, but its function takes 1"),
    ],
)
def test_arrays_that_contradict_a_declared_signature_are_refused(arrays, message):
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_int32))
    function = signature(lambda *_: 0)
    assert rlkit.NativeStep(function, np.zeros(2, np.uint32)).address
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.NativeStep(function, *arrays)
