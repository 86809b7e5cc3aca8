"""A user's torch code means what it means in torch, whichever backend the plan chose."""

import inspect
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from torch import nn

import rlkit
from rlkit.algorithms import sac
from tests.helpers import keys, weights

REPLAY = {
    "algorithm.train_batch_size": 32,
    "algorithm.steps_per_iteration": 64,
    "algorithm.num_steps_sampled_before_learning_starts": 16,
}
ON_POLICY = {"algorithm.train_batch_size": 64, "algorithm.sgd_minibatch_size": 16}
RUNS = {
    "ppo": ("CartPole-v1", ON_POLICY),
    "pqn": ("CartPole-v1", ON_POLICY),
    "dqn": ("CartPole-v1", REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "td3": ("Pendulum-v1", REPLAY),
}


class Holder:
    """A callback that hands its run to `prepare`, and keeps it."""

    def __init__(self, prepare=lambda run: None):
        self.prepare = prepare

    @rlkit.hookimpl
    def on_run_start(self, run):
        self.run, self.first = run, weights(run.model)
        self.prepare(run)


def train(algorithm, settings=None, prepare=lambda run: None, iterations=3):
    (env, sizes), holder, settings = RUNS[algorithm], Holder(prepare), dict(settings or {})
    callbacks = [holder, *settings.pop("callbacks", ())]
    options = {"algorithm.name": algorithm, "stop.iterations": iterations, "callbacks": callbacks}
    holder.result = rlkit.train(env, keys(sizes | options | settings))
    holder.last = weights(holder.run.model)
    return holder


def encoder(*layers):
    def make(spec):
        return nn.Sequential(nn.Linear(spec.observation_shape[0], 8), *deepcopy(layers), nn.Tanh())

    return {"model.custom_model": make}


def first_of(kind, module):
    return next(part for part in module.modules() if isinstance(part, kind))


def are_equal(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_a_gradient_penalty_in_a_copy_of_sac_flattens_the_critics():
    penalty = """
        taken = draw.rows["action"].clone().requires_grad_()
        q = self.critics(inputs, taken)
        slope = torch.autograd.grad(q.sum(), taken, create_graph=True)[0].square().sum(1)
        self.critics.step(value_loss + WEIGHT * slope)
"""
    source = inspect.getsource(sac).replace("import math", "import math\nimport torch")
    source = source.replace("\n        self.critics.step(value_loss)\n", penalty)
    source = source.replace('"train/alpha": alpha', '"slope": slope')
    slopes = []
    for weight in (0, 1000):
        Path(f"penalized_{weight}.py").write_text(source.replace("WEIGHT", str(weight)))
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(".")
            options = {"algorithm.name": f"penalized_{weight}:SAC", "optimizer.lr": 3e-3}
            options |= {"model.layer_norm": True, "strict": True}
            result = train("sac", options, iterations=8).result
        assert result.plan["paths"]["learner"] == "native"
        slopes.append(result.metrics["slope"])
    assert slopes[1] < slopes[0] / 10


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("algorithm", RUNS)
def test_hooks_on_a_built_in_layer_act(algorithm):
    calls = []

    def add_hooks(run):
        layer = first_of(nn.Linear, run.model)
        layer.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
        layer.weight.register_hook(lambda gradient: 0 * gradient)

    run = train(algorithm, prepare=add_hooks)
    assert set(calls) == {True, False}, "both learning and acting call the layer"
    held, *others = (name for name in run.first if name.endswith("weight"))
    assert torch.equal(run.first[held], run.last[held])
    assert not torch.equal(run.first[others[0]], run.last[others[0]])


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", [{}, {"sampler.overlap": True}])
def test_a_hook_that_is_added_between_iterations_changes_the_actions(elsewhere):
    holder, seen = Holder(), []
    options = keys(ON_POLICY | elsewhere | {"callbacks": [holder, Actions(seen)]})
    with rlkit.Trainer("CartPole-v1", options) as trainer:
        trainer.step()
        head = holder.run.model.body.policy_head
        head.register_forward_hook(lambda _, __, logits: logits + torch.tensor([50.0, 0]))
        for _ in range(3):
            trainer.step()
    assert (seen[0], seen[-1]) == ({0, 1}, {0})


class Actions:
    def __init__(self, seen):
        self.seen = seen

    @rlkit.hookimpl
    def on_train_batch(self, batch):
        self.seen.append(set(batch["action"].tolist()))


@pytest.mark.slow
def test_a_hook_on_all_modules_is_called():
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda *_: calls.append(None)):
        train("ppo", prepare=lambda run: calls.clear(), iterations=1)
    assert len(calls) > 40


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["pqn", "dqn", "sac", "td3"])
def test_dropout_acts_in_training_and_not_in_acting(algorithm):
    plain, dropped = (train(algorithm, encoder(nn.Dropout(p))) for p in (0, 0.9))
    assert are_equal(plain.first, dropped.first)
    assert not are_equal(plain.last, dropped.last)
    policy = dropped.result.policy
    observation = policy.observation_space.sample()
    assert torch.equal(*(policy.distribution(observation).params for _ in range(2)))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", RUNS)
def test_batch_norm_gathers_statistics_unless_it_is_frozen_or_in_eval_mode(algorithm):
    layers = nn.BatchNorm1d(8), nn.BatchNorm1d(8).requires_grad_(False), nn.BatchNorm1d(8).eval()
    run = train(algorithm, encoder(*layers))
    fresh, frozen, in_eval = first_of(nn.Sequential, run.run.model)[1:4]
    assert fresh.num_batches_tracked > 0
    assert not torch.equal(fresh.running_var, torch.ones(8))
    for layer in (frozen, in_eval):
        assert torch.equal(layer.running_var, torch.ones(8))
    if algorithm == "ppo":
        assert max(row["batch/logp_error"] for row in run.result.history) < 1e-4


@pytest.mark.slow
def test_batch_norm_that_a_callback_freezes_keeps_its_statistics():
    def freeze(run):
        first_of(nn.BatchNorm1d, run.model).requires_grad_(False)

    run = train("dqn", encoder(nn.BatchNorm1d(8)), freeze)
    assert first_of(nn.BatchNorm1d, run.run.model).num_batches_tracked == 0


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_spectral_norm_stays_near_one(algorithm):
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
    run = train(algorithm, encoder(layer) | {"optimizer.lr": 0.01}, iterations=10)
    weight = first_of(nn.Sequential, run.run.model)[1].eval().weight
    assert torch.linalg.matrix_norm(weight, 2).item() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout(0.1), r"Dropout \(body\.trunk\.encoder\.1\) draws random numbers"),
        (nn.BatchNorm1d(8, track_running_stats=False), "another env copy"),
    ],
)
def test_ppo_refuses_a_layer_under_which_it_would_train_another_policy(layer, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        train("ppo", encoder(layer))
    if isinstance(layer, nn.Dropout):
        train("ppo", encoder(deepcopy(layer).eval()), iterations=1)


def test_one_layer_in_the_actor_and_the_critics_is_refused():
    shared = nn.Linear(3, 8)
    with pytest.raises(rlkit.ConfigError, match=r"'critics'.*the same parameter"):
        train("td3", {"model.custom_model": lambda spec: nn.Sequential(shared, nn.Tanh())})


@pytest.mark.slow
def test_zero_grad_and_a_rebound_weight_leave_a_layer_in_training():
    def detach_from_the_buffers(run):
        run.model.zero_grad()
        layer = first_of(nn.Linear, run.model)
        layer.weight.data = layer.weight.data.clone()

    for fast_path in (True, False):
        plain = train("ppo", {"fast_path": fast_path})
        assert are_equal(
            plain.last, train("ppo", {"fast_path": fast_path}, detach_from_the_buffers).last
        )


class Scaled(nn.Linear):
    capturable = True

    def __init__(self, spec):
        super().__init__(spec.observation_shape[0], 8)
        self.k = 1.0

    def forward(self, obs):
        return super().forward(obs).tanh() * self.k


class Shrink:
    @rlkit.hookimpl
    def on_iteration_end(self, run):
        for part in run.model.modules():
            if isinstance(part, Scaled) and run.iteration == 2:
                part.k = 0.1


@pytest.mark.slow
@pytest.mark.parametrize("backend", [{}, {"num_learners": 2}], ids=["native", "two learners"])
def test_an_attribute_that_a_callback_changes_acts(backend):
    options = {"model.custom_model": Scaled, "callbacks": [Shrink], "algorithm.num_sgd_iter": 2}
    run = train("ppo", options | backend, iterations=4)
    assert max(row["batch/logp_error"] for row in run.result.history) < 1e-4
    eager = train("ppo", options | {"fast_path": False}, iterations=4)
    torch.testing.assert_close(run.last, eager.last, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
@pytest.mark.parametrize("term", [lambda value: value.detach(), lambda value: torch.ones(())])
def test_a_loss_term_that_reaches_no_parameter_is_an_error(algorithm, term):
    def loss(value):
        return term(value)

    with pytest.raises(rlkit.TrainingError, match="reaches no parameter"):
        train(algorithm, {"callbacks": [loss]})


@pytest.mark.slow
def test_a_network_whose_loss_misses_it_is_an_error():
    class Misdirected(sac.SAC):
        def step(self, draw):
            self.critics.step(self.run.minibatch(draw.rows).distribution.rsample()[1])

    with pytest.raises(rlkit.TrainingError, match="'critics' reaches none of its parameters"):
        train("sac", {"algorithm.name": Misdirected})


def test_an_optimizer_gets_the_names_of_its_parameters():
    def value_only(named_parameters, lr):
        groups = [
            {"params": [parameter], "lr": lr * ("value" in name)}
            for name, parameter in named_parameters
        ]
        return torch.optim.SGD(groups, lr)

    run = train("ppo", {"optimizer.name": value_only})
    moved = {name for name in run.first if not torch.equal(run.first[name], run.last[name])}
    assert moved == {name for name in run.first if "value" in name}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgd", "torch.optim:SGD"])
def test_the_critic_moves_by_its_own_rate(name):
    one_step = {"algorithm.sgd_minibatch_size": 64, "algorithm.num_sgd_iter": 1}
    options = one_step | {"optimizer.name": name, "optimizer.lr": 0.1}
    same, own = (
        train("ppo", options | {"optimizer.critic_lr": x}, iterations=1) for x in (None, 0.5)
    )
    for part, first in same.first.items():
        expected = (5 if "value" in part else 1) * (same.last[part] - first)
        torch.testing.assert_close(own.last[part] - first, expected, atol=1e-6, rtol=1e-3)


@pytest.mark.slow
def test_the_critics_of_replay_take_that_rate_and_a_q_network_refuses_it():
    def critics_after(**options):
        run = train("td3", {f"optimizer.{name}": x for name, x in options.items()}, iterations=1)
        saved = torch.load(run.result.checkpoint)["policies"]["default"]
        return run, saved["networks/critics"]

    still, critics = critics_after(lr=1e-12, critic_lr=1e-2)
    torch.testing.assert_close(still.last["body.head.layers.0.bias"], torch.zeros(1))
    assert not are_equal(critics, critics_after(lr=1e-12)[1])
    with pytest.raises(rlkit.ConfigError, match=r"optimizer\.critic_lr needs a critic"):
        train("dqn", {"optimizer.critic_lr": 1e-3})
