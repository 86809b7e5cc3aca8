"""Optimizers, memories, distributions and value heads, and the checks that authors are given."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
from rlkit import testing
from rlkit.config.schema import ModelConfig
from rlkit.models.beta import Beta
from rlkit.models.gru import GRU
from tests.combinations import BOX, COMBINATIONS, MIXED, options_of
from tests.helpers import fresh_model, iterate, keys, loop_for, make_job, model_of, weights
from tests.toys import Sampled

SMALL = keys(B=60, M=24, N=4, epochs=2, L=4)
CONTINUOUS = partial(Sampled, None, BOX)


def test_the_gru_and_its_gradients_equal_torchs_cell():
    torch.manual_seed(0)
    ours, cell = GRU(3, ModelConfig(), size=5), torch.nn.GRUCell(3, 5)
    torch.nn.init.normal_(ours.recurrent.bias)
    cell.weight_ih, cell.bias_ih = ours.input.weight, ours.input.bias
    cell.weight_hh, cell.bias_hh = ours.recurrent.weight, ours.recurrent.bias
    features, age, state = torch.randn(6, 4, 3), torch.randint(3, (6, 4)), torch.randn(4, 5)
    output, expected = ours(features, age, state)[0], []
    for now, ages in zip(features, age, strict=True):
        expected.append(state := cell(now, state * (ages > 0)[:, None]))
    both = output, torch.stack(expected)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), [*ours.parameters()]) for x in both))


def test_the_beta_equals_torchs_on_a_doubled_range():
    torch.manual_seed(0)
    ours, other = Beta(3 * torch.randn(50, 4)), Beta(torch.randn(50, 4))
    theirs, their_other = (
        torch.distributions.Beta(x.a.double(), x.b.double()) for x in (ours, other)
    )
    action, close = 1.9 * torch.rand(50, 2) - 0.95, partial(pytest.approx, abs=1e-4)
    assert ours.log_prob(action) == close((theirs.log_prob((action + 1) / 2) - np.log(2)).sum(1))
    assert ours.entropy() == close((theirs.entropy() + np.log(2)).sum(1))
    assert ours.kl(other) == close(torch.distributions.kl_divergence(theirs, their_other).sum(1))
    assert ours.mode() == pytest.approx(2 * theirs.mode - 1, abs=1e-3)
    many = Beta(torch.tensor([[3.0, -1.0]]).expand(20_000, 2))
    moments = torch.distributions.Beta(many.a[0, 0], many.b[0, 0])
    for sample in (many.sample(np.random.default_rng(0)), many.sample_on_device()):
        expected = 2 * moments.mean.item() - 1, 2 * moments.stddev.item()
        assert (float(sample.mean()), float(sample.std())) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("env", "settings", "said"),
    [
        (Sampled, {"model.distribution": "beta"}, "Box actions with finite bounds"),
        (CONTINUOUS, {"model.distribution": "beta", "algorithm.name": "sac"}, "brings its own"),
        (Sampled, {"model.memory": "gur"}, "gru"),
        (Sampled, {"model.memory": "gru", "model.use_lstm": True}, "model.memory"),
        (Sampled, {"model.memory": "gru", "model.memory_config.sise": 3}, "size"),
        (Sampled, {"optimizer.name": "torch.optim:LBFGS"}, "needs a closure"),
        (Sampled, {"optimizer.name": "torch.optim:NAdam", "optimizer.custom_config.x": 1}, "x"),
    ],
)
def test_parts_that_cannot_work_are_refused(env, settings, said):
    with pytest.raises(rlkit.ConfigError, match=said):
        rlkit.Trainer(env, keys(settings))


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


class Twin:
    """A value head that is a copy of the model's own, so that its estimates must be the run's."""

    capturable = True

    @rlkit.hookimpl
    def on_run_start(self, run):
        self.head = run.add_value_head("twin")
        self.layer, self.checked = self.head._network.module, 0

    @rlkit.hookimpl
    def on_train_batch(self, batch, run):
        self.layer.load_state_dict(run.model.body.value_head.state_dict())
        self.before = self.layer.weight.clone()
        advantage, target = map(np.asarray, self.head.estimate(batch, batch["reward"]))
        assert target == pytest.approx(np.asarray(batch["value_target"]), abs=1e-4)
        assert advantage == pytest.approx(target - np.asarray(batch["value"]), abs=1e-4)

    @rlkit.hookimpl
    def loss(self, rows, features):
        return (self.head(features) - rows["value_target"]).square()

    @rlkit.hookimpl
    def on_iteration_end(self):
        return {"moved": (self.layer.weight - self.before).abs().max().item()}


@pytest.mark.parametrize(
    "name",
    ["ppo", "ppo, lstm", "ppo, attention", "ppo, cnn on frames", "ppo, team", "simulator", "a2c"],
)
def test_a_value_head_estimates_as_the_run_does_and_trains(name):
    metrics = rlkit.train(
        None, options_of(name) | {"callbacks": [Twin], "stop.iterations": 2}
    ).metrics
    moved = [value for name, value in metrics.items() if name.endswith("Twin/moved")]
    assert min(moved) > 0


@pytest.mark.parametrize("name", COMBINATIONS)
def test_the_plan_counts_the_parameters_that_are_built(name):
    job = make_job(None, options_of(name))
    planned = job.trained_policies[0].plan.network.parameters
    built = sum(parameter.numel() for parameter in fresh_model(job).parameters())
    has_a_plugin = COMBINATIONS[name].keys() & {"model.custom_model", "model.distribution"}
    assert planned == (None if has_a_plugin else built)


def test_the_layers_in_the_plan():
    settings = {"model.use_lstm": True, "model.vf_share_layers": True, "model.fcnet_hiddens": [7]}
    network = make_job(partial(Sampled, MIXED), settings).trained_policies[0].plan.network
    assert str(network).startswith("policy 2x8x8 + 3 + 2 > conv 16 > 7 > lstm ")


def test_tensorboard_has_every_metric_once_after_a_resume():
    settings = SMALL | {"callbacks": ["tensorboard"], "stop.iterations": 2}
    run_dir = rlkit.train(Sampled, settings | {"checkpoints.every_iterations": 1}).run_dir
    (run_dir / "checkpoints/iteration_000002.pt").unlink()
    (run_dir / "checkpoints/best.pt").unlink()
    history = rlkit.train(None, {"resume": run_dir, "stop.iterations": 3}).history
    events = EventAccumulator(str(run_dir / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == set(history[-1])
    logged = [(event.step, event.value) for event in events.Scalars("loss/value")]
    assert logged == [(row["timesteps_total"], pytest.approx(row["loss/value"])) for row in history]


PARTS = {
    "gru": SMALL | {"env.id": Sampled, "model.memory": "gru", "model.lstm_use_prev_action": True},
    "beta": SMALL | {"env.id": CONTINUOUS, "model.distribution": "beta"},
    "a value head": SMALL | {"env.id": Sampled, "callbacks": [Twin], "model.memory": "gru"},
}
BUILT_IN = "ppo, lstm, masks", "ppo, attention", "ppo, whole model", "ppo, team", "dqn", "sac"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PARTS, *BUILT_IN])
def test_what_is_shipped_passes_the_checks(name):
    settings = PARTS.get(name) or options_of(name)
    testing.check_acting_equals_training(None, settings)
    testing.check_checkpoint_round_trip(None, settings)
    if "model.max_seq_len" in settings and name != "beta":
        testing.check_state_resets(None, settings)
    if name in PARTS:
        assert testing.check_capturable(None, settings).replays


def test_new_parts_resume_load_and_export(tmp_path):
    settings = PARTS["beta"] | {"model.memory": "gru", "optimizer.name": "torch.optim:NAdam"}
    testing.check_checkpoint_round_trip(None, settings)
    result = rlkit.train(None, settings | {"stop.iterations": 1})
    loaded, seen = rlkit.load_policy(result.checkpoint), np.ones(3)
    for _ in range(3):
        assert loaded.act(seen) == pytest.approx(result.policy.act(seen))


class Faulty(rlkit.Memory):
    def __init__(self, features, config, fault):
        super().__init__()
        self.width = self.state_width = features
        self.fault = fault

    def forward(self, features, age, state):
        if self.fault == "never forgets":
            age = age + 1
        elif self.fault == "forgets only between chunks":
            age = torch.cat([age[:1], age[1:] + 1])
        elif self.fault == "reads ahead":
            features = features + features.mean(0)
        elif self.fault == "mixes copies":
            features = features + features.mean(1, keepdim=True)
        return super().forward(features, age, state)

    def step(self, features, state):
        return features + state, 0.5 * state + features


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("never forgets", "the state that was left"),
        ("forgets only between chunks", "the episode before it"),
        ("reads ahead", "the episode before it|later steps"),
        ("mixes copies", "another env copy"),
    ],
)
def test_a_leaking_memory_is_caught(fault, said):
    settings = SMALL | {"model.memory": Faulty, "model.memory_config.fault": fault}
    with pytest.raises(AssertionError, match=said):
        testing.check_state_resets(Sampled, settings)
    with pytest.raises(AssertionError, match=r"from the one in acting|another env copy"):
        testing.check_acting_equals_training(Sampled, settings)


def test_rows_that_depend_on_each_other_are_caught_with_replay_too():
    class Centred(torch.nn.Linear):
        def __init__(self, spec):
            super().__init__(3, 4)

        def forward(self, obs):
            return super().forward(obs - obs.mean(0))

    with pytest.raises(AssertionError, match="depend on other rows"):
        testing.check_acting_equals_training(
            None, options_of("dqn") | {"model.custom_model": Centred}
        )


def test_state_that_is_not_saved_is_caught():
    class Forgetful:
        bonus = 0

        @rlkit.hookimpl
        def postprocess_batch(self, batch):
            self.bonus += 1
            batch["reward"] += self.bonus

    with pytest.raises(AssertionError, match="is not saved"):
        testing.check_checkpoint_round_trip(Sampled, SMALL | {"callbacks": [Forgetful]})
    with pytest.raises(AssertionError, match="has no state"):
        testing.check_state_resets(Sampled, SMALL)


def test_a_beta_never_leaves_its_box():
    env = partial(Sampled, None, spaces.Box(3, 4, (2,)))
    with loop_for(env, PARTS["beta"] | {"env.id": env}) as loop:
        (batch,) = loop.collect().batches.values()
    assert 0.8 < abs(batch["action"]).max() < 1
