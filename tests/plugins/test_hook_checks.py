"""What a user writes in the manner of another library acts, or is refused in our words."""

from functools import partial, wraps

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

import rlkit
from rlkit import hookimpl
from rlkit.algorithms.a2c import A2C
from rlkit.algorithms.dqn import DQN
from tests.helpers import collect, keys, learn, loop_for
from tests.toys import Counter

REPLAY = {
    "algorithm.name": "dqn",
    "algorithm.num_steps_sampled_before_learning_starts": 4,
    "algorithm.steps_per_iteration": 8,
}


def train(*callbacks, **more):
    settings = {"callbacks": list(callbacks), "stop.iterations": 1, "fast_path": False} | more
    return rlkit.train(partial(Counter, 4), keys(settings, N=1, B=8)).metrics


def mine(*bases, **methods):
    return type("Mine", bases, methods)


class Marked:
    @hookimpl
    def on_episode_end(self, episode):
        return {"length": episode.length}


def passing_positions(function):
    @wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@pytest.mark.slow_after(6)
@pytest.mark.parametrize(
    "hook",
    [
        lambda self, *, episode: {"steps": episode.length},
        lambda self, *, episode=None, **kwargs: {"steps": episode.length},
        lambda self, episode=None: {"steps": episode.length},
        lambda self, episode, /, scale=1, *, run: {"steps": scale * episode.length + run.iteration},
        lambda self, **kwargs: {"steps": kwargs["episode"].length},
        passing_positions(lambda self, run, episode: {"steps": episode.length}),
    ],
)
def test_a_hook_gets_its_arguments_however_it_declares_them(hook):
    assert train(mine(on_episode_end=hookimpl(hook)))["Mine/steps"] == 4


class OfSb3(BaseCallback):
    def _on_step(self):
        return True


async def on_result(metrics): ...


def on_train_result(info): ...


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (mine(Marked, on_episode_step=lambda self: 0), "on_episode_step would never .*info_keys"),
        (mine(mine(on_train_result=lambda self: 0), Marked), "Use the hook on_iteration_end"),
        (mine(mine(on_run_end=lambda self: 0), Marked), "mark it with @rlkit.hookimpl"),
        (mine(Marked, on_epoch_end=lambda self: 0), "on_epoch_end would never .*on_run_start"),
        (mine(on_learn_on_batch=hookimpl(lambda self: 0)), "Use the hook on_train_batch"),
        (mine(on_episode_end=hookimpl(lambda self, *, worker: 0)), "'worker'.*episode, run"),
        (mine(on_episode_end=hookimpl(lambda self, metrics_logger=None: 0)), "'metrics_logger'"),
        (OfSb3, "_on_step would never be called. No hook runs at each step"),
        (mine(), "has no hook"),
        (on_result, "without async"),
        (on_train_result, "Use the hook on_iteration_end"),
    ],
)
def test_a_hook_that_would_not_work_is_refused_before_training(callback, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        train(callback)


def test_a_helper_may_have_any_name_and_a_property_is_not_read():
    class Helped:
        @hookimpl
        def on_episode_end(self, episode):
            return {name: self.on_step(episode) for name in ["steps"]}

        def on_step(self, episode):
            return episode.length

        @property
        def on_gpu(self):
            raise AssertionError

    assert train(Helped)["Helped/steps"] == 4


def test_metrics_that_are_written_in_place_are_logged():
    class Writes:
        @hookimpl
        def on_iteration_end(self, metrics):
            metrics["mine"] = 1
            metrics["timesteps_total"] += 1
            return {"returned": 2}

        @hookimpl
        def on_evaluation_end(self, metrics):
            metrics["mine"] = 3
            return metrics

    class Algorithm(A2C):
        def end_iteration(self, metrics):
            metrics["train/mine"] = 4

    more = {"evaluation.every_iterations": 1, "algorithm.name": Algorithm}
    metrics = train(Writes, **more)
    assert {name: x for name, x in metrics.items() if "Writes" in name or "mine" in name} == {
        "Writes/mine": 1,
        "Writes/timesteps_total": 9,
        "Writes/returned": 2,
        "evaluation/Writes/mine": 3,
        "train/mine": 4,
    }
    assert metrics["timesteps_total"] == 8


def setting(name):
    return lambda self, trajectory: trajectory.__setitem__(name, np.ones(trajectory.size))


@pytest.mark.parametrize(
    ("hook", "method", "message"),
    [
        ("postprocess_trajectory", setting("rewards"), "set 'rewards'.*Set 'reward'"),
        ("postprocess_trajectory", setting("advantages"), "Set 'advantage'"),
        ("postprocess_trajectory", setting("vf_preds"), "Set 'value'"),
        ("postprocess_batch", lambda self, batch: {"value_targets": np.ones(8)}, "'value_target'"),
        ("postprocess_batch", lambda self, batch: batch["reward"] * 2, "returned a ndarray"),
        ("postprocess_batch", lambda self, batch: setattr(batch, "rewards", 0), "batch.rewards"),
        ("postprocess_trajectory", lambda self: {"terminated": np.zeros(4, bool)}, "took back"),
        ("on_train_batch", lambda self, batch: {"reward": np.zeros(8)}, "in postprocess_batch"),
        ("on_result", lambda self, metrics: metrics.update(mine=1), "'mine'.*on_iteration_end"),
        ("on_result", lambda self: {"mine": 1}, "'mine'.*on_iteration_end"),
        ("transform_draw", lambda self, steps: setattr(steps, "reward", 0), "steps.reward, "),
        ("transform_draw", lambda self, steps: steps.rows.update(reward=0), "steps.rewards"),
    ],
)
def test_what_nothing_would_read_is_refused(hook, method, message):
    with pytest.raises(rlkit.TrainingError, match=message):
        train(mine(**{hook: hookimpl(method)}), **(REPLAY if hook == "transform_draw" else {}))


@pytest.mark.parametrize("name", ["previous", "previous_mask"])
def test_a_change_to_a_view_is_refused(name):
    def postprocess_batch(self, batch):
        batch[name][0] = 1

    views = {"previous": rlkit.View("reward", -1)}
    with pytest.raises(rlkit.TrainingError, match=f"changed '{name}', which is a view"):
        train(mine(views=views, postprocess_batch=hookimpl(postprocess_batch)))


@pytest.mark.parametrize("name", ["advantage", "value_target"])
def test_with_replay_an_advantage_needs_a_loss_that_can_read_it(name):
    sets = mine(postprocess_trajectory=hookimpl(setting(name)))
    with pytest.raises(rlkit.TrainingError, match=f"set '{name}'.*replay"):
        train(sets, **REPLAY)
    reads = mine(sets, loss=hookimpl(lambda self, rows, value: rows[name] + 0 * value))
    assert train(reads, **REPLAY)["loss/Mine"] == 1


def test_value_targets_alone_replace_the_estimators():
    callback = mine(postprocess_trajectory=hookimpl(setting("value_target")))
    with loop_for(Counter, {"callbacks": [callback], "fast_path": False}, B=8, N=1) as loop:
        learn(loop, batch := collect(loop))
    assert batch["value_target"].tolist() == [1] * 8
    assert np.ptp(batch["advantage"]) > 0


@pytest.mark.parametrize(("flag", "target"), [("terminated", 1), ("truncated", 1 + 5)])
def test_an_end_that_postprocessing_adds_cuts_the_return(flag, target):
    def postprocess_batch(batch):
        batch[flag] = batch["age"] == 1

    settings = {"callbacks": [postprocess_batch], "algorithm.gamma": 1, "algorithm.gae_lambda": 1}
    with loop_for(partial(Counter, 9), settings | {"fast_path": False}, B=4, N=1) as loop:
        batch = collect(loop)
        batch["value"] = batch["next_value"] = np.full(4, 5.0)
        learn(loop, batch)
    assert batch["value_target"].tolist() == [target + 1, target, 2 + 5, 1 + 5]


class Whole(rlkit.Model):
    def __init__(self, spec):
        super().__init__()
        self.heads = torch.nn.Linear(spec.observation_shape[0], 1 + spec.num_outputs)

    def forward(self, inputs, state):
        return self.heads(inputs["obs"])[:, 1:], self.heads(inputs["obs"])[:, 0], None


class OwnLoop:
    def __init__(self, run): ...

    def update(self, batch): ...


class Encoder(torch.nn.Linear):
    def __init__(self, spec):
        super().__init__(spec.observation_shape[0], 3)


@pytest.mark.parametrize(
    ("key", "base", "method", "advice"),
    [
        ("model.custom_model", Whole, "custom_loss", r"loss\(inputs"),
        ("model.custom_model", Whole, "get_initial_state", r"initial_state\(\)"),
        ("model.custom_model", Whole, "on_iteration_end", "Move it to a callback"),
        ("model.custom_model", Encoder, "value_function", "returns its value from forward"),
        ("model.custom_model", Encoder, "initial_state", "Only an rlkit.Model"),
        ("algorithm.name", A2C, "postprocess_trajectory", "Move it to a callback"),
        ("algorithm.name", A2C, "end_iterations", "Name it end_iteration"),
        ("algorithm.name", OwnLoop, "end_iteration", "own loop"),
        ("algorithm.name", DQN, "end_epoch", "no epochs"),
    ],
)
def test_a_method_of_a_model_or_an_algorithm_that_nothing_calls_is_refused(
    key, base, method, advice
):
    with pytest.raises(rlkit.ConfigError, match=f"{method} would never be called.*{advice}"):
        train(**{key: mine(base, **{method: lambda self: None})})


def test_a_method_that_a_callback_calls_is_accepted():
    def on_iteration_end(run):
        return run.model.body.model.metrics()

    model = mine(Whole, metrics=lambda self: {"mine": 1})
    assert train(on_iteration_end, **{"model.custom_model": model})["on_iteration_end/mine"] == 1
