"""Algorithms from outside the package have all that the built-in ones have."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rlkit
from tests.helpers import (
    ROOT,
    cli,
    iterate,
    keys,
    learner_of,
    loop_of,
    make_job,
    on_backend,
    read_results,
    untimed,
    weights,
)
from tests.toys import Counter

REPLAY = {
    "algorithm.num_steps_sampled_before_learning_starts": 0,
    "algorithm.steps_per_iteration": 88,
}
SETUPS = {
    "ppo": {"algorithm.sgd_minibatch_size": 40, "algorithm.num_sgd_iter": 2}
    | {"algorithm.kl_coeff": 0.2, "algorithm.entropy_coeff": 0.1}
    | {"algorithm.entropy_schedule": "linear", "optimizer.schedule": "linear"},
    "a2c": {},
    "dqn": REPLAY | {"algorithm.target_update_interval": 3, "algorithm.prioritized_replay": True},
    "sac": REPLAY | {"env.id": "Pendulum-v1"},
}


def copied(name, monkeypatch):
    shutil.copy(ROOT / f"rlkit/algorithms/{name}.py", f"my_{name}.py")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, f"my_{name}", raising=False)
    return f"my_{name}:{name.upper()}"


def train(name, algorithm, **extra):
    options = SETUPS[name] | {"algorithm.name": algorithm, "stop.iterations": 3, "strict": True}
    return rlkit.train(None, keys(options | extra, B=100))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", SETUPS)
def test_a_copy_of_the_file_trains_to_the_same_bits(name, monkeypatch):
    built_in, copy = (train(name, a, fast_path=False) for a in (name, copied(name, monkeypatch)))
    assert untimed(copy.history) == untimed(built_in.history)
    pair = (weights(result.policy._model) for result in (copy, built_in))
    torch.testing.assert_close(*pair, rtol=0, atol=0)


@pytest.mark.slow
def test_a_copy_runs_as_native_code(monkeypatch, capsys):
    name, steady = "sac", {"optimizer.eps": 1e-3}
    eager = train(name, name, fast_path=False, **steady)
    compiled = train(name, copied(name, monkeypatch), **steady)
    assert compiled.plan["paths"]["learner"] == "native"
    assert "Notice" not in capsys.readouterr().err
    assert untimed(compiled.history)[-1] == pytest.approx(
        untimed(eager.history)[-1], rel=1e-3, abs=1e-5
    )
    pair = (weights(result.policy._model) for result in (compiled, eager))
    torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-5)


def test_an_edited_copy_is_trained_as_edited(monkeypatch):
    name, path = copied("ppo", monkeypatch), Path("my_ppo.py")
    path.write_text(path.read_text().replace("minibatch, loss)", "minibatch, 0 * loss)"))
    with rlkit.Trainer(None, keys({"algorithm.name": name}, B=64)) as trainer:
        before = weights(trainer.policy._model)
        assert trainer.step()["train/grad_norm"] == 0
        torch.testing.assert_close(weights(trainer.policy._model), before, rtol=0, atol=0)


def test_planning_a_built_in_algorithm_does_not_import_torch():
    program = (
        "import sys; from rlkit.job import prepare_job; from rlkit.config.parse import *\n"
        "for name, env in dict(ppo='', a2c='', dqn='', sac='Pendulum-v1').items():\n"
        "    values = {'algorithm.name': name, 'env.id': env or 'CartPole-v1', 'device': 'cpu'}\n"
        "    prepare_job(parse_config(values))\n"
        "import rlkit; rlkit.Trainer; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


class Delayed:
    """TD3's rhythm: the critic learns from every draw, and the actor from every so many."""

    spec = rlkit.AlgorithmSpec(
        policy="deterministic",
        keys=["tau", rlkit.Key("delay", 2, low=1), rlkit.Key("mood", "calm", choices=["calm"])],
        capturable=True,
    )

    def __init__(self, run):
        self.run, self.critic = run, run.add_network("critic", run.make_critic())

    def phase(self, update):
        return update % self.run.config.algorithm.delay == 0

    def step(self, draw, trains_actor):
        inputs = self.run.inputs(draw.rows)
        error = (self.critic(inputs, draw.rows["action"]) - draw.reward).square()
        self.critic.step(error)
        if not trains_actor:
            return {"loss/value": error}
        now = self.run.minibatch(draw.rows)
        with self.critic.held():
            self.run.step(now, -self.critic(inputs, now.distribution.mode()))
        return {"loss/value": error, "train/seven": torch.full_like(error, 7)}


class DelayedUpdate(Delayed):
    spec = replace(Delayed.spec, capturable=False)
    calls = 0

    def update(self, draw):
        self.calls += 1
        metrics = self.step(draw, self.phase(self.calls))
        return {name: value.mean().item() for name, value in metrics.items()}


def test_with_a_delayed_actor_88_draws_log_88_updates_in_every_form():
    ends = []
    for algorithm, backend in [
        (Delayed, "torch"),
        (Delayed, "cuda_graph"),
        (DelayedUpdate, "torch"),
    ]:
        options = REPLAY | {"algorithm.name": algorithm, "algorithm.delay": 4}
        job = make_job("Pendulum-v1", options, B=16, N=1)
        with loop_of(on_backend(job, learner=backend)) as loop:
            row, learner = iterate(loop), learner_of(loop)
        counts = [row[f"batch/{name}"] for name in ("updates", "realized", "replay_ratio")]
        assert counts == [88, 16, 16]
        assert (learner.networks.optimizer.steps, row["train/seven"]) == (22, 7)
        ends.append((weights(learner.model), row["loss/value"]))
    for end in ends[1:]:
        torch.testing.assert_close(end, ends[0], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_its_own_keys_are_set_checked_saved_and_resumed_like_any_other():
    name = f"algorithm.name={__name__}:Delayed"
    arguments = name, "env=pendulum", "tracking.enabled=false", "algorithm.train_batch_size=8"
    more = (
        "algorithm.steps_per_iteration=48",
        "algorithm.num_steps_sampled_before_learning_starts=0",
    )
    cli(*arguments, *more, "algorithm.delay=4", "stop.iterations=1", "hydra.run.dir=run")
    assert "  delay: 4\n  mood: calm\n" in Path("run/config.yaml").read_text()
    resumed = rlkit.train(None, {"resume": "run", "stop.iterations": 2})
    assert [row["batch/updates"] for row in read_results("run")] == [6, 6]
    assert torch.load(resumed.checkpoint)["policies"]["default"]["optimizer"]["steps"] == 12 // 4
    for given, message in [
        ({"algorithm.dealy": 2}, r"no key algorithm\.dealy\. Did you mean algorithm\.delay\?"),
        ({"algorithm.delay": 0}, "algorithm.delay=0: expected a whole number from 1"),
        ({"algorithm.mood": "wild"}, "expected one of calm"),
        ({"algorithm.name": "sac", "algorithm.delay": 2}, "no key algorithm.delay"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            make_job("Pendulum-v1", {"algorithm.name": Delayed} | given)
    with pytest.raises(ValueError, match="exists already"):
        rlkit.Key("tau", 0.1)


class QLambda:
    spec = rlkit.AlgorithmSpec(policy="q", replay=False, keys=["gae_lambda", "num_sgd_iter"])

    def __init__(self, run):
        self.run = run

    def step(self, minibatch):
        q = minibatch.distribution.params.gather(1, minibatch.rows["action"][:, None])[:, 0]
        self.run.step(minibatch, (q - minibatch.rows["value_target"]).square())


class ReplayedCritic:
    spec = rlkit.AlgorithmSpec(policy="actor_critic", replay=True)

    def __init__(self, run):
        self.run = run

    def step(self, draw):
        now, later = self.run.minibatch(draw.rows), self.run.minibatch(draw.next_rows, False)
        self.run.step(now, (now.value - draw.reward - draw.discount * later.value).square())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "extra"),
    [(QLambda, {"stop.iterations": 40}), (ReplayedCritic, REPLAY | {"stop.iterations": 8})],
)
def test_replay_is_declared_apart_from_the_heads(algorithm, extra):
    """Either way, a reward of 1 for ever is worth 2 at a discount of a half."""
    extra = extra | {"algorithm.name": algorithm, "algorithm.gamma": 0.5, "optimizer.lr": 3e-3}
    result = rlkit.train(partial(Counter, 5, "truncated", True), keys(extra, B=32, N=2))
    assert result.metrics["batch/realized"] == 32
    assert ("batch/replay_ratio" in result.metrics) == algorithm.spec.replay
    assert result.policy.value(np.ones(1)) == pytest.approx(2, abs=0.05)


class Diary:
    spec = rlkit.AlgorithmSpec(keys=["sgd_minibatch_size", "num_sgd_iter"], capturable=True)

    def __init__(self, run):
        self.run, self.entries = run, []
        self.rate = run.scalar(0, [[0, 1], [10, 3]])
        self.mean = run.add_parameter("mean", 0, lr=1e-6)

    def start_iteration(self):
        self.entries.append(("start", self.rate.item()))

    def step(self, minibatch):
        age = minibatch.rows["age"].float()
        self.mean.step(-self.mean() * age)
        return {"age": age, "rate": self.rate}

    def end_epoch(self, metrics):
        self.entries.append(metrics)
        return len(self.entries) % 3 == 0

    def end_iteration(self, metrics):
        return {"twice": 2 * metrics["age"]}


@pytest.mark.parametrize("backend", ["torch", "cuda_graph"])
def test_hooks_scalars_and_row_weights_by_hand(backend):
    """Five rows in minibatches of 4 and 1, where each row weighs a quarter and padding nothing."""
    sgd = {"optimizer.name": "sgd", "optimizer.grad_clip": None, "algorithm.name": Diary}
    job = make_job(Counter, sgd, B=5, N=1, M=4, epochs=9)
    with loop_of(on_backend(job, learner=backend)) as loop:
        rows, algorithm = [iterate(loop) for _ in range(2)], learner_of(loop).algorithm
    first, second = {"age": 2, "rate": 1}, {"age": 7, "rate": 2}
    assert algorithm.entries == [("start", 1), first, first, ("start", 2), second, second]
    assert [(row["batch/updates"], row["twice"]) for row in rows] == [(4, 4), (4, 14)]
    assert algorithm.mean().item() == pytest.approx(1e-6 * 2 * sum(range(10)) / 4)


def stepping(step, **declared):
    def __init__(self, run):  # noqa: N807
        self.run = run

    return type("Mine", (), {"spec": rlkit.AlgorithmSpec(**declared), "__init__": __init__} | step)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (stepping({}), "has no step method"),
        (stepping({"update": print}, capturable=True), "only a step can be captured"),
        (stepping({"step": lambda _, m: m.value}), "returned a Tensor, not a dict"),
        (stepping({"step": lambda _, m: {"x": m.distribution.params}}), r"shape \(8, 2\) for 'x'"),
        (stepping({"step": lambda _, m: {"x": m.rows["rewards"]}}), "no column 'rewards'"),
        (
            stepping({"step": lambda _, m: {"x": 1.0}}, capturable=True, keys=["num_sgd_iter"]),
            "repeat for ever",
        ),
    ],
)
def test_mistakes_are_explained(algorithm, message):
    with pytest.raises((rlkit.RlkitError, KeyError), match=message):
        rlkit.train(Counter, keys({"algorithm.name": algorithm, "strict": True}, B=8))


def test_a_loss_that_is_only_returned_is_an_error():
    algorithm = stepping({"step": lambda _, minibatch: {"loss/value": minibatch.value}})
    with pytest.raises(rlkit.TrainingError, match=r"trained no network.*run\.step"):
        rlkit.train(Counter, keys({"algorithm.name": algorithm}, B=8))
