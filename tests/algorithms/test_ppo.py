from functools import partial

import numpy as np
import pytest
import torch

import rlkit
from tests.algorithms.learners import in_order, make_learner, stale_batch
from tests.helpers import collect, iterate, keys, learn, loop_for, model_of, weights
from tests.toys import Counter

learners = pytest.mark.parametrize("kind", ["native", "torch"])
PLAIN_SGD = {"optimizer.name": "sgd", "optimizer.grad_clip": None}


@learners
def test_a_row_alone_in_the_last_minibatch_weighs_as_much_as_any_other(kind):
    """Every target is 1 above its value, so each row moves the value head's bias by lr / 4."""
    parts = make_learner(kind, PLAIN_SGD)
    torch.nn.init.zeros_(parts.model.body.value_head.weight)
    torch.nn.init.zeros_(parts.model.body.value_head.bias)
    batch = stale_batch(parts, 5) | {"value_target": np.ones(5, np.float32)}
    parts.load(batch, 1e-6)
    parts.backend.run_epoch(in_order(4, 1))()
    assert parts.model.body.value_head.bias.item() == pytest.approx(5 * 1e-6 / 4, rel=1e-3)


@learners
def test_a_critic_far_from_its_target_has_a_gradient_by_default(kind):
    parts = make_learner(kind)
    torch.nn.init.zeros_(parts.model.body.value_head.weight)
    torch.nn.init.zeros_(parts.model.body.value_head.bias)
    batch = stale_batch(parts, 8) | {"value_target": np.full(8, 100, np.float32)}
    parts.load(batch, 1e-3)
    totals = parts.backend.run_epoch(in_order(8))()
    assert totals.means["loss/value"] == pytest.approx(100**2)
    assert parts.model.body.value_head.bias.item() == pytest.approx(1e-3, rel=1e-3)


@learners
def test_logp_error_is_the_largest_gap_on_the_first_minibatch(kind):
    parts = make_learner(kind)
    batch = stale_batch(parts, 8)
    now = parts.model({name: torch.from_numpy(batch[name]) for name in ("obs", "age")}).distribution
    batch["logp"] = now.log_prob(torch.from_numpy(batch["action"])).detach().numpy()
    batch["logp"][[2, 6]] += [0.25, 0.75]
    parts.load(batch, 1e-3)
    totals = parts.backend.run_epoch(in_order(4, 4))()
    assert totals.logp_error == pytest.approx(0.25, abs=1e-5)


def test_advantages_are_standardised_over_the_whole_batch():
    with loop_for(B=200, M=16) as loop:
        batch = collect(loop)
        learn(loop, batch)
    raw = batch["value_target"] - batch["value"]
    np.testing.assert_allclose(batch["advantage"], (raw - raw.mean()) / raw.std(ddof=1), atol=1e-5)


@pytest.mark.parametrize("fast_path", [True, False])
def test_target_kl_stops_after_a_whole_epoch(fast_path):
    settings = {"algorithm.target_kl": 1e-9, "fast_path": fast_path}
    with rlkit.Trainer(None, keys(settings, B=256, M=64, epochs=10)) as trainer:
        metrics = trainer.step()
    assert (metrics["batch/updates"], metrics["batch/realized"]) == (4, 256)


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1.5), (100, 0.5)])
def test_the_kl_penalty_adapts(target, factor):
    settings = {"algorithm.kl_coeff": 0.2, "algorithm.kl_target": target}
    with rlkit.Trainer(None, keys(settings, B=256)) as trainer:
        used = [trainer.step()["train/kl_coeff"] for _ in range(3)]
    assert used == pytest.approx([0.2, 0.2 * factor, 0.2 * factor**2])


def test_the_kl_penalty_holds_the_policy_back():
    def kl(coefficient):
        with rlkit.Trainer(None, keys({"algorithm.kl_coeff": coefficient})) as trainer:
            return trainer.step()["train/kl"]

    assert kl(100) < kl(0) / 10


@pytest.mark.parametrize(
    ("schedule", "stop", "expected"),
    [
        ("linear", {"stop.timesteps_total": 400}, [0.4, 0.3, 0.2, 0.1]),
        ("linear", {"stop.iterations": 4}, [0.4, 0.3, 0.2, 0.1]),
        ("linear", {"stop.iterations": 2, "stop.timesteps_total": 400}, [0.4, 0.3]),
        ("cosine", {"stop.iterations": 3}, [0.4, 0.3, 0.1]),
        ([[100, 0.5], [300, 0.1]], {"stop.iterations": 5}, [0.5, 0.5, 0.3, 0.1, 0.1]),
    ],
)
def test_schedules(schedule, stop, expected):
    settings = {"optimizer.lr": 0.4, "optimizer.schedule": schedule}
    settings |= {"algorithm.entropy_coeff": 0.4, "algorithm.entropy_schedule": schedule}
    history = rlkit.train(Counter, keys(settings | stop, B=100, epochs=1)).history
    assert [row["train/lr"] for row in history] == pytest.approx(expected)
    assert [row["train/entropy_coeff"] for row in history] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
def test_the_same_seed_gives_the_same_weights(fast_path):
    def run(seed):
        with loop_for("Pendulum-v1", seed=seed, fast_path=fast_path, B=256, epochs=2) as loop:
            iterate(loop)
            iterate(loop)
        return weights(model_of(loop))

    torch.testing.assert_close(run(3), run(3), rtol=0, atol=0)
    assert not torch.equal(run(3)["body.log_std"], run(4)["body.log_std"])


@pytest.mark.parametrize("fast_path", [True, False])
def test_divergence_stops_the_run(fast_path):
    settings = PLAIN_SGD | {"optimizer.lr": 10, "model.fcnet_hiddens": [], "fast_path": fast_path}
    with pytest.raises(rlkit.TrainingError, match=r"not finite in iteration 1.*optimizer\.lr"):
        rlkit.train(partial(Counter, 100), keys(settings))
