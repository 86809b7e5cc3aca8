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

import rlkit
from rlkit.cli.export import export
from rlkit.config.parse import parse_config
from rlkit.tracking.run_dir import RunDir
from tests.helpers import keys
from tests.troubled import Tallied

pytestmark = pytest.mark.slow

BOX = spaces.Box(-1, 1, (2,))
OBSERVATIONS = [
    BOX,
    spaces.Discrete(3, start=-1),
    spaces.Dict({"a": BOX, "b": spaces.Box(0, 255, (3,), np.uint8)}),
]
ACTIONS = {"dqn": [spaces.Discrete(3)], "sac": [BOX]}
ANY_ACTIONS = [spaces.Discrete(3), BOX, spaces.Tuple([spaces.Discrete(2), BOX])]
PLAIN = [{}, {"model.frame_stack": 2}, {"fast_path": False}]
MEMORIES = [{"model.use_lstm": True}, {"model.use_attention": True}]


@st.composite
def runs(draw):
    algorithm = draw(st.sampled_from(["ppo", "a2c", "dqn", "sac"]))
    replays = algorithm in ACTIONS
    options = keys(
        {"algorithm.name": algorithm, "model.fcnet_hiddens": [8], "stop.iterations": 2},
        B=draw(st.integers(5, 60)),
        N=draw(st.integers(1, 3)),
        workers=draw(st.sampled_from([0, 0, 0, 2])),
    )
    options |= draw(st.sampled_from(PLAIN if replays else PLAIN + MEMORIES))
    options |= {f"env.normalize_{what}": draw(st.booleans()) for what in ("obs", "reward")}
    if replays:
        options["algorithm.steps_per_iteration"] = 24
        options["algorithm.num_steps_sampled_before_learning_starts"] = 6
    elif draw(st.booleans()):
        options |= {"batch_mode.name": "complete_episodes", "env.horizon": 9}
    if draw(st.booleans()):
        options |= {"evaluation.every_iterations": 1, "evaluation.episodes": 3}
    env = (
        draw(st.sampled_from(OBSERVATIONS)),
        draw(st.sampled_from(ACTIONS.get(algorithm, ANY_ACTIONS))),
        draw(st.integers(1, 7)),
    )
    return env, options, draw(st.sampled_from([False] * 7 + [True]))


@settings(max_examples=30)
@given(runs())
def test_the_plan_the_metrics_and_the_env_agree(run):
    env, options, exports = run
    make, length, steps = partial(Tallied, *env), env[2], 0
    directory = Path(tempfile.mkdtemp(dir="."))
    for overrides in (options, {"resume": directory, "stop.iterations": 4}):
        with rlkit.Trainer(make, overrides, run_dir=directory) as trainer:
            result = trainer.fit()
            steps += sum(trainer.call("steps"))
        assert result.history[-1]["timesteps_total"] == steps

    rows, plan, size = (
        result.history,
        result.plan["sampling"],
        options["algorithm.train_batch_size"],
    )
    assert [row["iteration"] for row in rows] == [1, 2, 3, 4]
    for row, new in zip(rows, np.diff([0, *(row["timesteps_total"] for row in rows)]), strict=True):
        assert all(map(math.isfinite, row.values()))
        assert row.get("episode/return_mean", length) == length
        assert row.get("batch/logp_error", 0) < 1e-4
        if "batch/new_steps" in row:
            assert (row["batch/new_steps"], row["batch/realized"]) == (new, size)
        else:
            assert plan["smallest_batch"] <= row["batch/realized"] == new <= plan["largest_batch"]
            assert new == size or "batch_mode.name" in options
        if "evaluation.episodes" in options:
            assert (row["evaluation/episodes"], row["evaluation/return_mean"]) == (3, length)

    loaded, observation = rlkit.load_policy(directory), env[0].sample()
    np.testing.assert_equal(loaded.act(observation), result.policy.act(observation))
    if exports:  # which checks its result against the policy
        export(parse_config({"checkpoint": directory}), [], RunDir(directory))
