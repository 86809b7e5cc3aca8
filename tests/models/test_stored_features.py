"""A whole model's loss reads what its forward has stored, for all of the rows."""

from functools import partial

import pytest
import torch

import rlkit
from tests.helpers import iterate, keys, loop_for, model_of
from tests.toys import Counter


class Stores(rlkit.Model):
    """Its features are the step's number in its episode, times a weight of 1."""

    capturable = True

    def __init__(self, spec, how="attribute"):
        super().__init__()
        self.heads, self.how = torch.nn.Linear(1, 1 + spec.num_outputs), how
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, state):
        self.features = self.weight * inputs["obs"][:, :1]
        self.is_first = inputs["obs"][:, 0] == 0
        if self.how != "attribute":
            self.kept = {"features": self.features}
            self.mean = (self.weight * inputs["obs"]).mean()
        output = self.heads(self.features)
        return output[:, 1:], output[:, 0], None if state is None else state + self.features

    def loss(self, inputs, distribution, value):
        if self.how == "attribute":
            gap = self.features[:, 0] - inputs["obs"][:, 0]
            return 100 * gap.abs() + self.features[:, 0].where(~self.is_first, 10)
        return self.kept["features"].mean() if self.how == "dict" else self.mean


class Recurrent(Stores):
    def initial_state(self):
        return torch.zeros(1)


class TakesAMean(Recurrent):
    def loss(self, inputs, distribution, value):
        return self.features.mean()


STILL = {"optimizer.schedule": [[0, 0]]}


@pytest.mark.slow
@pytest.mark.parametrize("fast", [False, True], ids=["eager", "native"])
@pytest.mark.parametrize(
    ("model", "length", "mean"), [(TakesAMean, 5, 2), (Recurrent, 5, 4), (Recurrent, 4, 4)]
)
def test_the_loss_covers_every_step_of_a_sequence(model, length, mean, fast):
    settings = STILL | {"model.custom_model": model, "fast_path": fast}
    with loop_for(partial(Counter, 5), settings, B=20, M=40, N=2, L=length, epochs=4) as loop:
        assert [iterate(loop)["loss/model"] for _ in range(2)] == pytest.approx([mean] * 2)
        assert not loop.learners["default"].recorder.has_fallen_back


def test_its_gradient_does_too():
    settings = {"model.custom_model": TakesAMean, "fast_path": False, "optimizer.name": "sgd"}
    settings |= {"optimizer.lr": 0.1, "optimizer.grad_clip": None}
    with loop_for(partial(Counter, 5), settings, B=20, M=20, N=2, L=5, epochs=1) as loop:
        model = model_of(loop).body.model
        torch.nn.init.zeros_(model.heads.weight)  # so that no other loss reaches the weight
        iterate(loop)
    assert model.weight.item() == pytest.approx(1 - 0.1 * 2)


def test_a_later_call_of_the_model_does_not_replace_them():
    class LooksAgain:
        def __init__(self, run):
            self.run = run

        def step(self, minibatch):
            self.run.minibatch(minibatch.rows | {"obs": minibatch.rows["obs"] + 1}, False)
            self.run.step(minibatch, minibatch.value)

    settings = STILL | {"model.custom_model": Stores, "algorithm.name": LooksAgain}
    with rlkit.Trainer(partial(Counter, 5), keys(settings, B=20, N=2)) as trainer:
        assert trainer.step()["loss/model"] == pytest.approx(4)


@pytest.mark.parametrize("how", ["dict", "mean"])
def test_what_covers_only_the_last_step_is_refused(how):
    settings = {"model.custom_model": Recurrent, "model.custom_model_config": {"how": how}}
    with (
        rlkit.Trainer(Counter, keys(settings, B=20, N=2, L=5)) as trainer,
        pytest.raises(rlkit.ConfigError, match=r"one step of each sequence.*self.features = state"),
    ):
        trainer.step()
