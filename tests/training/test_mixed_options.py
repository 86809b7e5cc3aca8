"""Whatever is combined, the plan, the metrics and a counter inside the env agree."""

import math
import re
import tempfile
from functools import partial
from itertools import count, filterfalse, islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from torch import nn

import rlkit
from rlkit.cli.export import export
from tests.helpers import invocation, keys, make_job
from tests.simulators import TalliedCallers, TalliedExternal, TalliedNative, TalliedTensors
from tests.troubled import Tallied, TalliedGoals, TalliedTeam

pytestmark = pytest.mark.slow

BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
OBSERVATIONS = [
    BOX,
    spaces.Discrete(3, start=-1),
    spaces.Dict({"a": BOX, "b": spaces.Box(0, 255, (3,), np.uint8)}),
]
SETS = spaces.Dict({"a": BOX, "items": spaces.Sequence(BOX, stack=True)})
ANY_ACTIONS = [THREE, BOX, spaces.Tuple([spaces.Discrete(2), BOX])]
ON_POLICY = {"ppo": ANY_ACTIONS, "appo": ANY_ACTIONS, "a2c": ANY_ACTIONS, "pqn": [THREE]}
REPLAY = {"dqn": [THREE], "sac": [BOX, THREE], "td3": [BOX], "tqc": [BOX], "td7": [BOX]}
OFFLINE = {"bc": [BOX, THREE], "iql": [BOX], "td3bc": [BOX], "cql": [THREE]}
ENVS = {
    "plain": Tallied,
    "sets": Tallied,
    "team": TalliedTeam,
    "goals": TalliedGoals,
    "tensor": TalliedTensors,
    "native": TalliedNative,
    "external": TalliedExternal,
    "callers": TalliedCallers,
    "logs": Tallied,
    "fine-tuning": Tallied,
}
REFUSED = (
    "batch_mode=complete_episodes needs copies that can wait",
    "td7 embeds observations of one size",
)
"""What is meant not to work. Any other refusal fails the test."""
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


def transform_draw(steps):
    assert (steps.episode[1] >= steps.lengths).all()


class Mix(NamedTuple):
    env: Any
    options: dict[str, Any]
    score: int
    """Of every episode."""
    exports: bool


def mix_of(kind, seed):
    rng = Random(f"{kind} {seed}")
    pick, one_in = rng.choice, lambda n: not rng.randrange(n)
    only = {"goals": REPLAY, "fine-tuning": REPLAY, "logs": OFFLINE}
    algorithm, actions = pick([*only.get(kind, ON_POLICY | REPLAY).items()])
    has_logs, has_copies = (
        kind in ("logs", "fine-tuning"),
        kind in ("plain", "sets", "team", "goals"),
    )
    copies, length = rng.randint(1, 3), rng.randint(1, 7)
    size = rng.randint(5, 20) * copies if kind == "tensor" else rng.randint(5, 60)
    workers = 2 * (has_copies and one_in(4))
    options = keys({"algorithm.name": algorithm, "stop.iterations": 2}, B=size, N=copies)
    options |= {"sampler.num_workers": workers, "auto_defaults": one_in(2)}
    model = pick(PLAIN + MEMORIES)
    options |= model if algorithm != "td7" or "fast_path" in model else {}  # it takes no history
    options |= {f"env.normalize_{what}": one_in(2) for what in ("obs", "reward")}
    if algorithm not in ON_POLICY:
        options["algorithm.steps_per_iteration"] = 24
    if algorithm in REPLAY:
        options["algorithm.num_steps_sampled_before_learning_starts"] = 6
        options["algorithm.prioritized_replay"] = one_in(3)
        options["callbacks"] = [f"{__name__}:transform_draw"] * (not has_logs and one_in(4))
    if kind != "logs":
        modes = ["complete_episodes", *["first_ready"] * bool(workers)]
        options |= pick([{}, {}, {"sampler.overlap": True}, {"batch_mode.name": pick(modes)}])
    if kind not in ("tensor", "team") and one_in(3):
        options["env.horizon"] = 4
    if kind == "team":
        options |= pick([{}, {"count_steps_by": "agent_steps"}])
    if one_in(4 if kind in ("external", "callers") else 2):
        options |= {"evaluation.every_iterations": 1, "evaluation.episodes": 3}
    seen = BOX if kind == "tensor" or has_logs else SETS if kind == "sets" else pick(OBSERVATIONS)
    if algorithm == "td7":
        options |= {"model.custom_model": "td7", "model.custom_model_config": {"width": 8}}
    elif kind != "goals" and not isinstance(seen, spaces.Dict) and one_in(2):
        usable = [name for name in LAYERS if name != "dropout" or algorithm in REPLAY]
        options["model.custom_model"] = f"{__name__}:layered"
        options["model.custom_model_config"] = {"layers": rng.sample(usable, rng.randint(0, 3))}
    else:
        options["model.fcnet_hiddens"] = [8]
    options |= {
        "sets": {"model.item_width": 8},
        "goals": {"algorithm.hindsight": "future"},
        "tensor": {"env.vectorize": "tensor"},
    }.get(kind, {})
    actions = pick(actions)
    if has_logs:
        options |= {"data.path": write_logs(actions), "estimate.every_iterations": None}
    score = min(length, options.get("env.horizon", length)) * (2 if kind == "team" else 1)
    return Mix(partial(ENVS[kind], seen, actions, length), options, score, one_in(8))


def write_logs(actions):
    rng, step = np.random.default_rng(0), np.arange(60) % 5
    table = {"episode": np.arange(60) // 5, "reward": 1.0, "terminated": step == 4}
    table |= {f"obs_{index}": rng.uniform(-1, 1, 60) for index in (0, 1)}
    values = {f"action_{index}": rng.uniform(-1, 1, 60) for index in (0, 1)}
    path = "choices.csv" if actions is THREE else "values.csv"
    pd.DataFrame(table | ({"action": step % 3} if actions is THREE else values)).to_csv(
        path, index=False
    )
    return path


def is_refused(mix):
    try:
        make_job(mix.env, mix.options).close()
    except rlkit.ConfigError as error:
        if not re.search("|".join(REFUSED), str(error)):
            raise
        return True
    return False


def check(mix):
    env, options, score, exports = mix
    algorithm, size = options["algorithm.name"], options["algorithm.train_batch_size"]
    steps, directory = 0, Path(tempfile.mkdtemp(dir="."))
    for overrides in (options, {"resume": directory, "stop.iterations": 4}):
        with rlkit.Trainer(env, overrides, run_dir=directory) as trainer:
            result = trainer.fit()
            steps += 0 if algorithm in OFFLINE else round(sum(trainer.call("steps")))

    rows, plan = result.history, result.plan["sampling"]
    assert [row["iteration"] for row in rows] == [1, 2, 3, 4]
    under_way = 2 * plan["env_copies"] * (plan["mode"] == "first_ready")  # as each run ended
    others = steps - rows[-1]["timesteps_total"]
    if plan["is_asynchronous"] and "evaluation.episodes" in options:  # which borrows the copies
        others, under_way = others - 4 * 3 * score, math.inf
    assert algorithm in OFFLINE or 0 <= others <= under_way
    ended = np.cumsum([row.get("batch/episodes", 0) for row in rows])
    news = np.diff([0, *(row["timesteps_total"] for row in rows)])
    for row, new, episodes in zip(rows, news, ended, strict=True):
        assert all(map(math.isfinite, row.values()))
        assert row["episode/return_mean"] == score if episodes else "episode/return_mean" not in row
        has_lag = row.get("batch/policy_lag") or row.get("batch/carried")
        if algorithm in ("ppo", "appo", "a2c") and not has_lag:
            assert row["batch/logp_error"] < 1e-4
        if algorithm in ON_POLICY:
            assert plan["smallest_batch"] <= row["batch/realized"] <= plan["largest_batch"]
            assert row["batch/realized"] == size or plan["mode"] == "whole_episodes"
            assert row["batch/realized"] == new or "count_steps_by" in options
        else:
            assert row["batch/realized"] == size
            assert row["batch/updates" if algorithm in OFFLINE else "batch/new_steps"] == new
        if "data.path" in options:
            assert row["batch/from_logs"] == (size if algorithm in OFFLINE else round(size / 2))
        if "evaluation.episodes" in options:
            assert (row["evaluation/episodes"], row["evaluation/return_mean"]) == (3, score)

    loaded = rlkit.load_policy(directory)
    observation = loaded.observation_space.sample()
    np.testing.assert_equal(loaded.act(observation), result.policy.act(observation))
    stacks_items = "model.frame_stack" in options and "model.item_width" in options
    if exports and not stacks_items:  # which checks its result against the policy
        export(invocation({"checkpoint": directory}, directory))


@pytest.mark.parametrize(
    ("kind", "number"),
    [(kind, 0) for kind in ENVS]
    + [(x, 1) for x in ("plain", "sets", "team", "goals", "tensor", "logs")],
)
def test_the_plan_the_metrics_and_the_env_agree(kind, number):
    mixes = filterfalse(is_refused, (mix_of(kind, seed) for seed in count()))
    check(next(islice(mixes, number, None)))
