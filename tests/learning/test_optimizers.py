import copy
from functools import partial

import pytest
import torch

import rlkit
from rlkit.config.schema import OptimizerConfig
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.flat import FlatParameters
from tests.combinations import BOX, COMBINATIONS
from tests.helpers import iterate, keys, loop_for, model_of, weights
from tests.toys import Sampled

SMALL = keys(B=60, M=24, N=4, epochs=2, L=4)
CONTINUOUS = partial(Sampled, None, BOX)


@pytest.mark.parametrize("grad_clip", [None, 0.3])
@pytest.mark.parametrize(
    ("name", "peer", "options"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.8, 0.95), "eps": 1e-3}),
        ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.95), "eps": 1e-3}),
        ("sgd", torch.optim.SGD, {"momentum": 0.7}),
        ("rmsprop", torch.optim.RMSprop, {"momentum": 0.7, "alpha": 0.9, "eps": 1e-3}),
    ],
)
def test_each_optimizer_follows_torch(name, peer, options, grad_clip):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    model[0].bias.requires_grad_(False)
    twin = copy.deepcopy(model)
    shared = {"lr": 0.01, "weight_decay": 0.1}
    decays = {"beta1": 0.8, "beta2": 0.95, "momentum": 0.7, "alpha": 0.9}
    config = OptimizerConfig(name=name, grad_clip=grad_clip, eps=1e-3, **shared, **decays)
    ours = FlatOptimizer(FlatParameters(model), config)
    theirs = peer(twin.parameters(), **shared, **options)
    for x in torch.randn(20, 8, 3):
        model(x).square().sum().backward()
        theirs.zero_grad()
        twin(x).square().sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), grad_clip or torch.inf)
        theirs.step()
        torch.testing.assert_close(ours.step(), norm, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm", [SMALL, COMBINATIONS["sac"] | {"optimizer.grad_clip": 1}], ids=["ppo", "sac"]
)
def test_a_registered_adam_trains_as_the_built_in_one(algorithm):
    class Plugin:
        @rlkit.hookimpl
        def register_optimizers(self, register):
            register("mine", torch.optim.Adam)

    common = algorithm | {"optimizer.schedule": "linear", "stop.timesteps_total": 240}
    mine = {
        "plugins": [Plugin()],
        "optimizer.name": "mine",
    }
    mine["optimizer.custom_config"] = {"eps": 1e-3}
    found = []
    for settings in ({"optimizer.eps": 1e-3, "fast_path": False}, mine):
        with loop_for(CONTINUOUS, common | settings) as loop:
            start = weights(model_of(loop))
            iterate(loop)
            iterate(loop)
            found.append({n: x - start[n] for n, x in weights(model_of(loop)).items()})
    assert max(moved.abs().max() for moved in found[0].values()) > 1e-4
    torch.testing.assert_close(*found, atol=1e-6, rtol=1e-3)
