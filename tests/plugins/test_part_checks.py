"""Parts that plugins add, and the checks that their authors are given."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit import testing
from tests.combinations import BOX, options_of
from tests.helpers import keys, loop_for
from tests.toys import Sampled

SMALL = keys(B=60, M=24, N=4, epochs=2, L=4)
CONTINUOUS = partial(Sampled, None, BOX)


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow_after(1)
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


@pytest.mark.slow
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
