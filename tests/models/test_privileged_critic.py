"""A critic that sees parts of the observation which the policy does not."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.cli.export import export
from tests.helpers import invocation, keys, loop_for, make_job, model_of
from tests.toys import Sampled

SPACE = spaces.Dict(seen=spaces.Box(-1, 1, (3,)), secret=spaces.Discrete(4, start=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"model.use_lstm": True, "model.max_seq_len": 4, "model.frame_stack": 2},
        {"algorithm.name": "sac"},
    ],
    ids=str,
)
def test_the_policy_acts_and_is_exported_without_the_secret(extra, capsys):
    env = partial(Sampled, SPACE, spaces.Box(-1, 1, (2,)))
    options = extra | {"model.policy_inputs": ["seen"], "env.normalize_obs": True}
    rlkit.train(env, keys(options | {"stop.iterations": 1}, B=160), run_dir="run")
    actions, values = [], []
    for hidden in ({"secret": 2}, {"secret": 5}, {}):
        policy, observation = rlkit.load_policy("run"), {"seen": np.ones(3)} | hidden
        if hidden and "algorithm.name" not in extra:
            values.append(policy.value(observation))
        actions.append(policy.act(observation).tolist())
    assert actions[0] == actions[1] == actions[2]
    assert len(set(values)) == len(values)
    export(invocation({"checkpoint": "run", "out": "p.onnx"}, "exported"))
    printed = capsys.readouterr().out
    assert "obs.seen" in printed
    assert "secret" not in printed
    assert "value" not in printed


def test_the_critic_reads_only_its_own_keys():
    options = {"model.policy_inputs": ["seen"], "model.value_inputs": ["secret"]}
    with loop_for(partial(Sampled, SPACE), options, B=8) as loop:
        body = model_of(loop).body
    widths = [trunk.encoder.layers[0].in_features for trunk in (body.trunk, body.value_trunk)]
    assert widths == [3, 4]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (SPACE, {"model.policy_inputs": ["sean"]}, r"Did you mean seen\?"),
        (
            SPACE,
            {"model.value_inputs": ["seen"], "model.vf_share_layers": True},
            "cannot share",
        ),
        (None, {"model.policy_inputs": ["seen"]}, "needs a Dict"),
    ],
)
def test_refusals(space, options, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(partial(Sampled, space), options)
