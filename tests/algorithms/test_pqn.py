"""PQN, and the layer norm that it leans on."""

from functools import partial

import pytest
import torch
from torch.nn.functional import layer_norm

import rlkit
from tests.helpers import collect, keys, learn, loop_for, make_job, model_of
from tests.toys import Counter

PQN = {"algorithm.name": "pqn", "algorithm.dueling": False, "model.layer_norm": True}


@pytest.mark.parametrize(
    ("end", "returns"), [("terminated", [2.25, 2.0, 1]), ("truncated", [2.34375, 2.375, 2.5])]
)
def test_the_returns_and_the_loss_by_hand(end, returns):
    """With Q = (1, 3) everywhere and rewards of 1: G = 1 + (0.5 * 3 + 0.5 * G') / 2."""
    options = PQN | {"algorithm.gamma": 0.5, "algorithm.gae_lambda": 0.5}
    with loop_for(partial(Counter, 3, end), options, B=3, N=1, epochs=1) as loop:
        head = model_of(loop).body.head.layers[0]
        head.weight.data[:], head.bias.data[:] = 0, torch.tensor([1.0, 3])
        row = learn(loop, batch := collect(loop))
    assert batch["value_target"].tolist() == pytest.approx(returns)
    assert row["loss/value"] == pytest.approx(((1 + 2 * batch["action"] - returns) ** 2).mean())


def test_layer_norm_comes_between_each_layer_and_its_activation():
    options = PQN | {"model.fcnet_hiddens": [5], "model.post_fcnet_hiddens": [4]}
    with loop_for("CartPole-v1", options) as loop:
        model, obs = model_of(loop), torch.randn(7, 4)
        assert loop.plan.first_trained.network.parameters == 25 + 10 + 24 + 8 + 10
    assert sum(p.numel() for p in model.parameters()) == 77
    (first,), (second, last) = model.body.encoder.layers, model.body.head.layers
    expected = last(layer_norm(second(layer_norm(first(obs), [5]).tanh()), [4]).tanh())
    torch.testing.assert_close(model({"obs": obs, "age": torch.zeros(7)}).distribution.q, expected)


def test_it_resumes_on_a_tensor_env():
    options = PQN | {"env.vectorize": "tensor", "stop.iterations": 1}
    first = rlkit.train("tensor_cartpole", keys(options, B=64), run_dir="run")
    assert first.plan["paths"]["on_device"]
    assert rlkit.train(None, {"resume": "run", "stop.iterations": 2}).metrics["iteration"] == 2


def test_it_has_no_use_for_a_buffer_or_advantages():
    for key, value in {"buffer_size": 10, "normalize_advantages": False}.items():
        with pytest.raises(rlkit.ConfigError, match=f"does not use algorithm.{key}"):
            make_job(None, PQN | {f"algorithm.{key}": value})
