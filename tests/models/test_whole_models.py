from functools import partial
from types import MappingProxyType

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import collect, fresh_model, iterate, loop_for, make_job, model_of
from tests.toys import Counter, Sampled


class Forgetful(rlkit.Model):
    """A GRU that knows nothing of resets, and starts from a state that is not zero."""

    views = MappingProxyType({"earlier": rlkit.View("obs", -2)})

    def __init__(self, spec, mistake=None):
        super().__init__()
        self.cell = torch.nn.GRUCell(2 * spec.observation_shape[0], 6)
        self.heads = torch.nn.Linear(6, spec.num_outputs + 1)
        self.mistake = mistake

    def initial_state(self):
        return torch.ones(6)

    def forward(self, inputs, state):
        state = self.cell(torch.cat([inputs["obs"], inputs["earlier"]], 1), state)
        output = self.heads(state)
        return {
            None: (output[:, 1:], output[:, 0], state),
            "parameters": (output, output[:, 0], state),
            "value": (output[:, 1:], output[:, :1], state),
            "state": (output[:, 1:], output[:, 0], state[:, :2]),
            "pair": (output[:, 1:], output[:, 0]),
        }[self.mistake]


class Beta(rlkit.Distribution):
    def __init__(self, params):
        super().__init__(params)
        self.beta = torch.distributions.Beta(*(1 + params.exp()).chunk(2, 1))

    def sample(self, rng):
        return 2 * self.beta.sample() - 1

    def mode(self):
        return 2 * self.beta.mode - 1

    def log_prob(self, action):
        return self.beta.log_prob((action + 1) / 2).sum(1)

    def entropy(self):
        return self.beta.entropy().sum(1)

    def kl(self, other):
        return torch.distributions.kl_divergence(self.beta, other.beta).sum(1)


class Predictor(rlkit.Model):
    """Its own distribution, and a loss on a view that only training can know."""

    views = MappingProxyType({"next_obs": rlkit.View("obs", +1)})
    distribution = Beta

    def __init__(self, spec, cheat=False):
        super().__init__()
        self.heads = torch.nn.Linear(spec.observation_shape[0], 3)
        self.step = torch.nn.Parameter(torch.zeros(()))
        self.cheat = cheat

    def forward(self, inputs, state):
        output = self.heads(inputs["next_obs" if self.cheat else "obs"])
        return output[:, :2], output[:, 2], None

    def loss(self, inputs, distribution, value):
        error = inputs["obs"] + self.step - inputs["next_obs"]
        return error[:, 0].square() * inputs["next_obs_mask"]


class Steered(Counter):
    def __init__(self):
        super().__init__(4)
        self.action_space = spaces.Box(0, 10)


def custom(name, **options):
    return {"model.custom_model": f"{__name__}:{name}", "model.custom_model_config": options}


def test_a_whole_model_brings_its_distribution_and_its_loss():
    with loop_for(Steered, custom("Predictor") | {"optimizer.lr": 0.03}, B=256, M=32) as loop:
        history = [iterate(loop) for _ in range(4)]
        assert np.abs(collect(loop)["action"]).max() <= 1
    assert max(row["batch/logp_error"] for row in history) < 1e-4
    assert not model_of(loop).is_recurrent
    assert model_of(loop).body.model.step.item() == pytest.approx(1, abs=0.05)
    assert history[-1]["loss/model"] < history[0]["loss/model"] / 10


def test_reading_a_training_view_when_acting_is_refused_by_name():
    with pytest.raises(rlkit.ConfigError, match=r"Predictor reads the view 'next_obs' in forward"):
        fresh_model(make_job(Steered, custom("Predictor", cheat=True)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("parameters", r"distribution parameters as .*\[3, 4\].* shape \[3, 3\]"),
        ("value", r"value as .*\[3, 1\].* shape \[3\]"),
        ("state", r"next state as .*\[3, 2\].* shape \[3, 6\]"),
        ("pair", r"should return \(parameters, value, next state\)"),
    ],
)
def test_a_wrong_output_is_named_when_the_model_is_built(mistake, message):
    with pytest.raises(rlkit.ConfigError, match=f"Forgetful.*{message}"):
        fresh_model(make_job(Sampled, custom("Forgetful", mistake=mistake)))


def test_a_distribution_that_does_not_fit_the_actions_is_named():
    with pytest.raises(rlkit.ConfigError, match=r"sampled action as .*\[3, 1\].* \[3, 2\]"):
        fresh_model(make_job(partial(Sampled, None, spaces.Box(0, 1, (2,))), custom("Predictor")))


def test_a_whole_model_is_not_wrapped():
    with pytest.raises(rlkit.ConfigError, match="use_lstm=true wraps an encoder"):
        make_job(Sampled, custom("Forgetful") | {"model.use_lstm": True})
