from functools import partial
from types import MappingProxyType

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import collect, fresh_model, iterate, keys, loop_for, make_job, model_of, weights
from tests.toys import Counter, Sampled
from tests.troubled import TalliedTeam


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


class Linear(rlkit.Model):
    def __init__(self, spec, has_value=True):
        super().__init__()
        self.outputs, self.has_value = torch.nn.Linear(3, spec.num_outputs), has_value
        self.value = torch.nn.Linear(3 + spec.global_state_size, 1)

    def forward(self, inputs, state):
        seen = torch.cat([inputs[name] for name in ("obs", "global_state") if name in inputs], 1)
        return self.outputs(inputs["obs"]), self.value(seen)[:, 0] if self.has_value else None, None

    def critic_parameters(self):
        return self.value.parameters()


BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("actions", "settings", "expected"),
    [
        (None, {"algorithm.name": "dqn"}, lambda x, value: x - x.mean() + value),
        (None, {"algorithm.name": "dqn", "algorithm.dueling": False}, lambda x, value: x),
        (None, {"algorithm.name": "sac"}, lambda x, value: x - x.exp().sum().log()),
        (BOX, {"algorithm.name": "sac"}, lambda x, value: torch.cat([x[:2], x[2:].clamp(-20, 2)])),
        (BOX, {"algorithm.name": "td3"}, lambda x, value: x[:2]),
        (BOX, {"model.distribution": "beta"}, lambda x, value: x[:4]),
    ],
)
def test_the_algorithms_heads_read_a_whole_models_outputs(actions, settings, expected):
    network = fresh_model(make_job(partial(Sampled, None, actions), custom("Linear") | settings))
    model, obs = network.body.model, 20 * torch.randn(3)
    params = network({"obs": obs[None], "age": torch.zeros(1).int()}).distribution.params[0]
    wanted = expected(model.outputs(obs), model.value(obs))
    assert model.outputs.out_features == len(wanted)
    torch.testing.assert_close(params[: len(wanted)], wanted)


class Cue(gym.Env):
    """Shows -1 or 1, then nothing, and then pays 1 for the action of that sign."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue]), {}

    def step(self, action):
        self.age += 1
        is_right = (np.sum(action) > 0) == (self.cue > 0)
        return np.zeros(1, "f4"), float(self.age == 2 and is_right), self.age == 2, False, {}


class LooksBack(rlkit.Model):
    views = MappingProxyType(
        {"frames": rlkit.View("obs", range(-1, 1)), "last": rlkit.View("action", -1)}
    )

    def __init__(self, spec):
        super().__init__()
        self.layer = torch.nn.Linear(2, spec.num_outputs)

    def forward(self, inputs, state):
        return self.layer(inputs["frames"].flatten(1)), None, None


class Remembers(rlkit.Model):
    def __init__(self, spec):
        super().__init__()
        self.cell, self.layer = torch.nn.RNNCell(1, 8), torch.nn.Linear(8, spec.num_outputs + 1)

    def initial_state(self):
        return torch.zeros(8)

    def forward(self, inputs, state):
        self.features = self.cell(inputs["obs"], state)
        output = self.layer(self.features)
        return output[:, 1:], output[:, 0], self.features

    def loss(self, inputs, distribution, value):
        return 1e-3 * self.features.square().mean(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "actions", "model"),
    [
        ("dqn", spaces.Discrete(2), "Remembers"),
        ("sac", spaces.Box(-1, 1, (1,)), "LooksBack"),
        ("sac", spaces.Discrete(2), "Remembers"),
    ],
)
def test_a_whole_model_learns_from_replay_what_only_it_can_see(algorithm, actions, model):
    """SAC's critics can value the second step only if they see as far back as the model does."""
    settings = custom(model) | {"algorithm.name": algorithm, "optimizer.lr": 0.01}
    settings |= {"algorithm.num_steps_sampled_before_learning_starts": 64}
    settings |= {"stop.timesteps_total": 1600, "model.max_seq_len": 2, "model.burn_in": 1}
    settings |= {"algorithm.initial_alpha": 0.1} if algorithm == "sac" else {}
    result = rlkit.train(partial(Cue, actions), keys(settings, B=32, N=8), run_dir="run")
    assert result.plan["paths"]["learner"] == "native"
    policy = rlkit.load_policy("run")
    for cue in (-1, 1):
        policy.reset()
        policy.act(np.float32([cue]))
        assert (np.sum(policy.act(np.zeros(1))) > 0) == (cue > 0)
    assert algorithm == "dqn" or result.metrics["episode/return_mean"] > 0.75  # as it samples


def test_a_whole_model_has_a_central_critic_with_its_own_rate():
    settings = custom("Linear") | {"multi_agent.critic": "central", "optimizer.name": "sgd"}
    team, moves = partial(TalliedTeam, spaces.Box(-1, 1, (3,)), BOX, 3), []
    for rate in (0.1, 0.2):
        own = settings | {"optimizer.lr": 0.1, "optimizer.critic_lr": rate, "fast_path": False}
        with loop_for(team, own, B=8, N=1, epochs=1) as loop:
            before = weights(model := model_of(loop).body.model)
            iterate(loop)
            moves.append({name: x - before[name] for name, x in weights(model).items()})
    assert moves[0]["value.weight"].shape == (1, 9)
    assert moves[0]["value.weight"].all()
    torch.testing.assert_close(2 * moves[0]["value.weight"], moves[1]["value.weight"])
    torch.testing.assert_close(moves[0]["outputs.weight"], moves[1]["outputs.weight"])


class Peeking(Remembers):
    def forward(self, inputs, state):
        outputs, value, state = super().forward(inputs, state)
        return outputs, value, state + inputs["global_state"][:, :1]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Sampled, custom("Linear", has_value=False) | {"algorithm.name": "dqn"}, "dueling=false"),
        (Steered, custom("Predictor") | {"algorithm.name": "sac"}, "as has algorithm.name=sac"),
        (Sampled, custom("Forgetful") | {"optimizer.critic_lr": 0.1}, "critic_parameters"),
        (Sampled, custom("Linear") | {"algorithm.name": "klent"}, "under the value head"),
        (
            partial(TalliedTeam, Cue.observation_space, BOX, 3),
            custom("Peeking") | {"multi_agent.critic": "central"},
            "depend on global_state",
        ),
    ],
)
def test_what_a_whole_model_lacks_is_named(env, settings, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        fresh_model(make_job(env, settings))
