"""What the plan says of a network, which it takes from the one that is built."""

from functools import partial

import psutil
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.models.sizes import build_networks
from rlkit.planning.machine import Machine
from rlkit.training.devices import with_sizes
from tests.combinations import BOX, MIXED, Encoder, Gru
from tests.helpers import fresh_model, keys, make_job
from tests.toys import Sampled

NARROW = {"model.fcnet_hiddens": [7]}


def network_of(settings, env=Sampled):
    return with_sizes(make_job(env, settings)).plan.first_trained.network


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        (NARROW, f"policy 3 > 7 > 3; value 3 > 7 > 1; {28 + 24 + 28 + 8} parameters"),
        (
            NARROW | {"model.memory": "gru", "model.memory_config": {"size": 2}},
            f"policy 3 > 7 > gru 2 > 3; value 3 > 7 > gru 2 > 1; {2 * (28 + 66) + 12} parameters",
        ),
        (
            NARROW | {"algorithm.name": "dqn", "model.post_fcnet_hiddens": [5]},
            f"policy 3 > 7 > 5 > 4; {28 + 40 + 24} parameters",
        ),
        (
            {"model.custom_model": Encoder, "model.vf_share_layers": True},
            f"policy 3 > Encoder > 3; value shared > 1; {32 + 16 + 27 + 9} parameters",
        ),
        ({"model.custom_model": Gru}, f"policy 3 > Gru; {216 + 28} parameters"),
    ],
)
def test_the_plan_names_the_layers_and_counts_their_parameters(settings, line):
    assert str(network_of(settings)) == line


def test_images_are_shown_with_their_shapes():
    settings = NARROW | {"model.use_lstm": True, "model.vf_share_layers": True}
    network = network_of(settings, partial(Sampled, MIXED, BOX))
    assert str(network).startswith("policy 2x8x8 + 3 + 2 > conv 16 > 7 > lstm 64 > 2; value shared")


def test_a_custom_encoders_activations_count():
    def bytes_of_a_row(width):
        def encoder(spec):
            return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 2))

        return network_of({"model.custom_model": encoder}).training_bytes

    towers, layers, float_bytes = 2, 2, 4
    assert bytes_of_a_row(1010) - bytes_of_a_row(10) == towers * layers * float_bytes * 1000


@pytest.mark.parametrize("how", ["frozen", "no_grad"])
def test_layers_without_gradients_keep_no_activations(how):
    class Backbone(nn.Sequential):
        def __init__(self, spec, depth):
            super().__init__(nn.Linear(3, 100), *(nn.Linear(100, 100) for _ in range(depth)))
            self.requires_grad_(how != "frozen")

        def forward(self, obs):
            with torch.set_grad_enabled(torch.is_grad_enabled() and how != "no_grad"):
                return super().forward(obs)

    shallow, deep = (
        network_of({"model.custom_model": partial(Backbone, depth=n)}) for n in (5, 20)
    )
    assert deep.training_bytes == shallow.training_bytes
    assert (deep.trainable == shallow.trainable) == (how == "frozen")


def test_measuring_leaves_the_statistics_of_a_batch_norm_alone():
    def encoder(spec):
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))

    (network,) = build_networks(make_job(Sampled, {"model.custom_model": encoder}))[1].values()
    norm = network.body.trunk.encoder[1]
    assert (norm.training, norm.num_batches_tracked) == (True, 0)


def test_a_whole_models_state_and_views_count():
    network = network_of({"model.custom_model": Gru})
    assert (network.state_bytes, network.history, network.lookups) == (6 * 4, 1, 1)


def test_a_model_is_made_once_and_measuring_it_draws_no_number():
    made = []

    class Noisy(nn.Linear):
        def __init__(self, spec):
            super().__init__(3, 4)
            made.append(self)

        def forward(self, obs):
            return super().forward(obs) + 0 * torch.rand(len(obs), 1)

    job = make_job(Sampled, {"model.custom_model": Noisy, "model.vf_share_layers": True})
    torch.manual_seed(0)
    build_networks(job)
    after_measuring = torch.get_rng_state()
    assert len(made) == 1
    torch.manual_seed(0)
    fresh_model(job)
    assert torch.equal(torch.get_rng_state(), after_measuring)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        # Each layer would fit, and take most of a minute to initialise.
        ({"model.fcnet_hiddens": [8192] * 16}, r"need 193\.\d GB.* Lower model\.fcnet_hiddens"),
        ({"model.custom_model": lambda spec: nn.Linear(10**6, 10**6)}, "freeze some of its layers"),
    ],
)
def test_a_huge_model_is_refused_before_it_is_allocated(settings, fix):
    config = parse_config(keys(settings | {"env.id": partial(Sampled, spaces.Box(-1, 1, (3,)))}))
    job = prepare_job(config, machine=Machine("cpu", 16 * 10**9))
    before = psutil.Process().memory_info().rss
    with pytest.raises(rlkit.ConfigError, match=fix) as refusal:  # whose frames hold the layers
        with_sizes(job)
    assert psutil.Process().memory_info().rss - before < 200e6, refusal
