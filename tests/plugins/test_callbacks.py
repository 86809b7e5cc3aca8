from functools import partial

import numpy as np
import pytest
import torch

import rlkit
from rlkit import hookimpl
from tests.envs.for_workers import Informative
from tests.helpers import collect, iterate, keys, learn, loop_for, model_of
from tests.toys import Counter, Exploding, Ledger, batched


def using(*names, **settings):
    return {"callbacks": [f"{__name__}:{name}" for name in names], "callback_config": settings}


class Scale:
    def __init__(self, by=0):
        self.by = by

    @hookimpl
    def postprocess_trajectory(self, trajectory):
        trajectory["reward"] *= self.by


class AddOne:
    @hookimpl
    def postprocess_batch(self, batch):
        return {"reward": batch["reward"] + 1}


def test_edited_rewards_reach_the_advantages_and_not_the_logged_return():
    with loop_for(partial(Counter, 5), using("Scale"), N=2, B=20) as loop:
        torch.nn.init.zeros_(model_of(loop).body.value_head.weight)
        batch = collect(loop)
        metrics = learn(loop, batch)
    assert loop.plan.paths.learner == "native"
    assert not batch["advantage"].any()
    assert (metrics["episode/return_mean"], metrics["loss/value"]) == (5, 0)


@pytest.mark.parametrize(("order", "reward"), [(["Scale", "AddOne"], 4), (["AddOne", "Scale"], 6)])
def test_callbacks_run_in_the_order_of_the_config(order, reward):
    with loop_for(Counter, using(*order, Scale={"by": 3}), B=8) as loop:
        learn(loop, batch := collect(loop))
    assert set(batch["reward"]) == {reward}


class Diary:
    def __init__(self, entries):
        self.note = entries.append

    @hookimpl
    def on_run_start(self, run):
        self.note(("start", run.iteration))

    @hookimpl
    def on_episode_end(self, episode):
        self.note(("episode", episode.length, episode.terminated))
        return {"double": 2 * episode.total_reward}

    @hookimpl
    def postprocess_trajectory(self, trajectory):
        self.note(("trajectory", trajectory["obs"][:, 0].tolist(), "advantage" in trajectory))

    @hookimpl
    def on_train_batch(self, batch):
        self.note(("batch", len(batch["advantage"])))

    @hookimpl
    def on_iteration_end(self, metrics):
        return {"steps": torch.tensor(metrics["timesteps_total"]), "undefined": np.nan}

    @hookimpl
    def on_run_end(self, status):
        self.note(("end", status))


def test_every_hook_is_called_in_its_place():
    entries = []
    extra = using("Diary", Diary={"entries": entries}) | {"stop.iterations": 1}
    metrics = rlkit.train(partial(Counter, 4), keys(extra, N=1, B=7, F=3)).metrics
    assert entries == [
        ("start", 0),
        ("episode", 4, True),
        *[("trajectory", steps, False) for steps in ([0, 1, 2], [3], [0, 1], [2])],
        ("batch", 7),
        ("end", "FINISHED"),
    ]
    own = {name: value for name, value in metrics.items() if name.startswith("Diary")}
    assert own == {"Diary/double": 8, "Diary/steps": 7}


def test_a_callback_hears_of_a_failure():
    entries = []
    with pytest.raises(ZeroDivisionError):
        rlkit.train(Exploding, keys(using("Diary", Diary={"entries": entries})))
    assert entries[-1] == ("end", "FAILED")


class FinalInfo:
    @hookimpl
    def on_episode_end(self, episode):
        return episode.info


@pytest.mark.slow
@pytest.mark.parametrize("how", ["copies", "workers", "native", "sync"])
def test_an_episodes_last_info_arrives(how):
    env, extra = partial(Informative, 3), using("FinalInfo")
    extra |= {"env.vectorize": "native"} if how in ("native", "sync") else {}
    with loop_for(
        batched(env) if how == "native" else env, extra, workers=2 * (how == "workers"), N=2, B=40
    ) as loop:
        loop.add_callback_metrics(metrics := iterate(loop))
    assert metrics["FinalInfo/t"] == 3


class OwnAdvantages:
    def __init__(self, checked):
        self.checked = checked

    @hookimpl
    def postprocess_trajectory(self, trajectory):
        trajectory["advantage"] = trajectory["obs"][:, 1] - 3
        trajectory["tag"] = trajectory["obs"] * 2

    @hookimpl
    def loss(self, rows, value):
        assert torch.equal(rows["advantage"], rows["obs"][:, 1] - 3)
        assert torch.equal(rows["tag"], rows["obs"] * 2)
        self.checked.append(len(value))
        return 1 + 0 * value


@pytest.mark.slow
@pytest.mark.parametrize("lstm", [False, True])
def test_own_advantages_and_columns_reach_the_loss_aligned(lstm):
    checked, extra = [], {"model.use_lstm": lstm, "algorithm.normalize_advantages": False}
    extra |= using("OwnAdvantages", OwnAdvantages={"checked": checked})
    extra |= {"optimizer.schedule": [[0, 0]]}
    with loop_for(Ledger([3, 20]).make, extra, N=2, B=46, M=40, epochs=2) as loop:
        metrics = iterate(loop)
    assert sum(checked) == 2 * 46
    assert metrics["loss/policy"] == pytest.approx(-(11 - 3), abs=1e-4)
    assert metrics["loss/OwnAdvantages"] == 1
    assert loop.learners["default"].recorder.has_fallen_back


class PreferFirst:
    @hookimpl
    def loss(self, distribution):
        return -10 * distribution.log_prob(torch.zeros(len(distribution.params)).long()).mean()


def test_a_loss_term_trains_the_policy():
    with loop_for(Counter, using("PreferFirst") | {"optimizer.lr": 0.01}, B=256) as loop:
        iterate(loop)
        assert collect(loop)["action"].mean() < 0.05


class DropsRows:
    @hookimpl
    def postprocess_trajectory(self, trajectory):
        trajectory["reward"] = trajectory["reward"][1:]


class ReturnsFewer:
    @hookimpl
    def postprocess_batch(self, batch):
        return {name: column[:2] for name, column in batch.items()}


class Misspelt:
    @hookimpl
    def postprocess_trajectories(self, trajectory): ...


class Unmarked:
    def on_episode_end(self, episode): ...


class WrongArgument:
    @hookimpl
    def on_train_batch(self, samples): ...


class BadName:
    @hookimpl
    def on_iteration_end(self):
        return {"hit@5": 1}


class WideLoss:
    @hookimpl
    def loss(self, value):
        return value[:, None]


class Unsavable:
    @hookimpl
    def state_dict(self):
        return {"when": object()}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("DropsRows", r"gave 'reward' the shape \(3,\), where there are 4 rows"),
        ("ReturnsFewer", "cannot add or remove rows"),
        ("Misspelt", r"Did you mean postprocess_trajectory\?"),
        ("Unmarked", "mark it with @rlkit.hookimpl"),
        ("WrongArgument", "samples"),
        ("BadName", "hit@5"),
        ("WideLoss", r"a loss of shape \(4, 1\)"),
        ("Unsavable", "has a object in its state_dict"),
    ],
)
def test_a_callbacks_mistake_is_reported_with_its_name(name, message):
    with pytest.raises(rlkit.RlkitError, match=rf"Callback {name} \(from {__name__}\).*{message}"):
        rlkit.train(Counter, keys(using(name), N=1, B=4))


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(rlkit.ConfigError, match=r"callback_config\.Scale\.byy: .*mean by\?"):
        rlkit.train(Counter, keys(using("Scale", Scale={"byy": 2})))


class PolicyGradient:
    def __init__(self, run, value_weight=1.0):
        self.run, self.value_weight = run, value_weight

    def update(self, batch):
        for minibatch in self.run.minibatches(batch):
            rows = minibatch.rows
            gain = minibatch.distribution.log_prob(rows["action"]) * rows["advantage"]
            error = (minibatch.value - rows["value_target"]).square()
            self.run.step(minibatch, self.value_weight * error - gain)
        return {"loss/value": error.mean()}


@pytest.mark.slow
def test_a_plugins_algorithm_learns_under_the_same_batch_rules():
    algorithm = {"name": f"{__name__}:PolicyGradient", "custom_config": {"value_weight": 0.01}}
    extra = {"algorithm": algorithm, "optimizer.lr": 3e-3, "stop.iterations": 30}
    result = rlkit.train("CartPole-v1", keys(extra, B=1000, M=600, epochs=1))
    names = "realized", "updates", "last_minibatch_size"
    assert [result.metrics[f"batch/{name}"] for name in names] == [1000, 2, 400]
    assert result.metrics["batch/logp_error"] < 1e-4
    assert result.metrics["episode/return_mean"] > 3 * result.history[0]["episode/return_mean"]
