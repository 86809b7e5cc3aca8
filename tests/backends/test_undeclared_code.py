"""Users' torch code is compiled as it is, and trains as it does with `fast_path=false`."""

import json
import random
import re
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

import rlkit
from rlkit.algorithms.ppo import PPO
from rlkit.cli.explain import explain
from tests.helpers import invocation, keys, model_of, weights

# Minibatches of 24, 24, 24 and 8.
SIZES = {"B": 80, "M": 24, "N": 4, "epochs": 3}
WEIGHT = 0.0


def trained(options, fast_path, iterations=5, **sizes):
    options = {"optimizer.eps": 1e-3, "optimizer.lr": 3e-3, "fast_path": fast_path} | options
    with rlkit.Trainer("CartPole-v1", keys(options, **SIZES | sizes)) as trainer:
        for _ in range(iterations):
            trainer.step()
        loop = trainer._runner.loop
        replays = {role: x.replays for role, x in loop.recorders("default").items()}
        paths = trainer.plan["paths"]
        assert paths == json.loads((trainer.run_dir / "plan.json").read_bytes())["paths"]
        return SimpleNamespace(weights=weights(model_of(loop)), paths=paths, replays=replays)


def like_eager_torch(make_options, **sizes):
    fast, plain = (trained(make_options(), fast_path, **sizes) for fast_path in (True, False))
    torch.testing.assert_close(fast.weights, plain.weights, rtol=1e-3, atol=2e-5)
    return fast


def assert_native(run):
    assert (run.paths["learner"], run.paths["actor"]) == ("native", "native"), run.paths["reason"]
    assert min(run.replays.values()) > 10


class Changing:
    """Its loss has a weight from each kind of place, and they change in different iterations."""

    on_the_class = 0.0

    def __init__(self):
        self.config, Changing.on_the_class = SimpleNamespace(weight=0.0), 0.0
        globals()["WEIGHT"] = 0.0

    @rlkit.hookimpl
    def on_iteration_end(self, run):
        owner = {3: self.config, 5: Changing}.get(run.iteration, self)
        owner.weight = owner.on_the_class = 3.0
        vars(self).pop("on_the_class", None)
        globals()["WEIGHT"] = 3.0 * (run.iteration >= 6)

    @rlkit.hookimpl
    def loss(self, value, run):
        weight = self.config.weight + self.on_the_class + WEIGHT + (run.iteration >= 2)
        return weight * (value + 5).square()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("declared", [None, True])
def test_a_loss_follows_the_settings_that_it_reads(declared):
    callback = type("Changing", (Changing,), {"capturable": declared})
    options = {"callbacks": [callback], "strict": True}
    assert_native(like_eager_torch(lambda: options, iterations=7, M=20))


@pytest.mark.slow
@pytest.mark.parametrize("when", ["end_epoch", "phase"])
def test_an_algorithm_follows_what_its_own_methods_change(when):
    class Annealed(PPO):
        weight, epochs = 1.0, 0

        def end_epoch(self, metrics):
            self.epochs += 1
            self.weight = -2.0 if when == "end_epoch" and self.epochs >= 8 else self.weight

        def end_iteration(self, metrics):
            return {}

        def phase(self, update):
            self.weight = -2.0 if when == "phase" and update >= 27 else self.weight

        def step(self, minibatch, phase):
            self.run.step(minibatch, self.weight * minibatch.value)

    assert_native(like_eager_torch(lambda: {"algorithm.name": Annealed, "strict": True}, M=20))


@pytest.mark.slow
def test_a_name_that_is_computed_is_followed():
    class Clocked:
        clock = "iteration"

        @rlkit.hookimpl
        def loss(self, value, run):
            return getattr(run, self.clock) * (value + 5).square()

    assert_native(like_eager_torch(lambda: {"callbacks": [Clocked]}, M=20))


class Published(nn.Module):
    """It has the habits of published code: a kept tensor, a test for NaN and a distribution."""

    def __init__(self, spec):
        super().__init__()
        self.layer, self.history = nn.Linear(4, 8), []

    def forward(self, obs):
        if torch.isnan(obs).any():
            raise ValueError("NaN in the observation")
        layer = getattr(self, "".join(["lay", "er"]))
        self.features = torch.distributions.Normal(layer(obs), 1).mean.tanh()
        return self.features


def a_plain_mean(rows, value, distribution):
    choice = torch.distributions.Categorical(logits=distribution.params)
    return functional.mse_loss(value, rows["obs"].std().expand_as(value)) - choice.entropy().mean()


def on_the_features(run):
    encoder = next(part for part in run.model.modules() if isinstance(part, Published))
    return 10 * (encoder.features - encoder.features.mean(0)).square().mean()


def as_a_loss(function):
    return type(function.__name__, (), {"loss": staticmethod(rlkit.hookimpl(function))})


@pytest.mark.slow
def test_an_ordinary_model_and_losses_are_native_and_see_no_padding():
    losses = [as_a_loss(a_plain_mean), as_a_loss(on_the_features)]
    assert_native(like_eager_torch(lambda: {"model.custom_model": Published, "callbacks": losses}))


SHORT_CHUNKS = {"model.use_lstm": True, "model.lstm_cell_size": 4, "model.max_seq_len": 6}
WHOLE_EPISODES = {"batch_mode.name": "complete_episodes"}


@pytest.mark.slow
@pytest.mark.parametrize(("more", "size"), [(SHORT_CHUNKS, 48), (WHOLE_EPISODES, 24)])
def test_a_plain_mean_is_right_where_sizes_vary(more, size):
    options = {"callbacks": [as_a_loss(a_plain_mean)]} | more
    assert_native(like_eager_torch(lambda: options, iterations=8, M=size))


@pytest.mark.slow
@pytest.mark.parametrize("declared", [None, True])
def test_with_short_chunks_in_varying_batches_it_is_eager_and_the_plan_says_so(declared):
    callback = type("Mean", (as_a_loss(a_plain_mean),), {"capturable": declared})
    run = like_eager_torch(lambda: SHORT_CHUNKS | WHOLE_EPISODES | {"callbacks": [callback]}, M=48)
    assert run.paths["learner"] == "torch"
    assert "short chunks give your loss another number of rows" in run.paths["reason"]


@pytest.mark.slow
def test_a_loss_that_asks_for_the_padding_of_short_chunks_stays_native():
    def spread(value, mask):
        return (value - (value * mask).sum() / mask.sum()).square()

    callback = type("Spread", (as_a_loss(spread),), {"capturable": True})
    options = SHORT_CHUNKS | WHOLE_EPISODES | {"callbacks": [callback], "strict": True}
    assert_native(like_eager_torch(lambda: options, iterations=8, M=48))


class Skipping(nn.Linear):
    def __init__(self, spec):
        super().__init__(4, 4)

    def forward(self, obs):
        if torch.is_grad_enabled() and random.random() < 0.2:
            return obs + 0 * self.bias
        return super().forward(obs)


def test_a_model_with_a_side_effect_runs_eagerly_and_the_plan_says_where(capsys):
    options = {"model.custom_model": Skipping, "algorithm.name": "pqn", "strict": True}
    run = like_eager_torch(lambda: options | {"quiet": False, "model.layer_norm": False})
    said = capsys.readouterr()
    assert (run.paths["learner"], run.replays["learner"], said.err) == ("torch", 0, "")
    for text in (run.paths["reason"], said.out):
        assert "it uses random, at" in text
        assert "random.random() < 0.2:. Move that to a hook" in text


class Counting(nn.Linear):
    """It gathers statistics whenever it is called."""

    def __init__(self, spec):
        super().__init__(4, 4)
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, obs):
        self.rows += len(obs)
        return super().forward(obs)


@pytest.mark.slow
def test_a_model_that_changes_as_it_acts_is_given_no_padding():
    run = like_eager_torch(lambda: {"model.custom_model": Counting}, B=81)
    assert (run.paths["learner"], run.paths["actor"]) == ("native", "torch")


class Balancing:
    """It weighs its loss by the gradient that the features had."""

    weight = 1.0

    @rlkit.hookimpl
    def loss(self, features):
        features.retain_grad()
        self.features = features
        return self.weight * features.square().sum(1)

    @rlkit.hookimpl
    def on_iteration_end(self):
        self.weight = 1 / self.features.grad.norm().item()


@pytest.mark.slow
def test_a_kept_tensor_has_its_gradient():
    assert_native(like_eager_torch(lambda: {"callbacks": [Balancing]}, M=20))


def test_a_kept_tensor_is_no_reason_to_record_again():
    with rlkit.Trainer("CartPole-v1", keys({"model.custom_model": Published}, **SIZES)) as trainer:
        recorders, restarts = trainer._runner.loop.recorders("default").values(), []
        for _ in range(7):
            trainer.step()
            restarts.append([recorder.restarts for recorder in recorders])
    assert restarts[2] == restarts[-1]


def test_capturable_false_is_never_recorded():
    model = type("Unwilling", (Published,), {"capturable": False})
    paths = trained({"model.custom_model": model}, fast_path=True, iterations=1).paths
    assert [paths[x] for x in ("learner", "actor")] == ["torch", "torch"]
    assert paths["reason"] == "Unwilling says capturable=False"


@pytest.mark.slow
def test_explain_names_what_is_left_to_torch_and_what_runs_eagerly(capsys):
    def noisy(value, run):
        return value * torch.randn_like(value) * run.iteration

    explain(invocation(keys({"callbacks": [as_a_loss(noisy)]}, **SIZES)))
    said = capsys.readouterr().out
    assert sum(map(int, re.findall(r"(\d+)%  (?:the|acting|updates|metrics)", said))) in range(
        97, 104
    )
    acting, learning = said.split("\nActing\n")[1].split("\nLearning\n")
    assert "native code" in acting
    assert "left to torch" not in acting
    assert re.search(
        r"left to torch: 1 x .*randn_like.*: return value \* torch.randn_like", learning
    )
    assert re.search(r"captured again whenever .*iteration \(.*run.iteration", learning)

    explain(invocation(keys({"model.custom_model": Counting}, **SIZES)))
    assert re.search(r"Acting\n  in eager torch: .*self.rows \+= len", capsys.readouterr().out)
