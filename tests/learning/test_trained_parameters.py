"""Parameters train if and only if the user would expect them to."""

import pytest
import torch
from torch import nn

import rlkit
from rlkit.testing import check_capturable
from tests.helpers import keys, learner_of, loop_for, weights

PPO = keys({"env.id": "CartPole-v1", "stop.iterations": 4}, B=64, M=32, N=2, epochs=2)
REPLAY = keys({"stop.iterations": 4}, B=16, N=2) | {
    "algorithm.num_steps_sampled_before_learning_starts": 8,
    "algorithm.steps_per_iteration": 20,
}
DQN = REPLAY | {"env.id": "CartPole-v1", "algorithm.name": "dqn"}
SAC = REPLAY | {"env.id": "Pendulum-v1", "algorithm.name": "sac"}


class Probe:
    """Its loss is least when its layer gives 3."""

    capturable = True

    def __init__(self, how="added"):
        self.layer, self.how = nn.Linear(1, 1), how
        nn.init.zeros_(self.layer.weight)
        nn.init.zeros_(self.layer.bias)
        self.optimizer = torch.optim.SGD(self.layer.parameters(), 0.01)

    @rlkit.hookimpl
    def on_run_start(self, run):
        if self.how == "added":
            run.add_network("probe", self.layer)

    @rlkit.hookimpl
    def loss(self, value):
        return (self.layer(torch.ones_like(value)[:, None])[:, 0] - 3).square()

    @rlkit.hookimpl
    def on_iteration_end(self):
        if self.how == "own optimizer":
            self.optimizer.step()
            self.optimizer.zero_grad()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [PPO, DQN], ids=["ppo", "dqn"])
def test_a_callbacks_network_trains_on_its_loss_and_is_saved(settings):
    probe, again = Probe(), Probe()
    settings = settings | {"optimizer.name": "sgd", "optimizer.grad_clip": None}
    result = rlkit.train(overrides=settings | {"callbacks": [probe], "optimizer.lr": 0.01})
    # Each step of SGD leaves 1 - 4 lr of the distance to 3.
    updates = sum(row["batch/updates"] for row in result.history)
    assert probe.layer(torch.ones(1)).item() == pytest.approx(3 - 3 * 0.96**updates, rel=1e-4)
    rlkit.train(overrides={"resume": result.run_dir, "callbacks": [again]})
    assert torch.equal(again.layer.bias, probe.layer.bias)


def test_a_callbacks_network_trains_in_a_graph():
    check_capturable(overrides=PPO | {"callbacks": [Probe]})


def test_a_layer_that_nothing_trains_is_an_error_that_says_how():
    with pytest.raises(rlkit.TrainingError, match=r"nothing trains.*run.add_network"):
        rlkit.train(overrides=PPO | {"callbacks": [Probe("forgotten")]})
    probe = Probe("own optimizer")
    rlkit.train(overrides=PPO | {"callbacks": [probe]})
    assert probe.layer.bias > 0


class Encoder(nn.Sequential):
    capturable = True

    def __init__(self, spec):
        super().__init__(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8))


class Freezes:
    """The first layer, after the first iteration, when it has momentum."""

    @rlkit.hookimpl
    def on_iteration_end(self, run):
        layer = next(module for module in run.model.modules() if isinstance(module, nn.Linear))
        if run.iteration == 1:
            self.then = layer.weight.detach().clone()
            layer.requires_grad_(False)
        return {"moved": (layer.weight - self.then).abs().max().item()}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "settings",
    [
        PPO,
        PPO | {"model.use_lstm": True, "model.max_seq_len": 4},
        PPO | {"model.custom_model": Encoder},
        DQN,
        SAC,
    ],
    ids=["mlp", "lstm", "encoder", "dqn", "sac"],
)
@pytest.mark.parametrize("fast", [True, False])
def test_a_frozen_layer_stays(settings, fast, capsys):
    more = {"callbacks": [Freezes], "fast_path": fast, "optimizer.weight_decay": 0.1}
    with rlkit.Trainer(overrides=settings | more) as trainer:
        rows = [trainer.step()]
        before = weights(trainer.policy._model)
        rows += [trainer.step(), trainer.step()]
        after = weights(trainer.policy._model)
    assert [x for row in rows for name, x in row.items() if name.endswith("moved")] == [0, 0, 0]
    assert any(not torch.equal(before[name], after[name]) for name in before if "weight" in name)
    assert "cannot be captured" not in capsys.readouterr().err


def test_a_graph_is_recorded_anew_when_a_layer_is_frozen():
    check_capturable(overrides=PPO | {"callbacks": [Freezes]})


def test_a_layer_that_is_thawed_too_late_is_an_error():
    def on_run_start(run):
        run.model.requires_grad_(True)

    def frozen(spec):
        return Encoder(spec).requires_grad_(False)

    with pytest.raises(rlkit.TrainingError, match=r"encoder.0.weight was thawed"):
        rlkit.train(overrides=PPO | {"model.custom_model": frozen, "callbacks": [on_run_start]})


def test_an_encoders_loss_is_refused():
    class WithLoss(Encoder):
        def loss(self):
            raise AssertionError

    with pytest.raises(rlkit.ConfigError, match="loss method would never be called"):
        rlkit.train(overrides=PPO | {"model.custom_model": lambda spec: WithLoss(spec)})


def test_a_target_takes_its_networks_buffers():
    with loop_for(settings=DQN) as loop:
        run, module = learner_of(loop).run, nn.BatchNorm1d(2)
        target = run.add_target("old", run.add_network("norm", module))
        module.running_mean.fill_(7)
        target.follow(0.1)
    assert target.module.running_mean.tolist() == [7, 7]
