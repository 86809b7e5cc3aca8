"""Whatever is combined, the plan, the metrics and a counter inside the env agree."""

import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import rlkit
from rlkit.cli.export import export
from tests.helpers import invocation, keys
from tests.simulators import TalliedTensors
from tests.troubled import Tallied, TalliedGoals, TalliedTeam

pytestmark = pytest.mark.slow

BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
OBSERVATIONS = [
    BOX,
    spaces.Discrete(3, start=-1),
    spaces.Dict({"a": BOX, "b": spaces.Box(0, 255, (3,), np.uint8)}),
]
ANY_ACTIONS = [THREE, BOX, spaces.Tuple([spaces.Discrete(2), BOX])]
ACTIONS = {"ppo": ANY_ACTIONS, "a2c": ANY_ACTIONS, "pqn": [THREE], "dqn": [THREE]}
ACTIONS |= {"sac": [BOX, THREE], "td3": [BOX], "tqc": [BOX]}
PLAIN = [{}, {"model.frame_stack": 2}, {"fast_path": False}]
MEMORIES = [{"model.use_lstm": True}, {"model.use_attention": True}, {"model.memory": "gru"}]
LAYERS = {
    "linear": lambda: nn.Linear(8, 8),
    "layer norm": lambda: nn.LayerNorm(8),
    "group norm": lambda: nn.GroupNorm(2, 8),
    "frozen batch norm": lambda: nn.BatchNorm1d(8).requires_grad_(False),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
    "gelu": nn.GELU,
    "prelu": nn.PReLU,
    "softplus": nn.Softplus,
    "dropout": lambda: nn.Dropout(0.2),
}


def layered(spec, layers):
    first = nn.Linear(spec.observation_shape[0], 8)
    return nn.Sequential(first, *(LAYERS[name]() for name in layers))


@st.composite
def runs(draw):
    algorithm = draw(st.sampled_from(list(ACTIONS)))
    replays = algorithm in ("dqn", "sac", "td3", "tqc")
    kind = draw(st.sampled_from(["plain", "plain", "team", "tensor"] + ["goals"] * replays))
    copies = draw(st.integers(1, 3))
    size = draw(st.integers(5, 20)) * copies if kind == "tensor" else draw(st.integers(5, 60))
    options = keys(
        {"algorithm.name": algorithm, "stop.iterations": 2},
        B=size,
        N=copies,
        workers=0 if kind == "tensor" else draw(st.sampled_from([0, 0, 0, 2])),
    )
    options |= draw(st.sampled_from(PLAIN if kind == "goals" else PLAIN + MEMORIES))
    options |= {f"env.normalize_{what}": draw(st.booleans()) for what in ("obs", "reward")}
    options["auto_defaults"] = draw(st.booleans())
    if replays:
        options["algorithm.steps_per_iteration"] = 24
        options["algorithm.num_steps_sampled_before_learning_starts"] = 6
    elif kind != "tensor":
        whole = {"batch_mode.name": "complete_episodes", "env.horizon": 9}
        options |= draw(st.sampled_from([{}, whole, {"sampler.overlap": True}]))
    if draw(st.booleans()):
        options |= {"evaluation.every_iterations": 1, "evaluation.episodes": 3}
    seen = BOX if kind == "tensor" else draw(st.sampled_from(OBSERVATIONS))
    if kind != "goals" and not isinstance(seen, spaces.Dict) and draw(st.booleans()):
        usable = [name for name in LAYERS if name != "dropout" or algorithm not in ("ppo", "a2c")]
        options["model.custom_model"] = f"{__name__}:layered"
        options["model.custom_model_config"] = {
            "layers": draw(st.lists(st.sampled_from(usable), max_size=3))
        }
    else:
        options["model.fcnet_hiddens"] = [8]
    options |= {
        "goals": {"algorithm.hindsight": "future"},
        "tensor": {"env.vectorize": "tensor"},
    }.get(kind, {})
    make = {"plain": Tallied, "goals": TalliedGoals, "team": TalliedTeam, "tensor": TalliedTensors}[
        kind
    ]
    actions = draw(st.sampled_from(ACTIONS[algorithm][: 2 if kind == "tensor" else None]))
    env = partial(make, seen, actions, draw(st.integers(1, 7)))
    return env, options, draw(st.sampled_from([False] * 7 + [True]))


@settings(max_examples=24)
@given(runs())
def test_the_plan_the_metrics_and_the_env_agree(run):
    env, options, exports = run
    steps, directory = 0, Path(tempfile.mkdtemp(dir="."))
    for overrides in (options, {"resume": directory, "stop.iterations": 4}):
        with rlkit.Trainer(env, overrides, run_dir=directory) as trainer:
            result = trainer.fit()
            steps += sum(trainer.call("steps"))
        assert result.history[-1]["timesteps_total"] == steps

    rows, plan = result.history, result.plan["sampling"]
    size, score = (
        options["algorithm.train_batch_size"],
        env.args[2] * (2 if env.func is TalliedTeam else 1),
    )
    assert [row["iteration"] for row in rows] == [1, 2, 3, 4]
    ended = np.cumsum([row["batch/episodes"] for row in rows])
    for row, new, episodes in zip(
        rows, np.diff([0, *(row["timesteps_total"] for row in rows)]), ended, strict=True
    ):
        assert all(map(math.isfinite, row.values()))
        assert row["episode/return_mean"] == score if episodes else "episode/return_mean" not in row
        is_as_sampled = "sampler.overlap" not in options or row["batch/policy_lag"] == 0
        if options["algorithm.name"] in ("ppo", "a2c") and is_as_sampled:
            assert row["batch/logp_error"] < 1e-4
        if "algorithm.steps_per_iteration" in options:
            assert (row["batch/new_steps"], row["batch/realized"]) == (new, size)
        else:
            assert plan["smallest_batch"] <= row["batch/realized"] == new <= plan["largest_batch"]
            assert new == size or "batch_mode.name" in options
        if "evaluation.episodes" in options:
            assert (row["evaluation/episodes"], row["evaluation/return_mean"]) == (3, score)

    loaded = rlkit.load_policy(directory)
    observation = loaded.observation_space.sample()
    np.testing.assert_equal(loaded.act(observation), result.policy.act(observation))
    if exports:  # which checks its result against the policy
        export(invocation({"checkpoint": directory}, directory))
